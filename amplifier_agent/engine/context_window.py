"""Detecting when a conversation no longer fits the model."""

from collections.abc import Sequence

from amplifier_agent.core.events import Compacted
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.messages import ToolSpec, Usage
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.runtime import TurnContext

NEARLY_FULL = 0.8
AFTER_COMPACTING = 0.45


class ContextWindow:
    def __init__(
        self, turn: TurnContext, tools: Sequence[ToolSpec], conversation: Conversation
    ) -> None:
        self._model = turn.model
        self._conversation = conversation
        self._emit = turn.emit
        self._cancel = turn.cancel
        self._tools_size = len(dumps(tools))
        self._characters_per_token = 3.5

    @property
    def _fixed_size(self) -> int:
        return len(self._conversation.system_prompt) + self._tools_size

    @property
    def tokens(self) -> int:
        """An estimate for the next request."""
        return int((self._fixed_size + self._conversation.size) / self._characters_per_token)

    def calibrate(self, usage: Usage | None) -> None:
        """Learn from what the provider counted for the request just sent."""
        if usage and usage.input:
            measured = (self._fixed_size + self._conversation.size) / usage.input
            self._characters_per_token = min(measured, 6)  # Some servers count too few.

    def compact_if_nearly_full(self) -> None:
        if self.tokens > NEARLY_FULL * self._model.context_window:
            self.compact(AFTER_COMPACTING * self._model.context_window)

    def compact_after_overflow(self) -> bool:
        """The server's refusal corrects the assumed window. False if nothing can be removed."""
        self._model.context_window = min(self._model.context_window, self.tokens)
        return self.compact(AFTER_COMPACTING * self._model.context_window)

    def compact(self, tokens: float | None = None) -> bool:
        """Bring the next request down to `tokens`; with None, summarise everything."""
        from amplifier_agent.engine.compaction import Compaction

        conversation, before = self._conversation, self.tokens
        window = int(self._model.context_window * self._characters_per_token)
        compaction = Compaction(conversation, self._model, window, self._emit, self._cancel)
        if tokens is None:
            state = compaction.summarise_all()
        else:
            room = int(tokens * self._characters_per_token) - self._fixed_size
            # In a tiny window the tools alone may take up the target.
            state = compaction.shrink_to(max(room, (window - self._fixed_size) // 3))
        if compaction.size(state) >= compaction.size(conversation.compaction):
            return False
        summary = state.summary if state.start != conversation.compaction.start else ""
        conversation.set_compaction(state)
        self._emit(Compacted(before, self.tokens, summary, conversation.encode_compaction()))
        conversation.refresh_prompt()
        return True
