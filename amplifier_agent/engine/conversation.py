"""A conversation: all of its messages, and the compacted view that is sent to the model."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.events import Emit, MessageAdded, NoteAdded, SystemPromptSet
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Image, Message, Text, ToolCall, user_message
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.system_prompt import describe_changes, label_of
from amplifier_agent.store.log import History

COMPACTION_FORMAT = 1
SHORT_RESULT = 400  # Characters of an old tool result that stay.
_IMAGE_SIZE = 6000  # An image costs about as much as this many characters.
_SUMMARY = "[The earlier part of this conversation was replaced by this summary.]\n\n"


class CompactionState(NamedTuple):
    """How the view differs from the messages. The numbers are indexes; the names are stored."""

    start: int = 0  # Messages before it are replaced by the summary,
    kept: Sequence[int] = ()  # except for these, which are the user's.
    summary: str = ""
    shortened: int = 0  # Tool results before it are truncated to `SHORT_RESULT`.
    squeezed: int = 0  # Tool results before it are truncated to `squeezed_to`.
    squeezed_to: int = 0


class Conversation:
    """`messages` is a caller's own history, which takes precedence over the stored one."""

    def __init__(
        self, stored: History, emit: Emit, messages: Sequence[Message] | None = None
    ) -> None:
        self.messages = stored.messages if messages is None else list(messages)
        self.task = -1  # The index of the message that this turn works on.
        # A caller's history may lack stored messages, and then their indexes differ.
        self._matches_store = len(self.messages) == len(stored.order)
        self.repairs = stored.repairs
        self._emit = emit
        self.set_compaction(self._decode(stored.compaction if self._matches_store else None))
        # A caller that sends the whole history each time also decides what its prefix is.
        self._keeps_prompt = messages is None
        self._prompt = stored.system_prompt if self._keeps_prompt else None
        notes = stored.notes if self._prompt else []
        self._labels = self._prompt.sections if self._prompt else ()
        self._sections: Sequence[str] = ()
        end = len(self.view)
        for position, note in reversed(notes):
            self.view.insert(end - (len(self.messages) - position), user_message(note.text))
        if notes:
            self._labels = notes[-1][1].sections
            self.size = sum(map(size_of, self.view))

    @property
    def system_prompt(self) -> str:
        return self._prompt.text if self._prompt else ""

    @property
    def offered_tools(self) -> Sequence[str]:
        return self._prompt.tools if self._prompt else ()

    @property
    def is_new(self) -> bool:
        """Whether it is ours to begin: it has no message or note, and is no caller's history."""
        return self._keeps_prompt and not self.view

    def set_instructions(self, sections: Sequence[str], tools: Sequence[str]) -> None:
        """Changes go into a note, so that the provider's cache of the earlier requests stays valid.

        Another list of tools invalidates that cache anyway.
        """
        self._sections = sections
        if not self._prompt or list(tools) != list(self.offered_tools):
            self.set_compaction(self.compaction)
            self._reset_prompt(tools)
        elif changes := describe_changes(self._labels, sections):
            self._labels = list(map(label_of, sections))
            self.add_note(changes)

    def refresh_prompt(self) -> None:
        """After a compaction, which drops the notes."""
        if self._sections:  # Between turns there are none, and the next turn sets them.
            self._reset_prompt(self.offered_tools)

    def _reset_prompt(self, tools: Sequence[str]) -> None:
        self._labels = list(map(label_of, self._sections))
        self._prompt = SystemPromptSet("\n\n".join(self._sections), self._labels, tools)
        if self._keeps_prompt:
            self._emit(self._prompt)

    def add_note(self, text: str) -> None:
        self._emit(NoteAdded(text, self._labels))
        self.view.append(user_message(text))
        self.size += size_of(self.view[-1])

    def add(self, message: Message, is_task: bool = False) -> None:
        """The message is on disk when this returns."""
        message = message._replace(timestamp=timestamp())
        self._emit(MessageAdded(message))
        if is_task:
            self.task = len(self.messages)
        self.messages.append(message)
        self.view.append(message)
        self.size += size_of(message)

    def add_from(self, inbox: deque[Message]) -> None:
        """A message leaves the inbox only once it is stored."""
        while inbox:
            self.add(inbox[0])
            inbox.popleft()

    def set_compaction(self, state: CompactionState) -> None:
        """The view starts afresh, without notes."""
        self.compaction = state
        self.view = self.view_with(state)
        self.size = sum(map(size_of, self.view))

    def view_with(self, state: CompactionState) -> list[Message]:
        view = [self.messages[index] for index in state.kept]
        if state.summary:
            view.append(user_message(_SUMMARY + state.summary))
        for index, message in enumerate(self.messages[state.start :], state.start):
            if message.role == "tool" and index < max(state.shortened, state.squeezed):
                limit = SHORT_RESULT if index < state.shortened else state.squeezed_to
                text = truncate_middle(message.text, limit, "Call the tool again if you need them")
                if message.images:
                    text += "\n[An image was left out to save room.]"
                message = message._replace(parts=(Text(text),))
            view.append(message)
        return view

    def encode_compaction(self) -> Json | None:
        """For the log. None if it does not fit the stored messages."""
        encoded = {"format": COMPACTION_FORMAT, **self.compaction._asdict()}
        return encoded if self._matches_store else None

    def _decode(self, stored: Json | None) -> CompactionState:
        """A state that cannot be used is dropped, which only costs another summary."""
        try:
            if stored and stored["format"] == COMPACTION_FORMAT:
                state = CompactionState(*(stored[name] for name in CompactionState._fields))
                ends = (state.start, state.shortened, state.squeezed, *(n + 1 for n in state.kept))
                fits = all(type(n) is int and 0 <= n <= len(self.messages) for n in ends)
                if fits and isinstance(state.summary, str) and type(state.squeezed_to) is int:
                    return state
        except (KeyError, TypeError):
            pass
        return CompactionState()


def size_of(message: Message) -> int:
    """In characters, with an allowance for what an API wraps around each part."""
    size = 0
    for part in message.parts:
        if isinstance(part, ToolCall):
            size += len(dumps(part.arguments)) + 100
        else:
            size += _IMAGE_SIZE if isinstance(part, Image) else len(part.text) + 40
    return size
