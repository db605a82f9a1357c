"""Making the model's view of a conversation smaller. The stored messages never change."""

from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Event, Progress, TextDelta, ThinkingDelta, Warned
from amplifier_agent.core.jsonio import dumps_readable
from amplifier_agent.core.messages import Message, user_message
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.conversation import SHORT_RESULT, CompactionState, Conversation, size_of
from amplifier_agent.providers.adapter import Prompt
from amplifier_agent.providers.model import Model

MAX_SUMMARY = 12_000
MAX_SUMMARY_INPUT = 400_000


class Compaction:
    """Sizes are in characters; `window` is what the model can take."""

    def __init__(
        self,
        conversation: Conversation,
        model: Model,
        window: int,
        emit: Emit,
        cancel: CancelToken,
    ) -> None:
        self._conversation = conversation
        self._messages = conversation.messages
        self._model = model
        self._window = window
        self._emit = emit
        self._cancel = cancel

    def size(self, state: CompactionState) -> int:
        return sum(map(size_of, self._conversation.view_with(state)))

    def summarise_all(self) -> CompactionState:
        return self._summarised(
            self._conversation.compaction, len(self._messages), self._window // 4
        )

    def shrink_to(self, room: int) -> CompactionState:
        """Shorten old results; if that is not enough, summarise; last, truncate the newest."""
        state = self._conversation.compaction
        recent = self._recent_start(room // 2)
        state = state._replace(shortened=max(state.shortened, recent))
        if self.size(state) <= room:
            return state
        results = sum(message.role == "tool" for message in self._messages[recent:])
        share = max(room // 2 // max(results, 1), SHORT_RESULT)
        if state.squeezed > recent:
            share = min(share, state.squeezed_to)
        squeezed = state._replace(squeezed=len(self._messages), squeezed_to=share)
        if sum(map(size_of, self._messages[recent:])) > room // 2:
            state = squeezed
            if self.size(state) <= room:
                return state
            # What is left is the model's own words, which cannot be truncated, only summarised.
            tail = state._replace(start=recent, kept=(), summary="")
            if self._messages[-1].role != "user" and self.size(tail) > room:
                recent = len(self._messages)
        return self._summarised(state, recent, room)

    def _recent_start(self, room: int) -> int:
        """Where the newest messages that fit begin, never between a call and its results."""
        start = len(self._messages)
        for index in range(start - 1, self._conversation.compaction.start - 1, -1):
            room -= size_of(self._messages[index])
            if room < 0 and start < len(self._messages):
                break
            if self._messages[index].role != "tool":
                start = index
        return start

    def _summarised(self, state: CompactionState, start: int, room: int) -> CompactionState:
        kept = self._users_messages([*state.kept, *range(state.start, start)], room // 4)
        if set(range(state.start, start)) <= set(kept) and set(state.kept) <= set(kept):
            return state
        notes = [state.summary, *map(_as_note, self._messages[state.start : start])]
        limit = min(max(room // 4, 400), MAX_SUMMARY)
        summary = self._ask_for_summary("\n".join(notes), limit) or truncate_middle(
            "\n".join(notes), limit
        )
        return state._replace(start=start, kept=kept, summary=summary)

    def _users_messages(self, indexes: list[int], room: int) -> list[int]:
        """The task whatever its size, then the first request and the latest ones that fit."""
        candidates = [index for index in indexes if self._messages[index].role == "user"]
        kept = {self._conversation.task} & set(candidates)
        for index in candidates[:1] + candidates[::-1]:
            if index not in kept and (size := size_of(self._messages[index])) <= room:
                kept.add(index)
                room -= size
        return sorted(kept)

    def _ask_for_summary(self, notes: str, limit: int) -> str:
        def emit_without_text(event: Event) -> None:
            if not isinstance(event, TextDelta | ThinkingDelta):
                self._emit(event)

        self._emit(Progress("Summarising the conversation to make room"))
        record = truncate_middle(notes.strip(), min(self._window // 2, MAX_SUMMARY_INPUT))
        request = f"<record>\n{record}\n</record>\n\nSummarise it in under {limit // 8} words."
        prompt = Prompt(built_in_text("prompts/summary.md"), (), [user_message(request)])
        try:
            return truncate_middle(
                self._model.complete(prompt, emit_without_text, self._cancel).message.text, limit
            )
        except AgentError as error:
            self._emit(Warned("summary_failed", f"Keeping excerpts, not a summary. {error}"))
            return ""


def _as_note(message: Message) -> str:
    if message.role == "tool":
        return f"result: {truncate_middle(message.text, SHORT_RESULT)}"
    lines = (
        [f"{message.role}: {truncate_middle(message.text, 4000)}"] if message.text.strip() else []
    )
    for call in message.calls:
        lines.append(
            f"call: {call.name} {truncate_middle(dumps_readable(call.arguments), SHORT_RESULT)}"
        )
    return "\n".join(lines)
