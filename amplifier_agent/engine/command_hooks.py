"""The user's command hooks, called at Claude Code's events and with its input."""

import os
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.events import Event, Subagent, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import ToolCall
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.secrets import redact
from amplifier_agent.engine.approval import ALLOW, Decision, Demand
from amplifier_agent.engine.hooks import AmendedCall, Hook, Stop
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.engine.subagents import IS_SUBAGENT
from amplifier_agent.environments.base import Environment
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.settings.files import Settings
from amplifier_agent.settings.hook_config import HookCommand
from amplifier_agent.settings.hook_runner import HookAnswer, run_hook
from amplifier_agent.settings.permissions import CallFacts
from amplifier_agent.settings.tool_names import from_claude_input, names_of, to_claude_calls
from amplifier_agent.tools.base import ToolContext, ToolError, ToolResult

MAX_STOP_BLOCKS = 8
_PERMISSION_MODES = {"yes": "bypassPermissions", "no": "dontAsk", "prompt": "default"}


class CommandHooks(Hook):
    """Create it after the sandbox, which then stays open for the `SessionEnd` hooks."""

    def __init__(self, runtime: Runtime, settings: Settings) -> None:
        self._runtime = runtime
        self._settings = settings
        host = LocalEnvironment(runtime.spec.cwd, runtime.child_env, runtime.spec.detach_children)
        self._host = runtime.resources.enter_context(closing(host))
        self._has_started = False
        self._start_context: list[str] = []
        self._stop_blocks: dict[Subagent | None, int] = {}
        runtime.approval.before_asking = self._before_asking
        runtime.resources.callback(self._end_session)

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        self._turn, self._stop_blocks = turn, {}
        return nullcontext()

    def before_prompt(self, prompt: str, is_first: bool) -> str:
        if not self._has_started:
            source = "startup" if is_first else "resume"
            answers = self._fire("SessionStart", {"source": source}, [source])
            self._has_started, self._start_context = True, [answer.context for answer in answers]
            if reason := _reasons(answers):
                self._turn.emit(Warned("hook_message", reason))
        answers = self._fire("UserPromptSubmit", {"prompt": prompt})
        if reason := _reasons(answers) or _joined([answer.halt for answer in answers]):
            raise AgentError("prompt_blocked", f"A hook blocked the prompt: {reason}")
        earlier, self._start_context = self._start_context, []
        context = _joined([*earlier, *(answer.context for answer in answers)])
        return context and f"[From the user's hooks]\n{context}"

    def before_tool(self, call: ToolCall, context: ToolContext) -> AmendedCall | None:
        if halt := self._turn.budget.halted:
            raise ToolError(f"Not run. {halt}")
        answers = self._fire_for_call("PreToolUse", call, context, {})
        if reason := _reasons(answers) or _joined([answer.halt for answer in answers]):
            raise ToolError(f"A hook blocked this call: {reason}")
        updated = [answer.updated_input for answer in answers if answer.updated_input]
        if updated and call.name == "apply_patch":
            raise ToolError("A hook rewrites edits, which a patch does not allow. Use edit_file.")
        arguments = from_claude_input(call.name, updated[-1]) if updated else call.arguments
        wishes = {answer.permission for answer in answers}
        # Each file of a patch has its own answer, and one that is allowed does not cover the rest.
        is_allowed = "allow" in wishes and len(to_claude_calls(call, context)) == 1
        demand: Demand | None = "ask_user" if "ask" in wishes else "allow" if is_allowed else None
        notes = [answer.context for answer in answers]
        context.memory[f"hooks {call.id}"] = Stopwatch(), notes
        return AmendedCall(arguments, demand)

    def _before_asking(self, call: ToolCall, context: ToolContext) -> Decision | None:
        answers = self._fire_for_call("PermissionRequest", call, context, {})
        if reason := _reasons(answers):
            return Decision("deny", reason)
        allows = any(answer.permission == "allow" for answer in answers)
        if allows and len(to_claude_calls(call, context)) == 1:
            return ALLOW
        kind, message = "permission_prompt", f"Approval is needed to use {call.name}"
        self._fire("Notification", {"notification_type": kind, "message": message}, [kind])
        return None

    def after_tool(self, call: ToolCall, result: ToolResult, context: ToolContext) -> ToolResult:
        watch, notes = context.memory.pop(f"hooks {call.id}", (Stopwatch(), []))
        fields: Json = {"duration_ms": watch.milliseconds}
        if result.is_error:
            fields |= {"error": result.text, "is_interrupt": False}
        event = "PostToolUseFailure" if result.is_error else "PostToolUse"
        answers = self._fire_for_call(event, call, context, fields, result)
        if feedback := _joined([*notes, _reasons(answers), *(one.context for one in answers)]):
            return result._replace(text=f"{result.text}\n\n[From the user's hooks]\n{feedback}")
        return result

    def before_stop(self, stop: Stop) -> str | None:
        is_final = not (stop.limit or stop.has_pending_calls)
        return self._stop_feedback(stop.reply, None) if is_final else None

    def before_subagent_stop(self, agent: Subagent, reply: str) -> str | None:
        return self._stop_feedback(reply, agent)

    def _stop_feedback(self, reply: str, agent: Subagent | None) -> str | None:
        event, blocks = "SubagentStop" if agent else "Stop", self._stop_blocks.get(agent, 0)
        fields = {"stop_hook_active": blocks > 0, "last_assistant_message": reply}
        answers = self._fire(event, fields | _agent_fields(agent), [agent.name] if agent else [])
        reason = _reasons(answers)
        if halt := _joined([answer.halt for answer in answers]):
            self._turn.emit(Warned("hook_message", halt))
        elif reason and blocks == MAX_STOP_BLOCKS:
            problem = f"A {event} hook still objects after {blocks} attempts: {reason}"
            raise AgentError("hook_stopped", problem, "Resume the session, or change the hook.")
        elif reason:
            self._stop_blocks[agent] = blocks + 1
            return f"[From the user's {event} hook]\n{reason}"
        return None

    def _end_session(self) -> None:
        if self._has_started:
            self._turn = self._turn._replace(cancel=CancelToken())
            self._fire("SessionEnd", {"reason": "other"}, ["other"])

    def _fire_for_call(
        self,
        event: str,
        call: ToolCall,
        context: ToolContext,
        fields: Json,
        result: ToolResult | None = None,
    ) -> list[HookAnswer]:
        names = names_of(call.name, context.tool_alias)
        if not (hooks := self._matching(event, names)):
            return []
        facts = CallFacts(call, context, self._settings.folders)
        hooks = [hook for hook in hooks if not hook.condition or facts.may_meet(hook.condition)]
        fields = fields | _agent_fields(context.memory.get(IS_SUBAGENT)) | {"tool_use_id": call.id}
        answers = []
        for name, given in to_claude_calls(call, context):
            own: Json = {"tool_name": name, "tool_input": given}
            if result and not result.is_error:
                own["tool_response"] = _tool_response(name, given, result)
            answers += self._run_all(hooks, fields | own, context.cancel)
        return answers

    def _fire(self, event: str, fields: Json, names: Sequence[str] = ()) -> list[HookAnswer]:
        hooks = [hook for hook in self._matching(event, names) if not hook.condition]
        return self._run_all(hooks, fields, self._turn.cancel)

    def _matching(self, event: str, names: Sequence[str]) -> list[HookCommand]:
        return [h for h in self._settings.hooks if h.event == event and h.matches(names)]

    def _run_all(
        self, hooks: Sequence[HookCommand], fields: Json, cancel: CancelToken
    ) -> list[HookAnswer]:
        """In parallel, and a repeated command only once."""
        distinct = list({(hook.command, hook.project): hook for hook in hooks}.values())
        for hook in distinct:
            if hook.is_async:
                threading.Thread(target=self._run_async, args=(hook, fields), daemon=True).start()
        waited = [hook for hook in distinct if not hook.is_async]
        answers = list(parallel_map(lambda h: self._run(h, fields, cancel), waited, cancel))
        if halt := _joined([answer.halt for answer in answers if "Stop" not in waited[0].event]):
            self._turn.budget.halted = AgentError("hook_stopped", f"A hook ended the turn: {halt}")
        return answers

    def _run_async(self, hook: HookCommand, fields: Json) -> None:
        with suppress(Cancelled):
            self._run(hook, fields, self._turn.cancel)

    def _run(self, hook: HookCommand, fields: Json, cancel: CancelToken) -> HookAnswer:
        turn, runtime, secrets = self._turn, self._runtime, self._runtime.secrets()
        # The model can edit a project's scripts, so they never run outside its sandbox.
        environment: Environment = (hook.is_from_project and runtime.sandbox) or self._host
        to_project = os.path.relpath(hook.project, self._host.cwd)
        is_planning = runtime.mode and runtime.mode.name == "plan"
        event = {
            "session_id": turn.session_id,
            "transcript_path": f"{turn.folder}/transcript.jsonl" if turn.folder else "",
            "cwd": environment.cwd,
            "permission_mode": "plan" if is_planning else _PERMISSION_MODES[runtime.spec.approval],
            "hook_event_name": hook.event,
            **fields,
        }

        def emit(event: Event) -> None:
            if isinstance(event, Warned):
                event = Warned(event.code, redact(event.message, secrets))
            if not hook.is_async:  # It may end between turns, when nothing is listening.
                turn.emit(event)

        project = os.path.normpath(os.path.join(environment.cwd, to_project))
        answer = run_hook(hook, event, environment, project, cancel, emit)
        block, halt, context = (redact(text, secrets) for text in answer[:3])
        return answer._replace(block=block, halt=halt, context=context)


def _tool_response(name: str, given: Json, result: ToolResult) -> object:
    path = given.get("file_path")
    if name == "Bash":
        return {"stdout": result.text, "stderr": "", "interrupted": False}
    if name == "Read":
        return {"type": "text", "file": {"filePath": path, "content": result.text}}
    if name == "Write":
        kind = "create" if result.change and result.change.before is None else "update"
        return {"type": kind, "filePath": path, "content": given.get("content")}
    if name == "Edit":
        old, new = given.get("old_string"), given.get("new_string")
        return {"filePath": path, "oldString": old, "newString": new}
    return [{"type": "text", "text": result.text}] if "__" in name else {"content": result.text}


def _agent_fields(agent: Subagent | None) -> Json:
    return {"agent_id": agent.id, "agent_type": agent.name} if agent else {}


def _reasons(answers: Sequence[HookAnswer]) -> str:
    return _joined([answer.block for answer in answers])


def _joined(texts: Sequence[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))
