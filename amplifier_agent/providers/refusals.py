"""Finds the smallest repair that makes a server accept a history that it refused."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Image, Message
from amplifier_agent.providers import history
from amplifier_agent.providers.errors import ProviderError
from amplifier_agent.providers.history import Repairs

_MAX_TRIED_ALONE = 4
_ROLE_ORDER = ("after role 'tool'", "must alternate", "number of function response parts")
_NO_VISION = re.compile(
    r"not? (support|accept)(ed)? ?(for )?(image|vision)|multimodal| vision|"
    r"image(_url| input)?s?`? (is |are )?(not |only )supported|support image|unknown variant"
)
_TOO_MANY = re.compile(r"too many|at most \d+ image|number of images|up to \d+ images")
_PATH = re.compile(r"\b(?:messages|input|contents)[.\[]\d[\w.\[\]]*")
_ABOUT_HISTORY = re.compile(r"\broles?\b|\b(?:tool|function)[_ ]?(?:call|use|result|response)")


class RepairSearch:
    """The repairs tried for one request. They are worth keeping only if the server accepts it."""

    def __init__(self, messages: Sequence[Message], origin: str, known: Repairs) -> None:
        self.origin = origin
        self._messages = messages
        self._kept = known
        self._guess: Repairs = frozenset()
        self._tried: set[Repairs] = set()
        self._last_error = ""

    @property
    def repairs(self) -> Repairs:
        return self._kept | self._guess if self._guess else self._kept

    def follow(self, failure: ProviderError, body: Json) -> bool:
        """Add the repair that `failure` asks for. False if it names none that is new."""
        if failure.message != self._last_error and not failure.retryable:
            # The guess got us past the earlier error.
            self._kept, self._guess, self._last_error = self.repairs, frozenset(), failure.message
        new = self._named_by(failure, body) - self.repairs
        self._kept |= new
        return bool(new)

    def guess(self, failure: ProviderError, body: Json) -> bool:
        """Replace the last guess with the next one. False when none is left."""
        for candidate in self._guesses(failure, body):
            if (new := frozenset(candidate) - self._kept) and new not in self._tried:
                self._tried.add(new)
                self._guess = new
                return True
        self._guess = frozenset()
        return False

    def _named_by(self, failure: ProviderError, body: Json) -> Repairs:
        if failure.refuses_signatures:
            return frozenset(self._signatures())
        if failure.refuses_images or failure.status == 413:
            return frozenset(map(history.without_image, self._named_images(failure, body)))
        if not failure.is_bad_request:
            return frozenset()
        wants_reasoning = failure.mentions("must be passed back", "is missing")
        rules = {
            history.REPLY_AFTER_RESULTS: failure.mentions(*_ROLE_ORDER),
            history.SHORT_CALL_IDS: failure.mentions("with a length of 9"),
            history.ALWAYS_REASONING: failure.mentions("reasoning_content") and wants_reasoning,
            history.NO_REASONING: failure.mentions("reasoning")
            and failure.mentions("messages")
            and failure.mentions("unsupported", "not permitted", "not allowed"),
        }
        return frozenset(rule for rule, applies in rules.items() if applies)

    def _named_images(self, failure: ProviderError, body: Json) -> list[Image]:
        images, message = self._images(self._messages), failure.message.lower()
        if failure.status == 413:  # Compaction keeps the newest messages, so it could not help.
            size = len(dumps(body))
            return [image for image in images if len(image.data) > size / 2]
        if _TOO_MANY.search(message):
            return images[: max(len(images) // 2, 1)]
        return images if _NO_VISION.search(message) else []

    def _guesses(self, failure: ProviderError, body: Json) -> Iterator[list[str]]:
        if failure.refuses_images:
            # The path is only a hint, since a gateway may have rearranged the request.
            path = _PATH.search(failure.message)
            named = dumps(_follow_path(body, path[0])) if path else ""
            ordered = sorted(self._suspect_images(), key=lambda image: image.data not in named)
            suspects = list(map(history.without_image, ordered))
            yield from ([suspect] for suspect in suspects[:_MAX_TRIED_ALONE])
            yield from (suspects[: 2**power] for power in range(1, len(suspects).bit_length() + 1))
            return
        if failure.refuses_content:
            yield from self._unaccepted_texts()
            return
        message = failure.message.lower()
        is_about_history = _PATH.search(message) or _ABOUT_HISTORY.search(message)
        # Groq's `tool_use_failed` is about the new reply.
        if failure.is_bad_request and is_about_history and not failure.mentions("tool_use_failed"):
            calls = [history.calls_as_text(m) for m in self._messages if m.calls]
            images = list(map(history.without_image, self._images(self._messages)))
            yield self._signatures()
            yield [history.REPLY_AFTER_RESULTS] if calls else []
            yield calls[-1:]
            yield calls
            yield [*calls, *images, *self._signatures()]

    def _unaccepted_texts(self) -> Iterator[list[str]]:
        """Each message since the last reply, and then all. Never the prompt that was just sent."""
        replies = [n for n, message in enumerate(self._messages) if message.role == "assistant"]
        new = list(self._messages[max(replies, default=-1) + 1 :])
        if new and new[-1].role == "user":
            prompt = new.pop()
            new = [message for message in new if message.text != prompt.text]
        suspects = list(map(history.without_text, new))
        yield from ([suspect] for suspect in suspects[:_MAX_TRIED_ALONE])
        yield suspects

    def _signatures(self) -> list[str]:
        own = (message for message in self._messages if message.origin == self.origin)
        return [history.without_signatures(m) for m in own if history.vendor_data(m)]

    def _images(self, messages: Sequence[Message]) -> list[Image]:
        """Those that are still sent, oldest first."""
        images = dict.fromkeys(image for message in messages for image in message.images)
        return [image for image in images if history.without_image(image) not in self._kept]

    def _suspect_images(self) -> list[Image]:
        """Largest first, and before all others those that this model has not yet accepted."""
        own = [n for n, message in enumerate(self._messages) if message.origin == self.origin]
        accepted = set(self._images(self._messages[: max(own, default=0)]))
        return sorted(self._images(self._messages), key=lambda i: (i in accepted, -len(i.data)))


def _follow_path(node: Any, path: str) -> Any:
    """Servers mix type names into a path such as `messages.2.content.0.image.source`."""
    for step in re.findall(r"\w+", path):
        if isinstance(node, list) and step.isdecimal():
            node = node[int(step)] if int(step) < len(node) else None
        elif isinstance(node, dict):
            node = node.get(step, node)
    return node
