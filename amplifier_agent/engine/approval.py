"""The one policy that decides whether a call may run."""

import threading
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Literal, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import ApprovalDecided, Emit, Warned
from amplifier_agent.core.jsonio import dumps_readable
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.engine.spec import EngineSpec
from amplifier_agent.tools.base import Question, Tool, ToolContext, ToolError, ToolKind

if TYPE_CHECKING:
    from amplifier_agent.settings.permissions import Permissions
    from amplifier_agent.settings.rules import Rule

_NO_WORKAROUND = "Do not try to get around this. Continue without it, or say what you need."
DECLINED = (
    "The call was declined: it needs approval, which was not given, so it did not run. "
    + _NO_WORKAROUND
)
_TOO_COMPLEX = (
    "The command did not run: it is too complex to compare with the user's permission rules. "
    "Spell out the programs' names, run commands directly instead of feeding them to a shell, "
    "and avoid `case`, very wide wildcards and nested quotes in ${...}."
)


class ApprovalRequest(NamedTuple):
    question: Question
    kind: ToolKind | Literal["mcp_server"]  # "mcp_server": starting one that the project declares.
    call_id: str = ""
    always_scope: str = ""  # What the answer "always" would allow. Empty: it is not on offer.


class Decision(NamedTuple):
    answer: Literal["once", "always", "deny"]
    reason: str = ""  # For the model.
    skips_rest: bool = False  # With "deny": the reply's remaining calls do not run either.


ALLOW, DENY = Decision("once"), Decision("deny")

# Called on any thread, one request at a time. It must return or raise once the token is set.
Approver = Callable[[ApprovalRequest, CancelToken], Decision]

# What a hook wants for a call. "allow" is like an allow rule, and "ask_user" like an ask rule.
# With "ask" the call needs approval, which `-y` or an allow rule gives.
# With "ignore_yes", `-y` does not answer the tool's own question.
Demand = Literal["allow", "ask", "ask_user", "ignore_yes"]


class CallDeclined(ToolError):
    def __init__(self, decision: Decision) -> None:
        reason = decision.reason
        super().__init__(f"{DECLINED} The user says: {reason}" if reason else DECLINED)
        self.skips_rest = decision.skips_rest


class ApprovalPolicy:
    """Without an `approver` nobody can be asked, so whatever needs a person is denied."""

    def __init__(
        self,
        spec: EngineSpec,
        env: Mapping[str, str],
        approver: Approver | None,
        permissions: "Permissions | None",
    ) -> None:
        self.permissions = permissions
        # Called before the approver, in whose place it may answer.
        self.before_asking: Callable[[ToolCall, ToolContext], Decision | None] = lambda *_: None
        self._spec = spec
        self._env = env
        self._approver = None if spec.approval == "no" else approver
        self._servers: dict[Question, Decision] = {}
        self._asking = threading.Lock()

    def removes(self, tool: Tool) -> bool:
        """Whether a rule denies every call, so that the model is not offered the tool."""
        return bool(self.permissions and self.permissions.removes_tool(tool.spec.name, tool.alias))

    def decide(
        self, request: ApprovalRequest, cancel: CancelToken, needs_person: bool = False
    ) -> Decision:
        """For starting an MCP server. Either answer holds until its declaration changes."""
        question = request.question
        is_guarded = needs_person or self._is_guarded(question)
        if self._spec.approval == "yes" and not is_guarded:
            return ALLOW
        if not self._approver:
            return DENY
        with self._asking:
            cancel.check()
            if is_guarded or question not in self._servers:
                self._servers[question] = self._approver(request, cancel)
            return self._servers[question]

    def authorize(
        self,
        tool: Tool,
        call: ToolCall,
        context: ToolContext,
        demands: Collection[Demand | None],
        emit: Emit,
    ) -> None:
        """Raises `ToolError` if the call may not run."""
        ruling = self.permissions.judge(call, context) if self.permissions else None
        action, rule = ruling or ("", "")
        if action == "deny":
            emit(ApprovalDecided(call.id, f"Call {call.name}", "deny", f"The rule {rule}"))
            raise ToolError(f"The user's rule {rule} denies this call. {_NO_WORKAROUND}")
        needs_person = action == "ask" or "ask_user" in demands
        says_yes = self._spec.approval == "yes" and "ignore_yes" not in demands
        is_allowed = says_yes or action == "allow" or "allow" in demands
        if is_allowed and not needs_person and not self._spec.config.approval_patterns:
            return
        question = tool.question(call.arguments, context) if tool.question else None
        if not question and (needs_person or "ask" in demands):
            question = Question(call.name, f"Call {call.name}", dumps_readable(call.arguments))
        if not question:
            return
        needs_person = needs_person or self._is_guarded(question)
        decision = ALLOW
        if needs_person or not is_allowed:
            request = ApprovalRequest(question, tool.kind, call.id)
            decision = self._ask(request, call, context, needs_person, emit)
        context.cancel.check()
        emit(ApprovalDecided(call.id, question.summary, decision.answer, decision.reason))
        if decision.answer == "deny":
            if action == "ask" and not rule and not self._approver:
                raise ToolError(_TOO_COMPLEX)
            raise CallDeclined(decision)

    def _is_guarded(self, question: Question) -> bool:
        if not (question.is_command and (patterns := self._spec.config.approval_patterns)):
            return False
        from amplifier_agent.settings.commands import contains_any

        return contains_any(question.detail, patterns)

    def _ask(
        self,
        request: ApprovalRequest,
        call: ToolCall,
        context: ToolContext,
        needs_person: bool,
        emit: Emit,
    ) -> Decision:
        """What needs a person is asked about every time, whatever was allowed before."""
        with self._asking:
            context.cancel.check()
            if not needs_person and self.permissions and self.permissions.judge(call, context):
                return ALLOW  # A parallel call was answered with "always".
            early = self.before_asking(call, context) if self._spec.approval != "no" else None
            if early and (early.answer == "deny" or not needs_person):
                return early
            if not self._approver:
                return DENY
            if needs_person:
                return self._approver(request, context.cancel)
            return self._offer_always(self._approver, request, call, context, emit)

    def _offer_always(
        self,
        approver: Approver,
        request: ApprovalRequest,
        call: ToolCall,
        context: ToolContext,
        emit: Emit,
    ) -> Decision:
        from amplifier_agent.settings.permissions import EDIT_IN_CWD, Permissions
        from amplifier_agent.settings.rules import Folders

        self.permissions = self.permissions or Permissions(Folders.of(self._spec.cwd, self._env))
        rules = self.permissions.suggest(call, context)
        labels = ("file changes" if rule.text == EDIT_IN_CWD else rule.text for rule in rules)
        decision = approver(request._replace(always_scope=", ".join(labels)), context.cancel)
        if decision.answer == "always":
            self.permissions.allow(rules)
            self._store([rule for rule in rules if not rule.is_for_editing], emit)
        return decision

    def _store(self, rules: "list[Rule]", emit: Emit) -> None:
        """Only for the front ends that will read them again."""
        from amplifier_agent.settings.project_record import ProjectRecord

        try:
            if rules and self._spec.settings.discover:
                ProjectRecord(self._spec.cwd, self._env).add(allow=[rule.text for rule in rules])
        except (OSError, AgentError) as error:
            problem = AgentError.wrap(error).message
            emit(Warned("rule_not_stored", f"The rule holds for this session only. {problem}"))
