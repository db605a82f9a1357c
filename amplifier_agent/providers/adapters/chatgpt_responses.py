"""The Responses API of a ChatGPT subscription."""

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import ModelInfo, Prompt, conversation_key, token_count
from amplifier_agent.providers.adapters.openai_responses import ResponsesAdapter
from amplifier_agent.providers.auth.chatgpt_login import LOG_IN_AGAIN, ChatGptLogin
from amplifier_agent.providers.auth.chatgpt_tokens import account_of, has_expired
from amplifier_agent.providers.catalog import closest_model, family_of, version_of
from amplifier_agent.providers.client import HttpRequest
from amplifier_agent.providers.errors import ProviderError

_LATEST = "latest"
# `latest` is the newest of this family. A plan lists a far more expensive model first.
PREFERRED_MODEL = "gpt-6.2-sol"
_UNSUPPORTED_SETTINGS = ("max_output_tokens", "temperature", "truncation")


class ChatGptAdapter(ResponsesAdapter):
    def configure(self) -> None:
        super().configure()
        self.streaming = True
        self.settings = {k: v for k, v in self.settings.items() if k not in _UNSUPPORTED_SETTINGS}
        self.settings["store"] = False
        self._login = ChatGptLogin(self.network, self.env, self.options.text("token_file_path"))
        self._tokens = self._login.file.read()
        self._model_is_resolved = self.endpoint.model_was_chosen and self.endpoint.model != _LATEST

    @property
    def key_advice(self) -> str:
        return LOG_IN_AGAIN

    def headers(self) -> dict[str, str]:
        return super().headers() | {
            "chatgpt-account-id": account_of(self._tokens),
            "openai-beta": "responses=experimental",
            "originator": "amplifier-agent",
        }

    @property
    def can_refresh_key(self) -> bool:
        return True

    def authenticate(self, refused_key: str, emit: Emit, cancel: CancelToken) -> None:
        if not self._tokens:
            self._use(self._login.begin(lambda text: emit(Warned("login_needed", text)), cancel))
        if has_expired(self._tokens) or self.endpoint.key == refused_key:
            self._use(self._login.refresh(self.endpoint.key, cancel))

    def prepare(self, emit: Emit, cancel: CancelToken) -> None:
        if not self._model_is_resolved:
            self.endpoint.model = self._choose_model(cancel)
            self._model_is_resolved = True

    def build_request(self, prompt: Prompt) -> HttpRequest:
        request = super().build_request(prompt)
        # This backend routes its cache by the header, not by `prompt_cache_key`.
        request.headers["session-id"] = conversation_key(prompt)
        if self.endpoint.model.endswith("-fast"):
            request.body.update(model=self.endpoint.model[: -len("-fast")], service_tier="priority")
        return request

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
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

    def _use(self, tokens: Json) -> None:
        self._tokens, self.endpoint.key = tokens, tokens["access_token"]

    def _choose_model(self, cancel: CancelToken) -> str:
        """The model that routing asked for if the plan has it, else the latest."""
        try:
            listed = {info.id: info for info in self.models(cancel)}
        except ProviderError as failure:
            if failure.status == 401:
                raise
            return PREFERRED_MODEL
        preferred = [name for name in listed if family_of(name) == family_of(PREFERRED_MODEL)]
        full_size = [name for name in listed if not name.endswith(("-fast", "-mini"))]
        name = closest_model([self.endpoint.model], listed) or max(
            preferred, key=version_of, default=next(iter(full_size), None)
        )
        if not name:
            return PREFERRED_MODEL
        self.default_window = listed[name].context_window or self.default_window
        return name


ADAPTER = ChatGptAdapter
