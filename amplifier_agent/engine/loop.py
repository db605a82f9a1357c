"""The agent loop: check the budget, call the model, run its tools, repeat."""

from collections import deque
from collections.abc import Callable, Sequence

from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import Event, TextDelta, Warned
from amplifier_agent.core.messages import (
    CONTINUE_PROMPT,
    REAL_CALL_PROMPT,
    Message,
    Text,
    ToolCall,
    tool_message,
    user_message,
)
from amplifier_agent.core.text import well_formed
from amplifier_agent.engine.context_window import ContextWindow
from amplifier_agent.engine.conversation import Conversation
from amplifier_agent.engine.repetition import RepetitionGuard
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.tool_executor import ToolExecutor
from amplifier_agent.providers.adapter import Prompt
from amplifier_agent.providers.errors import ContextOverflowError
from amplifier_agent.providers.history import HistoryCache
from amplifier_agent.providers.model import Reply
from amplifier_agent.providers.text_markup import has_text_tool_call
from amplifier_agent.tools.read_tracking import tracking_context

MAX_CONTINUATIONS = 3
MAX_CALLS_AS_TEXT = 2
INTERRUPTED = "[The user interrupted this reply.]"


class ReplyRefused(AgentError):
    """The model would not answer."""


class ReplyTooLong(AgentError):
    """The model did not finish within its output limit."""


class Agent:
    """`sections` make the system prompt. `inbox` has what the user sends while the agent works."""

    def __init__(
        self,
        turn: TurnContext,
        sections: Sequence[str],
        tools: ToolExecutor,
        conversation: Conversation,
        inbox: deque[Message] | None = None,
    ) -> None:
        self.conversation = conversation
        self.pending: Sequence[ToolCall] = ()  # Calls that the caller has to run.
        self.after_tools: Callable[[], None] = lambda: None  # It may call `configure`.
        self._turn = turn
        self.configure(sections, tools)
        self._repetition = RepetitionGuard()
        self._inbox = deque() if inbox is None else inbox
        self._cache = HistoryCache(conversation.repairs)

    def configure(self, sections: Sequence[str], tools: ToolExecutor) -> None:
        """For the requests from here on."""
        self.conversation.set_instructions(sections, [spec.name for spec in tools.specs])
        self._window = ContextWindow(self._turn, tools.specs, self.conversation)
        self._tools = tools

    def run(self) -> str:
        """Loop until the model has its answer, or calls a tool that the caller has to run."""
        cut_off: list[str] = []
        calls_as_text = 0
        while True:
            self._turn.cancel.check()
            self._turn.budget.claim_reply()
            message, stop, refusal = self._call_model()
            self.conversation.add(message)
            if stop == "refused":
                raise ReplyRefused(
                    "provider_error",
                    f"The model refused to answer. {refusal}".strip(),
                    "Reword the request, or try another model.",
                )
            if calls := message.calls:
                cut_off.clear()
                calls_as_text = 0
                self._run_tools(calls)
                if self.pending:
                    return message.text
                self.after_tools()
            elif stop == "calls" or (
                stop == "done" and has_text_tool_call(message.text, self._tools.specs)
            ):
                cut_off.clear()
                calls_as_text += 1
                self._ask_for_real_call(calls_as_text)
            elif stop == "done":
                return self._final("".join([*cut_off, message.text]))
            elif len(cut_off) < MAX_CONTINUATIONS:
                cut_off.append(message.text)
                self.conversation.add(user_message(CONTINUE_PROMPT))
            else:
                raise ReplyTooLong(
                    "provider_error",
                    "The model's reply kept running into its output token limit.",
                    "Raise provider.config.max_tokens, or ask for less at once.",
                )

    def _call_model(self) -> Reply:
        turn, conversation = self._turn, self.conversation
        self._window.compact_if_nearly_full()
        while True:
            while turn.notes:
                conversation.add_note(turn.notes.popleft())
            conversation.add_from(self._inbox)
            prompt = Prompt(
                conversation.system_prompt, self._tools.specs, conversation.view, self._cache
            )
            try:
                reply = self._complete(prompt)
            except ContextOverflowError:
                if not self._window.compact_after_overflow():
                    raise
            else:
                self._window.calibrate(reply.message.usage)
                return reply

    def _complete(self, prompt: Prompt) -> Reply:
        """If the reply is interrupted, the conversation keeps the text that the user has read."""
        turn, streamed = self._turn, []

        def emit(event: Event) -> None:
            if isinstance(event, TextDelta):
                streamed.append(event.text)
            turn.emit(event)

        try:
            return turn.model.complete(prompt, emit, turn.cancel)
        except Cancelled:
            if text := well_formed("".join(streamed)).strip():
                parts = (Text(f"{text}\n\n{INTERRUPTED}"),)
                self.conversation.add(
                    Message("assistant", parts, origin=turn.model.endpoint.origin)
                )
            raise

    def _run_tools(self, calls: list[ToolCall]) -> None:
        ours = [call for call in calls if not self._tools.is_for_caller(call)]
        if ours and (limit := self._turn.budget.reached):  # No reply is left to read the results.
            for call in calls:
                self.conversation.add(tool_message(call, f"Not run. {limit}", is_error=True))
            raise limit
        with tracking_context(self._tools.memory, self.conversation.view):
            for call, result in zip(ours, self._tools.execute(ours), strict=True):
                self.conversation.add(self._repetition.observe(call, result))
        self._repetition.end_reply()
        self.pending = list(filter(self._tools.is_for_caller, calls))

    def _ask_for_real_call(self, calls_as_text: int) -> None:
        if calls_as_text > MAX_CALLS_AS_TEXT:
            raise AgentError(
                "provider_error",
                "The model keeps writing its tool calls as text, so none of them ran.",
                "Turn on tool calling in the model's server (such as --jinja for llama.cpp, or "
                "--tool-call-parser for vLLM), or use a model that supports tools.",
            )
        self.conversation.add(user_message(REAL_CALL_PROMPT))

    def _final(self, text: str) -> str:
        if not text.strip():
            self._turn.emit(Warned("empty_reply", "The model ended its turn without any text."))
        return text
