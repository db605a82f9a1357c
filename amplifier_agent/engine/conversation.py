"""A conversation: all of it for the record, and the view of it that the model is sent."""

from collections.abc import Sequence
from typing import NamedTuple

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.events import Emit, MessageAdded
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.messages import Image, Message, Text, ToolCall, user_message
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.store.session import StoredSession

CUT_FORMAT = 1
SHORT_RESULT = 400  # Characters of an old tool result that stay.
_IMAGE_SIZE = 6000  # A picture costs about as much as this many characters.
_SUMMARY = "[The earlier part of this conversation was replaced by this summary.]\n\n"


class CompactionState(NamedTuple):
    """How the view differs from the record. The numbers are indexes of messages."""

    start: int = 0  # Messages before it are replaced by the summary,
    kept: Sequence[int] = ()  # except for these, which are the user's.
    summary: str = ""
    shortened: int = 0  # Tool results before it are cut to `SHORT_RESULT`.
    squeezed: int = 0  # Tool results before it are cut to `squeezed_to`.
    squeezed_to: int = 0


class Conversation:
    def __init__(
        self, messages: Sequence[Message], session: StoredSession | None, emit: Emit
    ) -> None:
        self.messages = list(messages)
        self.task = -1  # The index of the message that this turn works on.
        self._session = session
        # A caller's history may lack stored messages, and then a cut of one does not fit the other.
        self._cut_store = session if session and len(session.messages) == len(messages) else None
        self._emit = emit
        self._show(self._stored_cut())

    def add(self, message: Message, is_task: bool = False) -> None:
        """The message is on disk when this returns."""
        message = message._replace(timestamp=timestamp())
        if self._session:
            self._session.append(message)
        if is_task:
            self.task = len(self.messages)
        self.messages.append(message)
        self.view.append(message)
        self.size += size_of(message)
        self._emit(MessageAdded(message))

    def apply(self, cut: CompactionState) -> None:
        if self._cut_store:
            self._cut_store.save_compaction({"format": CUT_FORMAT, **cut._asdict()})
        self._show(cut)

    def view_of(self, cut: CompactionState) -> list[Message]:
        view = [self.messages[index] for index in cut.kept]
        if cut.summary:
            view.append(user_message(_SUMMARY + cut.summary))
        for index, message in enumerate(self.messages[cut.start :], cut.start):
            if message.role == "tool" and index < max(cut.shortened, cut.squeezed):
                limit = SHORT_RESULT if index < cut.shortened else cut.squeezed_to
                text = truncate_middle(message.text, limit, "Call the tool again if you need them")
                note = "\n[An image was left out to save room.]" * bool(message.images)
                message = message._replace(parts=(Text(text + note),))
            view.append(message)
        return view

    def _show(self, cut: CompactionState) -> None:
        self.cut = cut
        self.view = self.view_of(cut)
        self.size = sum(map(size_of, self.view))

    def _stored_cut(self) -> CompactionState:
        stored = self._cut_store.load_compaction() if self._cut_store and self.messages else {}
        try:
            cut = CompactionState(*(stored[name] for name in CompactionState._fields))
            indexes = (cut.start, cut.shortened, cut.squeezed, *(n + 1 for n in cut.kept))
            fits = all(type(n) is int and 0 <= n <= len(self.messages) for n in indexes)
            whole = isinstance(cut.summary, str) and type(cut.squeezed_to) is int
            return cut if fits and whole and stored["format"] == CUT_FORMAT else CompactionState()
        except (KeyError, TypeError):
            return CompactionState()


def size_of(message: Message) -> int:
    """In characters, with an allowance for what a wire wraps around each part."""
    size = 0
    for part in message.parts:
        if isinstance(part, ToolCall):
            size += len(dumps(part.arguments)) + 100
        else:
            size += _IMAGE_SIZE if isinstance(part, Image) else len(part.text) + 40
    return size
