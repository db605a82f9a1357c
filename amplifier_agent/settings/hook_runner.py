"""Running one command hook, and reading its answer."""

import shlex
from contextlib import suppress
from typing import NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.events import Emit, Progress, Warned
from amplifier_agent.core.jsonio import Json, dumps_readable, loads
from amplifier_agent.core.text import one_line, truncate_middle, well_formed
from amplifier_agent.environments.base import Environment
from amplifier_agent.settings.hook_config import HookCommand

MAX_TEXT_CHARACTERS = 10_000
_BLOCKING_STATUS = 2
_CANNOT_RUN_STATUSES = (126, 127)
_CANNOT_RUN_ADVICE = "Check that its script exists, is executable and has no CRLF line endings."
_DECISIONS = ("", "allow", "approve", "ask", "block", "deny")
_OUTPUT_IS_CONTEXT = ("SessionStart", "UserPromptSubmit")


class HookAnswer(NamedTuple):
    block: str = ""  # The reason, if the hook blocks.
    halt: str = ""  # The reason, if the hook ends the turn.
    context: str = ""  # For the model.
    permission: str = ""  # "allow" or "ask".
    updated_input: Json | None = None


def run_hook(
    hook: HookCommand,
    event: Json,
    environment: Environment,
    project: str,
    cancel: CancelToken,
    emit: Emit,
) -> HookAnswer:
    """A hook that fails blocks nothing, and is named in a warning."""

    def failed(problem: str) -> None:
        emit(Warned("hook_failed", f"The {hook.label} {problem}"))

    if hook.status_message:
        emit(Progress(one_line(hook.status_message, 200)))
    script = f"CLAUDE_PROJECT_DIR={shlex.quote(project)} exec sh -c {shlex.quote(hook.command)}"
    stdin = well_formed(f"{dumps_readable(event)}\n").encode()
    try:
        finished = environment.run_with_input(script, stdin, hook.timeout, cancel)
    except OSError as error:
        failed(f"could not start. {describe_os_error(error)}")
        return HookAnswer()
    if finished.timed_out:
        failed(f"was killed after {hook.timeout:g} s.")
        return HookAnswer()
    stdout, stderr = finished.stdout.text().strip(), finished.stderr.text().strip()
    fields: Json = {}
    if is_json := stdout.startswith("{"):
        try:
            fields = loads(stdout)
        except ValueError as error:
            failed(f"printed invalid JSON: {error}.")
    elif refusal := _refusal_after_text(stdout, hook):
        fields = refusal
    elif max(len(stdout), len(stderr)) > MAX_TEXT_CHARACTERS:
        size = finished.stdout.total + finished.stderr.total
        failed(f"printed {size:,} bytes, which were truncated.")
    if message := _text(fields.get("systemMessage")):
        emit(Warned("hook_message", message))
    if (word := _decision(fields)) not in _DECISIONS:
        failed(f"answered {one_line(word, 50)!r}, which does nothing: use allow, ask or deny.")
    answer = _read_fields(fields, hook)
    if finished.status == _BLOCKING_STATUS and hook.event != "PermissionRequest":
        return answer._replace(block=_text(stderr) or answer.block or _no_reason(hook))
    if finished.status and not fields:
        advice = _CANNOT_RUN_ADVICE if finished.status in _CANNOT_RUN_STATUSES else ""
        failed(f"exited with status {finished.status}. {one_line(stderr, 500)} {advice}".strip())
    elif hook.event in _OUTPUT_IS_CONTEXT and not is_json:
        return answer._replace(context=_text(stdout))
    return answer


def _refusal_after_text(stdout: str, hook: HookCommand) -> Json:
    """A guard may print a line first. Such output can refuse a call, but never allow one."""
    with suppress(ValueError):
        fields = _object(loads("{" + stdout.rpartition("\n{")[2]))
        answer = _read_fields(fields, hook)
        if answer.block or answer.halt or answer.permission == "ask":
            return fields
    return {}


def _decision(fields: Json) -> str:
    specific = _object(fields.get("hookSpecificOutput"))
    word = specific.get("permissionDecision") or _object(specific.get("decision")).get("behavior")
    return _text(word or fields.get("decision")).lower()


def _read_fields(fields: Json, hook: HookCommand) -> HookAnswer:
    specific = _object(fields.get("hookSpecificOutput"))
    nested = _object(specific.get("decision"))  # A PermissionRequest hook's.
    word = _decision(fields)
    reason = specific.get("permissionDecisionReason") or nested.get("message")
    reason = _text(reason or fields.get("reason")) or _no_reason(hook)
    halt = _text(fields.get("stopReason")) or _no_reason(hook)
    return HookAnswer(
        block=reason if word in ("block", "deny") else "",
        halt=halt if fields.get("continue") is False else "",
        context=_text(specific.get("additionalContext")),
        permission={"allow": "allow", "approve": "allow", "ask": "ask"}.get(word, ""),
        updated_input=_object(specific.get("updatedInput")) or None,
    )


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def _text(value: object) -> str:
    text = well_formed(value.strip()) if isinstance(value, str) else ""
    return truncate_middle(text, MAX_TEXT_CHARACTERS)


def _no_reason(hook: HookCommand) -> str:
    return f"The {hook.label} gave no reason."
