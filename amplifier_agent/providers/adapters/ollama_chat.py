"""Ollama's native chat API. Its compatible APIs silently truncate a prompt that is too long."""

import re
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Progress, TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Part, Text, Thinking, Usage
from amplifier_agent.providers.adapter import (
    REASONING_OUTPUT_LIMIT,
    ApiAdapter,
    ModelInfo,
    Prompt,
    encode_groups,
    token_count,
    tool_call,
    without_none,
)
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader
from amplifier_agent.providers.errors import ProviderError, error_from_event, unfinished_reply

_SMALL_WINDOW = 8192
_PULL_SECONDS = 3600
# Ollama passes on the wording of whichever backend failed. The last is the kernel's doing.
_OUT_OF_MEMORY = re.compile(
    r"out.?of.?(device.?)?memory|(more system|not enough|insufficient) memory|malloc failed"
    r"|failed to (allocate|reserve)|allocation failed|cannot be allocated|signal: killed",
    re.IGNORECASE,
)


class OllamaAdapter(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        self._chosen_window = options.integer("num_ctx") or options.integer("context_window")
        self._sampling = without_none(
            num_predict=options.integer("max_tokens"),
            temperature=options.number("temperature"),
            top_p=options.number("top_p"),
            seed=options.integer("seed"),
        )
        # Without the first two, Ollama answers 200 and silently drops the start of the prompt.
        self.settings = without_none(
            truncate=False, shift=False, keep_alive=options.value("keep_alive")
        )
        self._is_prepared = False

    @property
    def root(self) -> str:
        return re.sub(r"(?<!/)/(v1|api)$", "", self.endpoint.base_url)

    @property
    def context_window(self) -> int:
        return self._chosen_window or self.default_window

    def prepare(self, emit: Emit, cancel: CancelToken) -> None:
        if self._is_prepared:
            return
        info = self._model_info(emit, cancel)
        allowed = self.options.integer("max_context_window")
        windows = filter(None, (info.context_window, allowed))
        self.default_window = min(windows, default=_SMALL_WINDOW)
        self.supports_images = "vision" in info.capabilities or not info.capabilities
        if "thinking" in info.capabilities:
            effort = self.options.text("reasoning_effort", "effort").lower()
            wanted = self.options.flag("enable_thinking", True) and effort != "none"
            takes_level = "gpt-oss" in info.id and effort in ("low", "medium", "high")
            self.settings["think"] = effort if wanted and takes_level else wanted
            if wanted and "max_tokens" not in self.options.given:
                self._sampling["num_predict"] = REASONING_OUTPUT_LIMIT
        self._is_prepared = True

    def _model_info(self, emit: Emit, cancel: CancelToken) -> ModelInfo:
        model = self.endpoint.model
        try:
            return self._describe(model, cancel)
        except ProviderError as failure:
            if failure.status != 404:
                raise
            if not failure.mentions("model"):  # A gateway that passes only /api/chat on.
                return ModelInfo(model, model)
        if not self.options.flag("auto_pull"):
            raise AgentError(
                "provider_error",
                f"Ollama does not have the model {model}.",
                f"Run `ollama pull {model}`, or name another in provider.config.default_model.",
            )
        emit(Progress(f"Pulling {model}"))
        self.fetch_json(
            "/api/pull", cancel, json={"model": model, "stream": False}, seconds=_PULL_SECONDS
        )
        return self._describe(model, cancel)

    def _describe(self, model: str, cancel: CancelToken) -> ModelInfo:
        shown = self.fetch_json("/api/show", cancel, json={"model": model})
        facts = shown.get("model_info") or {}
        trained = next(
            (token_count(facts, key) for key in facts if key.endswith(".context_length")), 0
        )
        tuned = re.search(r"^num_ctx\s+(\d+)", shown.get("parameters") or "", re.MULTILINE)
        window = int(tuned[1]) if tuned else trained
        return ModelInfo(model, model, window or None, None, tuple(shown.get("capabilities") or ()))

    def build_request(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        body["options"] = {**self._sampling, "num_ctx": self.context_window}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": t._asdict()} for t in prompt.tools]
        body["messages"] = [{"role": "system", "content": prompt.system}]
        for messages in encode_groups(prompt, lambda group: list(map(_message, group))):
            body["messages"] += messages
        return HttpRequest(f"{self.root}/api/chat", self.headers(), body)

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return _OllamaReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        """A model's whole window may need more memory than the machine has."""
        can_shrink = not self._chosen_window and self.default_window > _SMALL_WINDOW
        if can_shrink and _OUT_OF_MEMORY.search(failure.message):
            self.default_window = max(self.default_window // 2, _SMALL_WINDOW)
            return True
        return False

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        infos = []
        for entry in self.fetch_json("/api/tags", cancel)["models"] or ():
            info = ModelInfo(entry["name"], entry["name"])
            with suppress(ProviderError):
                info = self._describe(info.id, cancel)
            infos.append(info)
        return [info for info in infos if "embedding" not in info.capabilities]


def _message(message: Message) -> Json:
    calls = [
        {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}}
        for call in message.calls
    ]
    return without_none(
        role=message.role,
        content=message.text or None,
        thinking=message.thinking or None,
        images=[image.data for image in message.images] or None,
        tool_calls=calls or None,
        tool_name=message.tool_name or None,
        tool_call_id=message.call_id or None,
    )


class _OllamaReader(ReplyReader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._thinking: list[str] = []
        self._text: list[str] = []
        self._calls: list[Part] = []

    def feed(self, event: Json) -> None:
        if event.get("error"):
            raise error_from_event(event)
        message = event.get("message") or {}
        if thought := message.get("thinking"):
            self._thinking.append(thought)
            self.on_delta(ThinkingDelta(thought))
        if text := message.get("content"):
            self._text.append(text)
            self.on_delta(TextDelta(text))
        for call in message.get("tool_calls") or ():
            function = call["function"]
            self._calls.append(
                tool_call(call.get("id"), function["name"], function.get("arguments"))
            )
        if event.get("done"):
            self.usage = Usage(
                token_count(event, "prompt_eval_count"), token_count(event, "eval_count")
            )
            if (reason := event.get("done_reason") or "stop") not in ("stop", "length"):
                raise unfinished_reply(reason)
            self.stop = "length" if reason == "length" else "done"
            self.ended = True

    def parts(self) -> list[Part]:
        said: list[Text | Thinking] = [Thinking("".join(self._thinking)), Text("".join(self._text))]
        return [*(part for part in said if part.text), *self._calls]


ADAPTER = OllamaAdapter
