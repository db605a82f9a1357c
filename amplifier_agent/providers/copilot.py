"""GitHub Copilot, reached with the user's own token. Its model list says which wire to speak."""

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit
from amplifier_agent.core.jsonio import Json
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    HttpRequest,
    ModelInfo,
    OnDelta,
    Prompt,
    Reader,
    count,
    load_adapter,
)
from amplifier_agent.providers.errors import ProviderError

# Best first: Chat carries no reasoning from one step to the next.
_WIRES = {"/v1/messages": "messages", "/responses": "responses", "/chat/completions": "chat"}
_CAPABILITIES = {"tool_calls": "tools", "streaming": "streaming", "vision": "vision"}


class CopilotWire(ApiAdapter):
    _inner: ApiAdapter

    def configure(self) -> None:
        self._is_prepared = False

    @property
    def key_advice(self) -> str:
        return (
            f"Set {self.endpoint.access.variable} to a token from `gh auth token`, or to a "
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
        endpoint, entry = self.endpoint, self._own_entry()
        info = _info(entry)
        endpoint.model = info.id
        self.usual_window = info.context_window or self.usual_window
        self.takes_images = "vision" in info.capabilities
        offered = entry.get("supported_endpoints") or ()
        wire = next((name for path, name in _WIRES.items() if path in offered), "chat")
        options = self.options.with_defaults(max_tokens=info.max_output_tokens)
        self._inner = load_adapter(endpoint.but(options=options), self.network, self.env, wire)
        self._is_prepared = True

    def call(self, prompt: Prompt) -> HttpRequest:
        call = self._inner.call(prompt)
        call.headers.update(self.headers())
        # Only requests that a user started count against the plan.
        call.headers["x-initiator"] = "user" if prompt.messages[-1].role == "user" else "agent"
        if any(message.images for message in prompt.messages):
            call.headers["copilot-vision-request"] = "true"
        return call

    def reader(self, on_delta: OnDelta) -> Reader:
        return self._inner.reader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        return self._is_prepared and self._inner.adapt(failure)

    def models(self) -> list[ModelInfo]:
        return [_info(entry) for entry in self._entries().values()]

    def _entries(self) -> dict[str, Json]:
        return {
            entry["id"]: entry
            for entry in self.fetch("/models")["data"]
            if (entry.get("capabilities") or {}).get("type", "chat") == "chat"
            and (entry.get("policy") or {}).get("state") != "disabled"
        }

    def _own_entry(self) -> Json:
        """A model that routing asked for may be missing from the plan; the default stands in."""
        endpoint, entries = self.endpoint, self._entries()
        name = endpoint.model.removeprefix(f"{endpoint.vendor.name}/")
        if name not in entries and not endpoint.model_was_chosen:
            name = endpoint.vendor.default_model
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
        count(limits, "max_prompt_tokens") or count(limits, "max_context_window_tokens") or None,
        count(limits, "max_output_tokens") or None,
        tuple(capabilities),
    )


WIRE = CopilotWire
