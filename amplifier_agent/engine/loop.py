"""The loop: check the budget, ask the model, run its tools, and again."""

from collections.abc import Sequence

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.messages import ToolCall, tool_message, user_message
from amplifier_agent.engine.budget import Budget
from amplifier_agent.engine.context_window import ContextWindow
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.tool_executor import ToolExecutor
from amplifier_agent.providers.adapter import Prompt
from amplifier_agent.providers.errors import ContextOverflowError
from amplifier_agent.providers.history import HistoryCache
from amplifier_agent.providers.model import Model, Reply

MAX_CONTINUATIONS = 3
GO_ON = "Your reply was cut off by the output token limit. Go on from exactly where it stopped."


class Agent:
    def __init__(
        self,
        model: Model,
        system: str,
        toolbox: ToolExecutor,
        conversation: Conversation,
        budget: Budget,
        emit: Emit,
        cancel: CancelToken,
    ) -> None:
        self.conversation = conversation
        self.window = ContextWindow(model, system, toolbox.specs, conversation, emit, cancel)
        self.pending: Sequence[ToolCall] = ()
        self._model = model
        self._system = system
        self._toolbox = toolbox
        self._budget = budget
        self._emit = emit
        self._cancel = cancel
        self._memo = HistoryCache()

    def work(self) -> str:
        """Go on until the model has its answer, or calls a tool that the caller has to run."""
        cut_off: list[str] = []
        while True:
            self._budget.claim_reply()
            message, stop = self._ask()
            self.conversation.add(message)
            if stop == "refused":
                raise _unfinished("The model refused to answer.", "Reword the request.")
            if calls := message.calls:
                cut_off.clear()
                self._answer(calls)
                if self.pending:
                    return message.text
            elif stop == "done":
                return self._final("".join([*cut_off, message.text]))
            elif len(cut_off) < MAX_CONTINUATIONS:
                cut_off.append(message.text)
                self.conversation.add(user_message(GO_ON))
            else:
                raise _unfinished(
                    "The model's reply kept running into its output token limit.",
                    "Raise provider.config.max_tokens, or ask for less at once.",
                )

    def _ask(self) -> Reply:
        self.window.keep_within()
        while True:
            prompt = Prompt(self._system, self._toolbox.specs, self.conversation.view, self._memo)
            try:
                reply = self._model.complete(prompt, self._emit, self._cancel)
            except ContextOverflowError:
                if not self.window.shrink_after_overflow():
                    raise
            else:
                self.window.calibrate(reply.message.usage)
                return reply

    def _answer(self, calls: list[ToolCall]) -> None:
        ours = [call for call in calls if not self._toolbox.is_for_caller(call)]
        if ours and (limit := self._budget.reached):  # No reply is left to read the results.
            for call in calls:
                self.conversation.add(tool_message(call, f"Not run. {limit}", is_error=True))
            raise limit
        for result in self._toolbox.answer(ours):
            self.conversation.add(result)
        self.pending = list(filter(self._toolbox.is_for_caller, calls))

    def _final(self, text: str) -> str:
        if not text.strip():
            self._emit(Warned("empty_reply", "The model ended its turn without any text."))
        return text


def _unfinished(message: str, remedy: str) -> AgentError:
    return AgentError("provider_error", message, remedy)
