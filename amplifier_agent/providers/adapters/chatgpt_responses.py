"""The Responses API of a ChatGPT subscription."""

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import ModelInfo, Prompt, token_count
from amplifier_agent.providers.adapters.openai_responses import ResponsesAdapter
from amplifier_agent.providers.auth.chatgpt_login import LOG_IN_AGAIN, ChatGptLogin
from amplifier_agent.providers.auth.chatgpt_tokens import account_of, has_expired
from amplifier_agent.providers.client import HttpRequest
from amplifier_agent.providers.errors import ProviderError

_LATEST = "latest"
_LATEST_IF_UNLISTED = "gpt-5.6-sol"
_UNSUPPORTED_SETTINGS = ("max_output_tokens", "temperature", "truncation")


class ChatGptAdapter(ResponsesAdapter):
    def configure(self) -> None:
        super().configure()
        self.streaming = True
        self.settings = {k: v for k, v in self.settings.items() if k not in _UNSUPPORTED_SETTINGS}
        self.settings["store"] = False
        self._login = ChatGptLogin(self.network, self.env, self.options.text("token_file_path"))
        self._tokens = self._login.file.read()
        self._refused_token = ""
        self._model_is_resolved = self.endpoint.model_was_chosen and self.endpoint.model != _LATEST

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
            self._use(
                self._login.begin(lambda message: emit(Warned("login_needed", message)), cancel)
            )
        self._refresh_if_needed(cancel)
        if not self._model_is_resolved:
            self.endpoint.model = self._choose_model(cancel)
            self._model_is_resolved = True

    def build_request(self, prompt: Prompt) -> HttpRequest:
        request = super().build_request(prompt)
        if self.endpoint.model.endswith("-fast"):
            request.body.update(model=self.endpoint.model[: -len("-fast")], service_tier="priority")
        return request

    def adapt(self, failure: ProviderError) -> bool:
        if failure.status == 401 and not self._refused_token:
            self._refused_token = self.endpoint.key
            return True
        return super().adapt(failure)

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        self._refresh_if_needed(cancel)
        version = self.options.text("models_client_version") or "99.99.99"
        return [
            ModelInfo(
                entry["slug"],
                entry.get("display_name") or entry["slug"],
                token_count(entry, "context_window") or None,
                capabilities=("tools", "streaming", "thinking"),
            )
            for entry in self.fetch_json("/models", cancel, params={"client_version": version})[
                "models"
            ]
            if entry.get("supported_in_api") and entry.get("visibility") != "hide"
        ]

    def _refresh_if_needed(self, cancel: CancelToken) -> None:
        if has_expired(self._tokens) or self.endpoint.key == self._refused_token:
            self._use(self._login.refresh(self.endpoint.key, cancel))

    def _use(self, tokens: Json) -> None:
        self._tokens, self.endpoint.key = tokens, tokens["access_token"]

    def _choose_model(self, cancel: CancelToken) -> str:
        """The model that routing asked for if the plan has it, else the latest."""
        try:
            listed = self.models(cancel)
        except ProviderError as failure:
            if failure.status == 401:
                raise
            return _LATEST_IF_UNLISTED
        choices = [info for info in listed if info.id == self.endpoint.model]
        choices += [info for info in listed if not info.id.endswith(("-fast", "-mini"))]
        if not choices:
            return _LATEST_IF_UNLISTED
        self.default_window = choices[0].context_window or self.default_window
        return choices[0].id


ADAPTER = ChatGptAdapter
