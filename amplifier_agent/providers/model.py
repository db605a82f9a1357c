"""A model as the engine sees it: a prompt goes in; deltas, usage and one reply come out."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.events import (
    Emit,
    HistoryRepaired,
    ModelCalled,
    RawPayload,
    TextDelta,
    ThinkingDelta,
    Warned,
)
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Part, Text, ToolCall, Usage
from amplifier_agent.core.network import Network
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import well_formed
from amplifier_agent.providers.adapter import Prompt, load_adapter
from amplifier_agent.providers.client import HttpRequest, ReplyReader, Stop, stream_reply
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.errors import ProviderError, parsing
from amplifier_agent.providers.history import HistoryCache, Recipient, Repairs, repair
from amplifier_agent.providers.prices import find_price
from amplifier_agent.providers.text_markup import ThinkTagStream, split_think_tags

if TYPE_CHECKING:
    from amplifier_agent.providers.refusals import RepairSearch

# A server that asks for a longer wait than this, and than `max_retry_delay`, is not retried.
MAX_RETRY_AFTER = 120


class Reply(NamedTuple):
    message: Message
    stop: Stop  # "calls" only if the server announced calls and sent none.
    refusal: str = ""  # The server's reason, if `stop` is "refused".


class Model:
    """Safe to use from several threads."""

    def __init__(
        self, endpoint: Endpoint, network: Network, env: Mapping[str, str], raw: bool = False
    ) -> None:
        options = endpoint.options
        self.endpoint = endpoint
        self.price = find_price(endpoint.vendor.name, endpoint.model, env)
        self._network = network
        self._adapter = load_adapter(endpoint, network, env)
        self._raw = raw or options.flag("raw")
        self._extra = options.mapping("extra_request_params")
        self._idle_seconds = min(options.number("stream_idle_timeout", "timeout") or 1e6, 1e6)
        self._retries = options.integer("max_retries") or 0
        self._rate_limit_retries = options.integer("max_rate_limit_retries") or self._retries
        self._first_delay = options.number("min_retry_delay") or 0
        self._longest_delay = options.number("max_retry_delay") or 0
        self._jitter = options.text("retry_jitter").lower() not in ("false", "0", "0.0")
        self._overload_factor = options.number("overloaded_delay_multiplier") or 1
        at_once = options.integer("max_concurrent_requests")
        self._slots = threading.Semaphore(at_once or sys.maxsize)
        self._adapter_lock = threading.Lock()  # Held while the adapter prepares or adapts.
        self._adaptations = 0
        self._warning = endpoint.credential.warning
        self.context_window = self._stated_window = self._adapter.context_window
        smaller = endpoint.fallback
        self._fallback_model = Model(smaller, network, env, raw) if smaller else None
        self._retries_before_fallback = min(
            options.integer("fallback_retry_count") or 0, self._retries
        )
        self._overloaded_turn: CancelToken | None = None  # The next turn tries this model again.

    def complete(self, prompt: Prompt, emit: Emit, cancel: CancelToken) -> Reply:
        """Raises `ContextOverflowError` if the prompt is too long, else `AgentError`."""
        return self._complete(_Call(prompt, emit, cancel))

    def _complete(self, call: "_Call") -> Reply:
        retries = 0
        while not (self._overloaded_turn is call.cancel and self._fallback_model):
            adaptations = self._adaptations
            try:
                with _holding(self._slots, call.cancel):
                    reply = self._attempt(self._build_request(call), call)
            except ProviderError as failure:
                call.cancel.check()
                call.deltas.restart()
                if not self._recover(failure, call, adaptations):
                    retries += 1
                    self._wait_to_retry(failure, retries, call)
                continue
            call.keep_repairs()
            message = reply.message
            starved = reply.stop == "length" and not (message.text.strip() or message.calls)
            if not (starved and self._raise_output_limit(call)):
                return reply
            call.deltas.restart()
        return self._fallback_model._complete(call)

    def _build_request(self, call: "_Call") -> HttpRequest:
        adapter, prompt = self._adapter, call.prompt
        last_reply = next((m for m in reversed(prompt.messages) if m.role == "assistant"), None)
        if last_reply and last_reply.origin == self.endpoint.origin and last_reply.thinking:
            self._raise_output_limit(call)
        with _holding(self._adapter_lock, call.cancel):
            if self._warning:
                call.emit(Warned("credentials", self._warning))
                self._warning = ""
            with parsing("a response"):
                adapter.authenticate(call.refused_key, call.emit, call.cancel)
                call.key, call.refused_key = self.endpoint.key, ""
                adapter.prepare(call.emit, call.cancel)
            if adapter.context_window != self._stated_window:
                self.context_window = self._stated_window = adapter.context_window
            origin = self.endpoint.origin
            recipient = Recipient(origin, adapter.supports_images, call.repairs_for(origin))
            history = repair(prompt.messages, recipient, call.cache)
            request = adapter.build_request(prompt._replace(messages=history, cache=call.cache))
        _merge(request.body, self._extra)
        call.body = request.body
        return request._replace(headers=adapter.with_user_headers(request.headers))

    def _attempt(self, request: HttpRequest, call: "_Call") -> Reply:
        endpoint, emit = self.endpoint, call.emit
        deltas = ThinkTagStream(call.deltas)
        reader = self._adapter.reader(deltas)
        watch = Stopwatch()

        def record(direction: str, body: bytes) -> None:
            emit(RawPayload(direction, redact(body.decode(errors="replace"), endpoint.secrets)))

        try:
            recorder = record if self._raw else None
            stream_reply(self._network, request, reader, self._idle_seconds, call.cancel, recorder)
            deltas.flush()
        finally:
            usage = self._priced(reader)
            if reader.usage or reader.stop:  # A failed attempt is paid for too.
                emit(ModelCalled(endpoint.vendor.name, endpoint.model, usage, watch.milliseconds))
        message = Message(
            "assistant",
            _finished_parts(reader),
            origin=endpoint.origin,
            usage=usage,
            duration_ms=watch.milliseconds,
        )
        stop = reader.stop or "done"
        if stop == "calls" and message.calls:
            stop = "done"
        elif stop == "done" and deltas.ended_in_thinking and not message.calls:
            stop = "length"
        return Reply(message, stop, reader.refusal[:1000])

    def _priced(self, reader: ReplyReader) -> Usage:
        if reader.usage is None:
            return Usage(cost=None)
        cost = self.price.of(reader.usage, reader.cache_write_1h) if self.price else None
        return reader.usage._replace(cost=cost)

    def _raise_output_limit(self, call: "_Call") -> bool:
        with _holding(self._adapter_lock, call.cancel):
            return self._adapter.raise_output_limit()

    def _recover(self, failure: ProviderError, call: "_Call", adaptations: int) -> bool:
        """Change the history, the key or a setting so that the request can be sent again now."""
        adapter = self._adapter
        search = call.repair_search()
        if search and search.follow(failure, call.body):
            call.repair_cause = adapter.error(failure).message
            return True
        if failure.refuses_key and adapter.can_refresh_key and not call.key_was_refreshed:
            call.refused_key, call.key_was_refreshed = call.key, True
            return True
        with _holding(self._adapter_lock, call.cancel):
            self._adaptations += adapter.restore_output_limit(failure) or adapter.adapt(failure)
        if self._adaptations != adaptations:  # Another thread's change may help too.
            return True
        if search and search.guess(failure, call.body):
            call.repair_cause = adapter.error(failure).message
            return True
        return False

    def _wait_to_retry(self, failure: ProviderError, retry: int, call: "_Call") -> None:
        """Switch to the fallback model, or sleep. Raises `AgentError` where neither applies."""
        error, fallback = self._adapter.error(failure), self._fallback_model
        if fallback and failure.status == 529 and retry > self._retries_before_fallback:
            self._overloaded_turn = call.cancel
            outlook = f"continuing with {fallback.endpoint.model}"
            call.emit(Warned(error.code, f"{error.message} ({outlook})"))
        elif (delay := self._delay(failure, retry - 1)) is None:
            raise error from None
        else:
            call.emit(Warned(error.code, f"{error.message} (trying again in {delay:.1f} s)"))
            call.cancel.sleep(delay)

    def _delay(self, failure: ProviderError, retries: int) -> float | None:
        allowed = self._rate_limit_retries if failure.status in (429, 529) else self._retries
        if not failure.retryable or retries >= allowed:
            return None
        if (asked := failure.retry_after) is not None:
            return asked if asked <= max(self._longest_delay, MAX_RETRY_AFTER) else None
        first = self._first_delay * (self._overload_factor if failure.status == 529 else 1)
        delay = min(first * 2.0 ** min(retries, 30), self._longest_delay)
        return delay * (1 - os.urandom(1)[0] / 1024) if self._jitter else delay


class _Call:
    """The state of one `Model.complete`, across its attempts."""

    def __init__(self, prompt: Prompt, emit: Emit, cancel: CancelToken) -> None:
        self.prompt, self.emit, self.cancel = prompt, emit, cancel
        self.cache = prompt.cache or HistoryCache()
        self.deltas = _DeltaFilter(emit)
        self.body: Json = {}  # Of the last attempt, like `key`.
        self.key = ""
        self.refused_key = ""
        self.key_was_refreshed = False
        self.repair_cause = ""
        self._search: RepairSearch | None = None

    def repairs_for(self, origin: str) -> Repairs:
        if self._search and self._search.origin != origin:  # A fallback model took over.
            self._search = None
        return self._search.repairs if self._search else self.cache.repairs.get(origin, frozenset())

    def repair_search(self) -> "RepairSearch | None":
        """None until a history has been sent."""
        from amplifier_agent.providers.refusals import RepairSearch

        if self.body and not self._search:
            origin, _, known = self.cache.recipient
            self._search = RepairSearch(self.prompt.messages, origin, known)
        return self._search

    def keep_repairs(self) -> None:
        """The server accepted the history, so later requests get the same repairs."""
        origin, _, repairs = self.cache.recipient
        if self._search and (new := sorted(repairs - self.cache.repairs.get(origin, frozenset()))):
            self.cache.repairs[origin] = repairs
            self.emit(HistoryRepaired(origin, new))
            if any(name.startswith("image:") for name in new):
                self.emit(Warned("images_left_out", self.repair_cause))
            if any(name.startswith("text:") for name in new):
                notice = f"A refused message is no longer sent. {self.repair_cause}"
                self.emit(Warned("message_left_out", notice))


@contextmanager
def _holding(lock: "threading.Lock | threading.Semaphore", cancel: CancelToken) -> Iterator[None]:
    while not lock.acquire(timeout=0.05):
        cancel.check()
    try:
        yield
    finally:
        lock.release()


def _merge(body: Json, extra: Json) -> None:
    """Objects are merged, so that adding to Ollama's `options` does not remove `num_ctx`.

    An object with a `type` is one variant of a union, so it replaces ours.
    """
    for key, value in extra.items():
        joins = isinstance(value, dict) and "type" not in value and isinstance(body.get(key), dict)
        body[key] = body[key] | value if joins else value


def _finished_parts(reader: ReplyReader) -> tuple[Part, ...]:
    with parsing("a reply"):
        parts = split_think_tags(reader.parts())
    ids = set()
    for index, part in enumerate(parts):
        if isinstance(part, Text):
            parts[index] = replace(part, text=well_formed(part.text))
        elif isinstance(part, ToolCall):
            if not part.id or part.id in ids:
                part = replace(part, id=f"call_{os.urandom(8).hex()}")
            last = index == len(parts) - 1
            if reader.stop == "length" and (part.problem or (last and not part.arguments)):
                problem = "its arguments were cut off by the output token limit; send less at once"
                part = replace(part, problem=problem)
            ids.add(part.id)
            parts[index] = part
    return tuple(parts)


class _DeltaFilter:
    """Forwards deltas, skipping the text that a failed attempt already showed."""

    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._shown: dict[type, list[str]] = {TextDelta: [], ThinkingDelta: []}
        self._repeated: dict[type, tuple[str, int]] = {}  # The old text, and how much came again.

    def restart(self) -> None:
        self._repeated = {kind: ("".join(shown), 0) for kind, shown in self._shown.items() if shown}

    def __call__(self, delta: TextDelta | ThinkingDelta) -> None:
        kind, text = type(delta), delta.text
        if not isinstance(text, str):
            raise TypeError("a delta must be text")
        if kind in self._repeated:
            old, seen = self._repeated.pop(kind)
            if old.startswith(text, seen):
                if seen + len(text) < len(old):
                    self._repeated[kind] = old, seen + len(text)
                return
            if text.startswith(old[seen:]):
                text = text[len(old) - seen :]
            else:  # A different reply this time. It gets a line of its own.
                self._shown[kind].clear()
                self._emit(kind("\n"))
                text = old[:seen] + text
        self._shown[kind].append(text)
        self._emit(kind(text))
