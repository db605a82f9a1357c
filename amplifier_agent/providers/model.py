"""A model as the engine sees it: a prompt goes in; deltas, usage and one reply come out."""

import os
import threading
from collections.abc import Mapping
from contextlib import nullcontext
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
from amplifier_agent.providers.adapter import HttpRequest, Prompt, Reader, Stop, load_adapter
from amplifier_agent.providers.endpoint import Endpoint
from amplifier_agent.providers.errors import ProviderError, parsing
from amplifier_agent.providers.exchange import exchange
from amplifier_agent.providers.history import HistoryCache, repair
from amplifier_agent.providers.prices import find_price

# A server that asks for a longer wait than this, and than `max_retry_delay`, is refusing us.
MAX_OBEYED_WAIT = 120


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
        self._wire = load_adapter(endpoint, network, env)
        self._raw = raw or options.flag("raw")
        self._extra = options.mapping("extra_request_params")
        self._idle_seconds = min(options.number("stream_idle_timeout", "timeout") or 1e6, 1e6)
        self._retries = options.integer("max_retries") or 0
        self._first_delay = options.number("min_retry_delay") or 0
        self._longest_delay = options.number("max_retry_delay") or 0
        self._jitter = options.text("retry_jitter").lower() not in ("false", "0", "0.0")
        self._overload_factor = options.number("overloaded_delay_multiplier") or 1
        at_once = options.integer("max_concurrent_requests")
        self._slot = threading.Semaphore(at_once) if at_once else nullcontext()
        self._changing = threading.Lock()  # Held while the wire prepares or adapts.
        self._adaptations = 0
        self._warning = endpoint.access.warning
        self.context_window = self._stated_window = self._wire.context_window
        smaller = endpoint.stand_in
        self._stand_in = Model(smaller, network, env, raw) if smaller else None
        self._patience = min(options.integer("fallback_retry_count") or 0, self._retries)
        self._is_overloaded = False

    def complete(self, prompt: Prompt, emit: Emit, cancel: CancelToken) -> Reply:
        """Raises `Overflow` if the prompt is too long, and `AgentError` when retries are spent."""
        prompt = prompt if prompt.memo else prompt._replace(memo=HistoryCache())
        return self._complete(prompt, _Relay(emit), emit, cancel)

    def _complete(self, prompt: Prompt, relay: "_Relay", emit: Emit, cancel: CancelToken) -> Reply:
        retries = 0
        while not (self._is_overloaded and self._stand_in):
            adaptations = self._adaptations
            try:
                with self._slot, cancel.on_cancel(self._network.abort):
                    return self._attempt(self._call(prompt, emit, cancel), relay, emit)
            except ProviderError as failure:
                cancel.check()
                relay.restart()
                if failure.refuses_signatures and prompt.memo and prompt.memo.disown():
                    continue
                with self._changing:
                    self._adaptations += self._adapt(failure, prompt, emit)
                if self._adaptations != adaptations:  # Another thread's change may help too.
                    continue
                error = self._wire.error(failure)
                if self._stand_in and failure.status == 529 and retries >= self._patience:
                    self._is_overloaded = True
                    outlook = f"going on with {self._stand_in.endpoint.model}"
                    emit(Warned(error.code, f"{error.message} ({outlook})"))
                    continue
                if (delay := self._delay(failure, retries)) is None:
                    raise error from None
                retries += 1
                emit(Warned(error.code, f"{error.message} (trying again in {delay:.1f} s)"))
                cancel.sleep(delay)
        return self._stand_in._complete(prompt, relay, emit, cancel)

    def _call(self, prompt: Prompt, emit: Emit, cancel: CancelToken) -> HttpRequest:
        wire = self._wire
        with self._changing:
            if self._warning:
                emit(Warned("credentials", self._warning))
                self._warning = ""
            with parsing("a response"):
                wire.prepare(emit, cancel)
            if wire.context_window != self._stated_window:
                self.context_window = self._stated_window = wire.context_window
            history = repair(prompt.messages, self.endpoint.origin, wire.takes_images, prompt.memo)
            call = wire.call(prompt._replace(messages=history))
        _lay_over(call.body, self._extra)
        return call

    def _attempt(self, call: HttpRequest, relay: "_Relay", emit: Emit) -> Reply:
        endpoint = self.endpoint
        reader = self._wire.reader(relay)
        watch = Stopwatch()

        def record(direction: str, body: bytes) -> None:
            emit(RawPayload(direction, redact(body.decode(errors="replace"), [endpoint.key])))

        try:
            exchange(self._network, call, reader, self._idle_seconds, record if self._raw else None)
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

    def _priced(self, reader: Reader) -> Usage:
        if reader.usage is None:
            return Usage(cost=None)
        cost = self.price.of(reader.usage, reader.cached_for_an_hour) if self.price else None
        return reader.usage._replace(cost=cost)

    def _adapt(self, failure: ProviderError, prompt: Prompt, emit: Emit) -> bool:
        wire = self._wire
        if wire.adapt(failure):
            return True
        # Otherwise one picture would make a session unusable with this model for good.
        sent = wire.takes_images and any(message.images for message in prompt.messages)
        if sent and failure.refuses_images:
            wire.takes_images = False
            emit(Warned("images_left_out", wire.error(failure).message))
            return True
        return False

    def _delay(self, failure: ProviderError, retries: int) -> float | None:
        if not failure.retryable or retries >= self._retries:
            return None
        if (asked := failure.retry_after) is not None:
            return asked if asked <= max(self._longest_delay, MAX_OBEYED_WAIT) else None
        first = self._first_delay * (self._overload_factor if failure.status == 529 else 1)
        delay = min(first * 2.0 ** min(retries, 30), self._longest_delay)
        return delay * (1 - os.urandom(1)[0] / 1024) if self._jitter else delay


def _lay_over(body: Json, extra: Json) -> None:
    """Objects are merged, so that one more of Ollama's `options` does not cost `num_ctx`.

    One with a `type` is a choice among shapes, and replaces ours.
    """
    for key, value in extra.items():
        joins = isinstance(value, dict) and "type" not in value and isinstance(body.get(key), dict)
        body[key] = body[key] | value if joins else value


def _finished_parts(reader: Reader) -> tuple[Part, ...]:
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


class _Relay:
    """Passes deltas on, leaving out what an attempt that failed had already shown."""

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
