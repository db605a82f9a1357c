"""A conversation, in no vendor's shape."""

from decimal import Decimal
from typing import Literal, NamedTuple

from amplifier_agent.core.frozen import Frozen
from amplifier_agent.core.jsonio import Json

# The loop sends these as user messages. Stored sessions are matched against their text.
REAL_CALL_PROMPT = (
    "You wrote a tool call as text, so nothing was run. Make it as a real tool call. "
    "If you meant only to show it, answer again with it in a code block, and say so."
)
CONTINUE_PROMPT = (
    "Your reply was cut off by the output token limit. Go on from exactly where it stopped."
)
# The start of the feedback on a round of checks.
NOT_ACCEPTED_PROMPT = "The work is not accepted, because these checks failed:"

# `vendor`, on a part, is what its provider wants back with it: a signature, encrypted reasoning.
# It is only ever sent to the `origin` of the message.


class Text(Frozen):
    text: str
    vendor: Json | None = None


class Thinking(Frozen):
    text: str
    vendor: Json | None = None


class Image(Frozen):
    media_type: str
    data: str  # Base64.

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.data}"


class ToolCall(Frozen):
    id: str
    name: str
    arguments: Json
    problem: str = ""  # Why the arguments could not be read. Such a call is never run.
    vendor: Json | None = None


Part = Text | Thinking | Image | ToolCall


class Usage(NamedTuple):
    input: int = 0  # Cache reads and writes included.
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cost: Decimal | None = Decimal(0)  # In US dollars; None where any of it is unknown.

    def plus(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.output + other.output,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            None if self.cost is None or other.cost is None else self.cost + other.cost,
        )

    @property
    def cost_text(self) -> str | None:
        return None if self.cost is None else f"{self.cost.normalize():f}"


class Message(NamedTuple):
    role: Literal["user", "assistant", "tool"]
    parts: tuple[Part, ...]
    # A tool's result:
    call_id: str = ""
    tool_name: str = ""
    is_error: bool = False
    # A model's reply:
    origin: str = ""  # "provider/model"
    usage: Usage | None = None
    # Any message:
    duration_ms: int | None = None
    timestamp: str = ""

    @property
    def text(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Text)])

    @property
    def thinking(self) -> str:
        return "".join([part.text for part in self.parts if isinstance(part, Thinking)])

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def images(self) -> list[Image]:
        return [part for part in self.parts if isinstance(part, Image)]


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: Json  # A JSON Schema of type object.


def user_message(text: str, *images: Image) -> Message:
    return Message("user", (Text(text), *images))


def tool_message(call: ToolCall, text: str, *images: Image, is_error: bool = False) -> Message:
    return Message("tool", (Text(text), *images), call.id, call.name, is_error)
