"""The result of a run as one JSON object, which `code --result` writes."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from amplifier_agent.core.errors import AgentError, Cancelled, describe_os_error
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Usage
from amplifier_agent.core.paths import expand_user
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.events import usage_fields

RESULT_VARIABLE = "AMPLIFIER_AGENT_RESULT"
_CHANGES = {"A": "added", "M": "modified", "D": "deleted"}


def status_of(result: TurnResult) -> str:
    code = result.error.code if result.error else ""
    if result.interrupted:
        return "interrupted"
    if code == "limit_reached" or (result.limit_reached and code in ("", "checks_failed")):
        return "limit_reached"
    if code == "apply_conflict" and result.changes:
        return "conflict"
    if result.error:
        return code if code == "checks_failed" else "failed"
    if result.changes:
        return "applied" if result.changes.applied else "kept"
    return "unchanged" if result.is_isolated else "completed"


def result_record(result: TurnResult) -> Json:
    last_round = max((check.round for check in result.checks), default=0)
    checks = {check.command: check for check in result.checks if check.round == last_round}
    changes, error, status = result.changes, result.error, status_of(result)
    record: Json = {
        "status": status,
        "sessionId": result.session_id or None,
        "reply": result.last_reply if status in ("checks_failed", "conflict") else result.reply,
        "applied": bool(changes and changes.applied),
        "files": [
            {"path": path, "change": _CHANGES[letter]}
            for letter, path in (changes.all_files if changes else ())
        ],
        "checks": [
            {"command": name, "passed": check.passed, "passedBefore": check.passed_before}
            for name, check in checks.items()
        ],
        "usage": {"cost": None, **usage_fields(result.usage)},
        "error": error
        and {"code": error.code, "message": error.message, "remediation": error.remediation},
    }
    if result.attempts:
        attempts = [_attempt_record(attempt, result) for attempt in result.attempts]
        record |= {"attempt": result.attempt, "attempts": attempts}
    return record


def _attempt_record(attempt: TurnResult, whole: TurnResult) -> Json:
    record = {"attempt": attempt.attempt, "model": attempt.model or None, **result_record(attempt)}
    if attempt.interrupted and not whole.interrupted:
        record["status"] = "cancelled"
    if attempt.error:  # It may say that the project is unchanged, which another attempt changed.
        record["error"]["remediation"] = None
    return record


class ResultFile:
    """`path` is a flag's value. Without it or the variable, nothing is written."""

    def __init__(self, path: str | None, env: Mapping[str, str]) -> None:
        path = env.get(RESULT_VARIABLE, "").strip() or None if path is None else path
        self._path = None if path is None else os.path.abspath(expand_user(path, env))
        self._is_written = False

    @contextmanager
    def covering(self) -> Iterator[None]:
        """If the block ends before `write` is called, its exception becomes the result."""
        self._prepare()
        try:
            yield
        except BaseException as error:
            result = TurnResult("", "", "", Usage(), AgentError.wrap(error))
            if isinstance(error, KeyboardInterrupt | Cancelled):
                result = result._replace(error=None, interrupted=True)
            with suppress(AgentError):  # The first error matters.
                if not self._is_written:
                    self.write(result)
            raise

    def _prepare(self) -> None:
        """An earlier result is removed, so that a run that is killed cannot be taken for it."""
        self._is_written = False
        if path := self._path:
            folder = os.path.dirname(path)
            if os.path.isdir(path) or not (self._is_stream(path) or os.access(folder, os.W_OK)):
                message = f"--result: cannot write a file at {path}."
                raise AgentError(
                    "argv_destination_invalid", message, "Name one in a writable folder."
                )
            if not self._is_stream(path):
                with suppress(FileNotFoundError):
                    os.unlink(path)

    def write(self, result: TurnResult) -> None:
        if not (path := self._path):
            return
        self._is_written = True
        data = (json.dumps(result_record(result)) + "\n").encode()
        try:
            if self._is_stream(path):
                with open(path, "ab") as stream:
                    stream.write(data)
            else:
                write_atomic(path, data)
        except OSError as error:
            raise AgentError(
                "runtime", f"The result was not written. {describe_os_error(error)}."
            ) from error

    @staticmethod
    def _is_stream(path: str) -> bool:
        """Such as /dev/stdout, or a pipe from the shell."""
        return path.startswith(("/dev/std", "/dev/fd/")) or (
            os.path.exists(path) and not os.path.isfile(path)
        )
