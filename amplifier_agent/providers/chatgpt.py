"""The Responses wire as a ChatGPT subscription gets it."""

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import HttpRequest, ModelInfo, Prompt, count
from amplifier_agent.providers.chatgpt_login import LOG_IN_AGAIN, Login
from amplifier_agent.providers.chatgpt_tokens import account_of, has_expired
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.responses import ResponsesWire

_LATEST = "latest"
_LATEST_IF_UNLISTED = "gpt-5.6-sol"
_REFUSED = ("max_output_tokens", "temperature", "truncation")


class ChatGptWire(ResponsesWire):
    def configure(self) -> None:
        super().configure()
        self.streaming = True
        self.settings = {k: v for k, v in self.settings.items() if k not in _REFUSED}
        self.settings["store"] = False
        self._login = Login(self.network, self.env, self.options.text("token_file_path"))
        self._tokens = self._login.file.read()
        self._refused_token = ""
        self._model_is_settled = self.endpoint.model_was_chosen and self.endpoint.model != _LATEST

    @property
    def key_advice(self) -> str:
        return LOG_IN_AGAIN

    def headers(self) -> dict[str, str]:
        return super().headers() | {
            "chatgpt-account-id": account_of(self._tokens),
            "openai-beta": "responses=v1",
            "openai-originator": "codex",
        }

    def prepare(self, emit: Emit, cancel: CancelToken) -> None:
        if not self._tokens:
            self._use(self._login.begin(lambda words: emit(Warned("login_needed", words)), cancel))
        self._keep_alive()
        if not self._model_is_settled:
            self.endpoint.model = self._choose_model()
            self._model_is_settled = True

    def call(self, prompt: Prompt) -> HttpRequest:
        call = super().call(prompt)
        if self.endpoint.model.endswith("-fast"):
            call.body.update(model=self.endpoint.model[: -len("-fast")], service_tier="priority")
        return call

    def adapt(self, failure: ProviderError) -> bool:
        if failure.status == 401 and not self._refused_token:
            self._refused_token = self.endpoint.key
            return True
        return super().adapt(failure)

    def models(self) -> list[ModelInfo]:
        self._keep_alive()
        version = self.options.text("models_client_version") or "99.99.99"
        return [
            ModelInfo(
                entry["slug"],
                entry.get("display_name") or entry["slug"],
                count(entry, "context_window") or None,
                capabilities=("tools", "streaming", "thinking"),
            )
            for entry in self.fetch("/models", params={"client_version": version})["models"]
            if entry.get("supported_in_api") and entry.get("visibility") != "hide"
        ]

    def _keep_alive(self) -> None:
        if has_expired(self._tokens) or self.endpoint.key == self._refused_token:
            self._use(self._login.renewed(self.endpoint.key))

    def _use(self, tokens: Json) -> None:
        self._tokens, self.endpoint.key = tokens, tokens["access_token"]

    def _choose_model(self) -> str:
        """The model that routing asked for if the plan has it, else the latest."""
        try:
            listed = self.models()
        except ProviderError as failure:
            if failure.status == 401:
                raise
            return _LATEST_IF_UNLISTED
        choices = [info for info in listed if info.id == self.endpoint.model]
        choices += [info for info in listed if not info.id.endswith(("-fast", "-mini"))]
        if not choices:
            return _LATEST_IF_UNLISTED
        self.usual_window = choices[0].context_window or self.usual_window
        return choices[0].id


WIRE = ChatGptWire
