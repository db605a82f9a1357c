"""A model as the engine sees it: a prompt goes in; deltas, usage and one reply come out."""

import os
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.events import (
    Emit,
    ModelCalled,
    RawPayload,
    TextDelta,
    ThinkingDelta,
    Warned,
)
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Message, Part, Text, ToolCall, Usage
from amplifier_agent.core.network import Network
from amplifier_agent.core.secrets import redact
from amplifier_agent.core.text import well_formed
from amplifier_agent.providers.adapter import Prompt, load_adapter
from amplifier_agent.providers.client import HttpRequest, ReplyReader, Stop, stream_reply
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.errors import ProviderError, parsing
from amplifier_agent.providers.history import HistoryCache, repair
from amplifier_agent.providers.prices import find_price

# A server that asks for a longer wait than this, and than `max_retry_delay`, is not retried.
MAX_RETRY_AFTER = 120


class Reply(NamedTuple):
    message: Message
    stop: Stop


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
        prompt = prompt if prompt.cache else prompt._replace(cache=HistoryCache())
        return self._complete(prompt, _DeltaFilter(emit), emit, cancel)

    def _complete(
        self, prompt: Prompt, deltas: "_DeltaFilter", emit: Emit, cancel: CancelToken
    ) -> Reply:
        retries = 0
        while not (self._overloaded_turn is cancel and self._fallback_model):
            adaptations = self._adaptations
            try:
                with _holding(self._slots, cancel):
                    return self._attempt(
                        self._build_request(prompt, emit, cancel), deltas, emit, cancel
                    )
            except ProviderError as failure:
                cancel.check()
                deltas.restart()
                if failure.refuses_signatures and prompt.cache and prompt.cache.drop_signatures():
                    continue
                with _holding(self._adapter_lock, cancel):
                    self._adaptations += self._adapt(failure, prompt, emit)
                if self._adaptations != adaptations:  # Another thread's change may help too.
                    continue
                error = self._adapter.error(failure)
                if (
                    self._fallback_model
                    and failure.status == 529
                    and retries >= self._retries_before_fallback
                ):
                    self._overloaded_turn = cancel
                    outlook = f"continuing with {self._fallback_model.endpoint.model}"
                    emit(Warned(error.code, f"{error.message} ({outlook})"))
                    continue
                if (delay := self._delay(failure, retries)) is None:
                    raise error from None
                retries += 1
                emit(Warned(error.code, f"{error.message} (trying again in {delay:.1f} s)"))
                cancel.sleep(delay)
        return self._fallback_model._complete(prompt, deltas, emit, cancel)

    def _build_request(self, prompt: Prompt, emit: Emit, cancel: CancelToken) -> HttpRequest:
        adapter = self._adapter
        with _holding(self._adapter_lock, cancel):
            if self._warning:
                emit(Warned("credentials", self._warning))
                self._warning = ""
            with parsing("a response"):
                adapter.prepare(emit, cancel)
            if adapter.context_window != self._stated_window:
                self.context_window = self._stated_window = adapter.context_window
            history = repair(
                prompt.messages, self.endpoint.origin, adapter.supports_images, prompt.cache
            )
            request = adapter.build_request(prompt._replace(messages=history))
        _merge(request.body, self._extra)
        return request

    def _attempt(
        self, request: HttpRequest, deltas: "_DeltaFilter", emit: Emit, cancel: CancelToken
    ) -> Reply:
        endpoint = self.endpoint
        reader = self._adapter.reader(deltas)
        watch = Stopwatch()

        def record(direction: str, body: bytes) -> None:
            emit(RawPayload(direction, redact(body.decode(errors="replace"), [endpoint.key])))

        try:
            stream_reply(
                self._network,
                request,
                reader,
                self._idle_seconds,
                cancel,
                record if self._raw else None,
            )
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
        return Reply(message, reader.stop or "done")

    def _priced(self, reader: ReplyReader) -> Usage:
        if reader.usage is None:
            return Usage(cost=None)
        cost = self.price.of(reader.usage, reader.cache_write_1h) if self.price else None
        return reader.usage._replace(cost=cost)

    def _adapt(self, failure: ProviderError, prompt: Prompt, emit: Emit) -> bool:
        adapter = self._adapter
        if adapter.adapt(failure):
            return True
        # Otherwise one image would make a session unusable with this model for good.
        sent = adapter.supports_images and any(message.images for message in prompt.messages)
        if sent and failure.refuses_images:
            adapter.supports_images = False
            emit(Warned("images_left_out", adapter.error(failure).message))
            return True
        return False

    def _delay(self, failure: ProviderError, retries: int) -> float | None:
        if not failure.retryable or retries >= self._retries:
            return None
        if (asked := failure.retry_after) is not None:
            return asked if asked <= max(self._longest_delay, MAX_RETRY_AFTER) else None
        first = self._first_delay * (self._overload_factor if failure.status == 529 else 1)
        delay = min(first * 2.0 ** min(retries, 30), self._longest_delay)
        return delay * (1 - os.urandom(1)[0] / 1024) if self._jitter else delay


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
        parts = reader.parts()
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
