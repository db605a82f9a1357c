"""The Chat Completions wire, as OpenAI defined it and as other servers bend it."""

from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Image, Message, Thinking, ToolCall
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    HttpRequest,
    OnDelta,
    Prompt,
    Reader,
    encode_runs,
    present,
)
from amplifier_agent.providers.chat_reader import ChatReader
from amplifier_agent.providers.errors import ProviderError

_REFUSABLE = ("max_tokens", "temperature", "stream_options", "parallel_tool_calls")


class ChatWire(ApiAdapter):
    def configure(self) -> None:
        options = self.options
        self.settings = present(
            max_tokens=options.integer("max_tokens"),
            temperature=options.number("temperature"),
            top_p=options.number("top_p"),
            seed=options.integer("seed"),
            stop=options.value("stop"),
            reasoning_effort=options.text("reasoning_effort", "effort") or None,
            parallel_tool_calls=options.flag("parallel_tool_calls", True),
            stream_options={"include_usage": True} if self.streaming else None,
        )

    def call(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"model": self.endpoint.model, **self.settings, "stream": self.streaming}
        if prompt.tools:
            body["tools"] = [{"type": "function", "function": t._asdict()} for t in prompt.tools]
        else:
            body.pop("parallel_tool_calls", None)
        body["messages"] = [{"role": "system", "content": prompt.system}]
        for messages in encode_runs(prompt, _messages):
            body["messages"] += messages
        return HttpRequest(f"{self.root}/chat/completions", self.headers(), body)

    def reader(self, on_delta: OnDelta) -> Reader:
        return ChatReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        """Drop a setting of ours that this server names in its refusal."""
        if not failure.is_about_request:
            return False
        if failure.mentions("max_completion_tokens") and "max_tokens" in self.settings:
            self.settings["max_completion_tokens"] = self.settings.pop("max_tokens")
            return True
        for key in _REFUSABLE:
            if key in self.settings and key not in self.options.given and failure.mentions(key):
                del self.settings[key]
                return True
        return False


def _messages(run: list[Message]) -> list[Json]:
    return [_reply(run[0])] if run[0].role == "assistant" else _inputs(run)


def _reply(message: Message) -> Json:
    reply: Json = {"role": "assistant", "content": message.text or None}
    for part in message.parts:
        if isinstance(part, Thinking) and part.vendor:
            if field := part.vendor.get("field"):
                reply[field] = part.text
            if details := part.vendor.get("details"):
                reply["reasoning_details"] = details
        elif isinstance(part, ToolCall):
            function = {"name": part.name, "arguments": dumps(part.arguments)}
            call = {"id": part.id, "type": "function", "function": function, **(part.vendor or {})}
            reply.setdefault("tool_calls", []).append(call)
    return reply


def _inputs(run: list[Message]) -> list[Json]:
    """Tool results, then one user message: many chat templates refuse two in a row."""
    encoded: list[Json] = []
    texts: list[str] = []
    images: list[Image] = []
    for message in run:
        images += message.images
        if message.role == "user":
            texts.append(message.text)
            continue
        encoded.append({"role": "tool", "tool_call_id": message.call_id, "content": message.text})
        if message.images:  # Only a user's message can carry one.
            texts.append(f"The image from {message.tool_name}:")
    text = "\n\n".join(filter(None, texts))
    if images:
        pictures = [{"type": "image_url", "image_url": {"url": image.url}} for image in images]
        caption = [{"type": "text", "text": text}] if text else []
        encoded.append({"role": "user", "content": [*caption, *pictures]})
    elif text:
        encoded.append({"role": "user", "content": text})
    return encoded


WIRE = ChatWire
