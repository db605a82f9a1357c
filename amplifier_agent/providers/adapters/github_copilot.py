"""GitHub Copilot, reached with the user's own token. Its model list says which API to use."""

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    ModelInfo,
    Prompt,
    load_adapter,
    token_count,
)
from amplifier_agent.providers.catalog import closest_model
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader
from amplifier_agent.providers.errors import ProviderError

# Best first: Chat carries no reasoning from one step to the next.
_ADAPTER_OF_PATH = {
    "/v1/messages": "anthropic_messages",
    "/responses": "openai_responses",
    "/chat/completions": "chat_completions",
}
_GOOD_FOR_CODING = ("claude-sonnet", "gpt-sol")  # Families, for a plan without the default's.
_CAPABILITIES = {"tool_calls": "tools", "streaming": "streaming", "vision": "vision"}


class CopilotAdapter(ApiAdapter):
    _inner: ApiAdapter

    def configure(self) -> None:
        self._is_prepared = False

    @property
    def key_advice(self) -> str:
        return (
            f"Set {self.endpoint.credential.variable} to a token from `gh auth token`, or to a "
            "fine-grained one with the Copilot Requests permission. Classic tokens do not work."
        )

    def headers(self) -> dict[str, str]:
        headers = super().headers()
        if self.endpoint.key.startswith("github_pat_"):  # Accepted under this integration alone.
            headers["copilot-integration-id"] = "copilot-developer-cli"
        return headers

    def prepare(self, emit: Emit, cancel: CancelToken) -> None:
        if self._is_prepared:
            return
        endpoint, entry = self.endpoint, self._model_entry(cancel)
        info = _info(entry)
        endpoint.model = info.id
        self.default_window = info.context_window or self.default_window
        self.supports_images = "vision" in info.capabilities
        offered = entry.get("supported_endpoints") or ()
        adapter = next(
            (name for path, name in _ADAPTER_OF_PATH.items() if path in offered), "chat_completions"
        )
        options = self.options.with_defaults(max_tokens=info.max_output_tokens)
        self._inner = load_adapter(
            endpoint.copy_with(options=options), self.network, self.env, adapter
        )
        self._is_prepared = True

    def build_request(self, prompt: Prompt) -> HttpRequest:
        request = self._inner.build_request(prompt)
        request.headers.update(self.headers())
        # Only requests that a user started count against the plan.
        request.headers["x-initiator"] = "user" if prompt.messages[-1].role == "user" else "agent"
        if any(message.images for message in prompt.messages):
            request.headers["copilot-vision-request"] = "true"
        return request

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return self._inner.reader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        return self._is_prepared and self._inner.adapt(failure)

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        return [_info(entry) for entry in self._entries(cancel).values()]

    def _entries(self, cancel: CancelToken) -> dict[str, Json]:
        return {
            entry["id"]: entry
            for entry in self.fetch_json("/models", cancel)["data"]
            if (entry.get("capabilities") or {}).get("type", "chat") == "chat"
            and (entry.get("policy") or {}).get("state") != "disabled"
        }

    def _model_entry(self, cancel: CancelToken) -> Json:
        """Unless the user named the model, the closest one in the account's list."""
        endpoint, entries = self.endpoint, self._entries(cancel)
        name = endpoint.model.removeprefix(f"{endpoint.vendor.name}/")
        if not endpoint.model_was_chosen:
            usable = [key for key, entry in entries.items() if "tools" in _info(entry).capabilities]
            own_default = [key for key in usable if entries[key].get("is_chat_default")]
            wanted = [name, endpoint.vendor.default_model, *_GOOD_FOR_CODING, *own_default, *usable]
            name = closest_model(wanted, usable) or name
        if name not in entries:
            raise AgentError(
                "provider_error",
                f"This Copilot account does not offer the model {name}.",
                f"Set provider.config.default_model to one of: {', '.join(entries) or '(none)'}.",
            )
        return entries[name]


def _info(entry: Json) -> ModelInfo:
    about = entry.get("capabilities") or {}
    limits, supports = about.get("limits"), about.get("supports") or {}
    capabilities = [ours for theirs, ours in _CAPABILITIES.items() if supports.get(theirs)]
    if supports.get("reasoning_effort") or supports.get("max_thinking_budget"):
        capabilities.append("thinking")
    return ModelInfo(
        entry["id"],
        entry.get("name") or entry["id"],
        token_count(limits, "max_prompt_tokens")
        or token_count(limits, "max_context_window_tokens")
        or None,
        token_count(limits, "max_output_tokens") or None,
        tuple(capabilities),
    )


ADAPTER = CopilotAdapter
