"""The Python API."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from amplifier_agent.api.functions import tool_from_function
from amplifier_agent.app import SessionSpec, open_session, run_task, with_default_provider
from amplifier_agent.bundle.locations import SettingsChoice
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig, load_config, parse_config
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.images import to_image
from amplifier_agent.core.messages import Message, Usage, user_message
from amplifier_agent.core.paths import working_directory
from amplifier_agent.engine.approval import ALLOW, DENY, ApprovalRequest, Approver, Decision
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.events import JsonEventEncoder
from amplifier_agent.protocol.result import ResultFile, result_record
from amplifier_agent.store.session import SessionChoice, Start
from amplifier_agent.store.workspaces import workspace_name
from amplifier_agent.tools.base import Question, Tool

__all__ = [
    "AgentError",
    "CancelToken",
    "ChangedFile",
    "Check",
    "Event",
    "Question",
    "Result",
    "Session",
    "TurnError",
    "Usage",
    "run",
]


@dataclass(frozen=True)
class Event:
    """`type` and `data` are the method and the params of `run --display ndjson`."""

    type: str
    data: dict[str, Any]


@dataclass(frozen=True)
class ChangedFile:
    path: str  # From the project's root.
    change: str  # "added", "modified" or "deleted"


@dataclass(frozen=True)
class Check:
    command: str
    passed: bool
    passed_before: bool | None  # On the untouched project, if that is known.


@dataclass(frozen=True)
class Result:
    reply: str
    session_id: str
    usage: Usage
    changed_files: tuple[str, ...] = ()  # Known for a sandbox or twin only.
    status: str = "completed"
    applied: bool = False
    files: tuple[ChangedFile, ...] = ()
    checks: tuple[Check, ...] = ()  # Of the last round.
    attempts: tuple["Result", ...] = ()  # Each one's own, if the task had several.


class TurnError(AgentError):
    """A turn started and did not succeed. Its session can be resumed."""

    def __init__(
        self, error: AgentError, session_id: str, usage: Usage, result: Result | None = None
    ) -> None:
        super().__init__(error.code, error.message, error.remediation)
        self.session_id = session_id
        self.usage = usage
        self.result = result or Result("", session_id, usage, status="failed")


class Session:
    """A conversation whose MCP servers, background commands and sandbox last until `close`.

    docs/python-api.md describes the arguments. Raises `AgentError` if no turn could run.
    """

    def __init__(
        self,
        *,
        cwd: StrPath | None = None,
        approve: bool | Callable[[Question], bool] | None = None,
        provider: str | None = None,
        model: str | None = None,
        config: StrPath | Mapping[str, Any] | None = None,
        settings: StrPath | None = None,
        session_id: str | None = None,
        workspace: str | None = None,
        mode: str | None = None,
        instructions: str = "",
        images: Sequence[bytes] = (),
        tools: Sequence[Callable[..., object]] = (),
        max_turns: int | None = None,
        max_cost: Decimal | float | None = None,
        max_time: float | None = None,
        checks: Sequence[str] = (),
        check_rounds: int | None = None,
        check_timeout: int | None = None,
        sandbox: bool = False,
        twin: StrPath | None = None,
        network: bool = False,
        expose: Sequence[StrPath] = (),
        isolation: str | None = None,
        allow_hosts: Sequence[str] = (),
        hide: Sequence[str] = (),
        max_memory: int | str | None = None,
        max_processes: int | None = None,
        max_disk: int | str | None = None,
        outside_tools: bool = False,
        apply: bool = True,
        gate: bool = False,
        scope_paths: Sequence[StrPath] = (),
        setup: Sequence[str] = (),
        clean: bool = False,
        protect: Sequence[str] = (),
        baseline: bool = True,
        result: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        on_event: Callable[[Event], object] | None = None,
        cancel: CancelToken | None = None,
    ) -> None:
        if any(map(inspect.iscoroutinefunction, (approve, on_event))):
            raise TypeError("approve and on_event cannot be async: nothing would await them")
        _check_limits(max_turns=max_turns, max_cost=max_cost, max_time=max_time)
        variables = dict(os.environ if env is None else env)
        folder = working_directory(None if cwd is None else os.fspath(cwd), variables)
        chosen = SettingsChoice(os.fspath(settings or ""))
        host = with_default_provider(_host_config(config, variables), chosen, folder, variables)
        host = _with_provider(host, provider, model)
        start: Start = "new" if session_id is None else "resume"
        spec = SessionSpec(
            folder,
            host,
            _approval(approve, host),
            SessionChoice(workspace_name(workspace, folder, variables), session_id, start),
            mode,
            instructions,
            max_turns=max_turns,
            max_cost=None if max_cost is None else Decimal(str(max_cost)),
            max_time=None if max_time is None else float(max_time),
            detach_children=True,
            settings=chosen,
            checks=CheckOptions(
                checks=_strings("checks", checks),
                check_rounds=check_rounds,
                check_timeout=check_timeout,
                sandbox=sandbox,
                twin=os.fspath(twin or ""),
                network=network,
                expose=_strings("expose", expose),
                isolation=isolation or "",
                allow_hosts=_strings("allow_hosts", allow_hosts),
                hide=_strings("hide", hide),
                max_memory=max_memory,
                max_processes=max_processes,
                max_disk=max_disk,
                outside_tools=outside_tools,
                no_apply=not apply,
                gate=gate,
                setup=_strings("setup", setup),
                clean=clean,
                protect=_strings("protect", protect),
                no_baseline=not baseline,
                scope_paths=_strings("scope_paths", scope_paths),
            ),
        )
        self._images = list(map(to_image, images))  # For the first prompt.
        self._callers_token = cancel or CancelToken()
        self._on_event = on_event
        self._running: set[CancelToken] = set()
        self._callback_error: Exception | None = None
        self._result_file = ResultFile(None if result is None else os.fspath(result), variables)
        approver = partial(self._ask, approve) if callable(approve) else None
        with ExitStack() as on_failure:
            with self._cancellable() as token, self._result_file.covering():
                own_tools = [tool_from_function(function) for function in tools]
                self._open(spec, variables, approver, own_tools, token, on_failure)
            on_failure.pop_all()

    def _open(
        self,
        spec: SessionSpec,
        env: Mapping[str, str],
        approver: Approver | None,
        tools: Sequence[Tool],
        cancel: CancelToken,
        on_failure: ExitStack,
    ) -> None:
        listener = JsonEventEncoder(self._notify)
        session = open_session(spec, env, listener, approver=approver, tools=tools, cancel=cancel)
        self._session = on_failure.enter_context(session)

    def _run(self, prompt: Message, cancel: CancelToken) -> TurnResult:
        return self._session.run(prompt, cancel)

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def session_id(self) -> str:
        return self._session.id

    def send(self, prompt: str) -> Result:
        """Run one turn on this thread, printing nothing.

        Raises `AgentError` if the turn cannot start, and its subclass `TurnError` if it fails.
        """
        with self._cancellable() as token, self._result_file.covering():
            ended = self._run(user_message(prompt, *self._images), token)
            self._images = []
            self._result_file.write(ended)
        result = _public_result(ended, result_record(ended))
        if error := _cancelled() if ended.interrupted else ended.error:
            raise TurnError(error, result.session_id, result.usage, result) from error.__cause__
        return result

    def steer(self, text: str) -> None:
        """Send `text` to the model before its next call. Safe from any thread."""
        if not isinstance(text, str):
            raise TypeError(f"text must be a string, not {type(text).__name__}")
        self._session.steer(text)

    def cancel(self) -> None:
        """Stop the running turn, and keep the session. Safe from any thread."""
        for token in list(self._running):
            token.cancel()

    def close(self) -> None:
        """Cancel a running turn, and end every process that the session started."""
        self._session.close()

    @contextmanager
    def _cancellable(self) -> Iterator[CancelToken]:
        """The caller's token may serve many turns, so each gets one of its own."""
        self._running.add(token := CancelToken())
        try:
            with self._callers_token.on_cancel(token.cancel):
                yield token
        except Cancelled:
            raise _cancelled() from None
        finally:
            self._running.remove(token)
            if not self._running and (error := self._callback_error):
                self._callback_error = None
                raise error

    def _notify(self, kind: str, data: dict[str, Any]) -> None:
        if on_event := self._on_event:
            self._call(lambda: on_event(Event(kind, data)))

    def _ask(
        self, approve: Callable[[Question], object], request: ApprovalRequest, cancel: CancelToken
    ) -> Decision:
        return ALLOW if self._call(lambda: _verdict(approve, request.question)) else DENY

    def _call(self, callback: Callable[[], object]) -> object:
        """An exception in the caller's code cancels the turn, and is raised once that has ended."""
        try:
            return None if self._callback_error else callback()
        except Exception as error:
            self._callback_error = error
            self.cancel()
            return None


class _SingleTask(Session):
    """Opens no session until it has its prompt, so that it can open one for each attempt."""

    def __init__(self, attempts: Mapping[str, Any], keywords: Mapping[str, Any]) -> None:
        self._attempts = attempts
        super().__init__(**keywords)

    def _open(
        self,
        spec: SessionSpec,
        env: Mapping[str, str],
        approver: Approver | None,
        tools: Sequence[Tool],
        cancel: CancelToken,
        on_failure: ExitStack,
    ) -> None:
        spec = replace(spec, checks=spec.checks._replace(**self._attempts))
        self._run_task = partial(run_task, spec, env, approver=approver, tools=tools)

    def _run(self, prompt: Message, cancel: CancelToken) -> TurnResult:
        return self._run_task(prompt, JsonEventEncoder(self._notify), cancel=cancel)


def run(
    prompt: str,
    *,
    cwd: StrPath | None = None,
    approve: bool | Callable[[Question], bool] | None = None,
    provider: str | None = None,
    model: str | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    settings: StrPath | None = None,
    session_id: str | None = None,
    workspace: str | None = None,
    mode: str | None = None,
    instructions: str = "",
    images: Sequence[bytes] = (),
    tools: Sequence[Callable[..., object]] = (),
    max_turns: int | None = None,
    max_cost: Decimal | float | None = None,
    max_time: float | None = None,
    checks: Sequence[str] = (),
    check_rounds: int | None = None,
    check_timeout: int | None = None,
    sandbox: bool = False,
    twin: StrPath | None = None,
    network: bool = False,
    expose: Sequence[StrPath] = (),
    isolation: str | None = None,
    allow_hosts: Sequence[str] = (),
    hide: Sequence[str] = (),
    max_memory: int | str | None = None,
    max_processes: int | None = None,
    max_disk: int | str | None = None,
    outside_tools: bool = False,
    apply: bool = True,
    gate: bool = False,
    scope_paths: Sequence[StrPath] = (),
    setup: Sequence[str] = (),
    clean: bool = False,
    protect: Sequence[str] = (),
    baseline: bool = True,
    result: StrPath | None = None,
    env: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: CancelToken | None = None,
    attempts: int | None = None,
    attempt_models: Sequence[str] = (),
    parallel_attempts: bool = False,
) -> Result:
    """One turn in a session of its own, or one for each attempt."""
    keywords = {name: value for name, value in locals().items() if name != "prompt"}
    keywords["attempt_models"] = _strings("attempt_models", attempt_models)
    names = ("attempts", "attempt_models", "parallel_attempts")
    return _SingleTask({name: keywords.pop(name) for name in names}, keywords).send(prompt)


def _public_result(ended: TurnResult, record: Mapping[str, Any]) -> Result:
    files = tuple(ChangedFile(**file) for file in record["files"])
    return Result(
        record["reply"],
        ended.session_id,
        ended.usage,
        changed_files=tuple(file.path for file in files),
        status=record["status"],
        applied=record["applied"],
        files=files,
        checks=tuple(Check(c["command"], c["passed"], c["passedBefore"]) for c in record["checks"]),
        attempts=tuple(map(_public_result, ended.attempts, record.get("attempts", ()))),
    )


def _host_config(config: StrPath | Mapping[str, Any] | None, env: Mapping[str, str]) -> HostConfig:
    if isinstance(config, Mapping):
        return parse_config(dict(config))
    return load_config(None if config is None else os.fspath(config), env)


def _with_provider(host: HostConfig, provider: str | None, model: str | None) -> HostConfig:
    choice = host.provider
    if provider not in (None, choice.module):  # The config's settings are for another provider.
        choice = parse_config({"provider": {"module": provider}}).provider
    return host._replace(provider=choice.with_settings(default_model=model))


def _approval(approve: object, config: HostConfig) -> str:
    if approve is None:
        return config.approval_mode or "no"
    if not (callable(approve) or isinstance(approve, bool)):  # The string "no" would be true.
        raise TypeError("approve must be True, False or a function")
    return "prompt" if callable(approve) else "yes" if approve else "no"


def _verdict(approve: Callable[[Question], object], question: Question) -> bool:
    if not isinstance(answer := approve(question), bool):  # "no" and a future are true as well.
        raise TypeError(f"approve must return True or False, not {type(answer).__name__}")
    return answer


def _check_limits(**limits: object) -> None:
    for name, limit in limits.items():
        is_usable = isinstance(limit, int | float | Decimal) and float(limit) > 0
        if limit is not None and not is_usable:
            raise ValueError(f"{name} must be a number above zero, not {limit!r}")


def _strings(name: str, values: Sequence[StrPath]) -> tuple[str, ...]:
    if isinstance(values, str):  # It would be taken letter by letter.
        raise TypeError(f"{name} must be a list of strings")
    return tuple(os.fspath(value) for value in values)


def _cancelled() -> AgentError:
    return AgentError("cancelled", "The turn was cancelled.")
