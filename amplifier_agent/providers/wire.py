"""What a wire format has to supply, and the pieces that all of them use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple

from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.messages import Message, Part, ToolCall, ToolSpec, Usage
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.failures import Failure
from amplifier_agent.providers.history import Memo

OnDelta = Callable[[TextDelta | ThinkingDelta], None]
Stop = Literal["done", "length", "refused"]


class Prompt(NamedTuple):
    system: str
    tools: Sequence[ToolSpec]
    messages: Sequence[Message]
    memo: Memo | None = None  # One for all the prompts of a conversation.


class Call(NamedTuple):
    """One HTTP POST."""

    url: str
    headers: dict[str, str]
    body: Json


class Reader(ABC):
    """Gathers one reply from the JSON objects of a response, streamed or whole."""

    def __init__(self, on_delta: OnDelta) -> None:
        self.on_delta = on_delta
        self.usage: Usage | None = None
        self.stop: Stop | None = None  # Until it is set, the reply is not whole.
        self.ended = False  # Nothing of use can follow.

    @abstractmethod
    def feed(self, event: Json) -> None:
        """Take one object. Raises `Failure` where it reports an error."""

    @abstractmethod
    def parts(self) -> list[Part]: ...

    def done(self) -> None:
        """The stream said `[DONE]`."""
        self.ended = True


class Wire(ABC):
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.options = endpoint.options
        self.streaming = self.options.flag("use_streaming", True)

    @property
    def context_window(self) -> int:
        """The tokens that we expect to fit. A server that refuses less corrects this."""
        return self.options.integer("context_window") or 128_000

    @abstractmethod
    def call(self, prompt: Prompt) -> Call:
        """The request for a prompt whose history has been repaired."""

    @abstractmethod
    def reader(self, on_delta: OnDelta) -> Reader: ...

    def adapt(self, failure: Failure) -> bool:
        """Change later requests so that they avoid `failure`; False if there is no way."""
        return False


def tool_call(call_id: Any, name: Any, arguments: Any, vendor: Json | None = None) -> ToolCall:
    """A call from what a model sent, which may lack an id or hold no JSON object."""
    problem = ""
    try:
        if isinstance(arguments, str):
            arguments = loads(arguments) if arguments.strip() else {}
        if isinstance(arguments, str):  # Small models encode the object twice.
            arguments = loads(arguments)
    except ValueError as error:
        problem = f"its arguments are not valid JSON ({error})"
    if not isinstance(arguments, dict):
        problem = problem or ("" if arguments is None else "its arguments are not a JSON object")
        arguments = {}
    return ToolCall(str(call_id or ""), str(name or ""), arguments, problem, vendor)


def count(block: Any, key: str) -> int:
    """A token count that a server may have left out or set to null."""
    value = block.get(key) if isinstance(block, dict) else None
    return max(int(value), 0) if isinstance(value, int | float) else 0


def runs(messages: Sequence[Message]) -> Iterator[list[Message]]:
    """Each reply on its own, and the results and user messages between two replies together."""
    between: list[Message] = []
    for message in messages:
        if message.role != "assistant":
            between.append(message)
            continue
        if between:
            yield between
            between = []
        yield [message]
    if between:
        yield between


def encode_runs(prompt: Prompt, encode: Callable[[list[Message]], Any]) -> list[Any]:
    """`encode` of each run. All but the last four are remembered, so change only those four."""
    memo = prompt.memo or Memo()
    fresh = list(runs(prompt.messages[memo.encoded_count :]))
    memo.encoded += map(encode, fresh[:-4])
    memo.encoded_count += sum(map(len, fresh[:-4]))
    return memo.encoded + [encode(run) for run in fresh[-4:]]
