"""The Python face: one function that runs one turn."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from amplifier_agent.api.functions import tool_from_function
from amplifier_agent.checks import run_checked
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import HostConfig, load_config, parse_config
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.images import to_image
from amplifier_agent.core.messages import Usage, user_message
from amplifier_agent.core.paths import working_directory
from amplifier_agent.engine.request import TurnRequest
from amplifier_agent.protocol.events import JsonEventEncoder
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import workspace_name
from amplifier_agent.tools.base import Question

__all__ = ["AgentError", "CancelToken", "Event", "Question", "Result", "TurnError", "Usage", "run"]


@dataclass(frozen=True)
class Event:
    """`type` and `data` are the method and the params of `run --display ndjson`."""

    type: str
    data: dict[str, Any]


@dataclass(frozen=True)
class Result:
    reply: str
    session_id: str
    usage: Usage
    changed_files: tuple[str, ...] = ()  # Known for a sandbox or twin only.


class TurnError(AgentError):
    """A turn started and did not succeed. Its session can be resumed."""

    def __init__(self, error: AgentError, session_id: str, usage: Usage) -> None:
        super().__init__(error.code, error.message, error.remediation)
        self.session_id = session_id
        self.usage = usage


def run(
    prompt: str,
    *,
    cwd: StrPath | None = None,
    approve: bool | Callable[[Question], bool] | None = None,
    provider: str | None = None,
    model: str | None = None,
    config: StrPath | Mapping[str, Any] | None = None,
    session_id: str | None = None,
    workspace: str | None = None,
    mode: str | None = None,
    instructions: str = "",
    images: Sequence[bytes] = (),
    tools: Sequence[Callable[..., object]] = (),
    max_turns: int | None = None,
    max_cost: Decimal | float | None = None,
    checks: Sequence[str] = (),
    check_rounds: int | None = None,
    check_timeout: int | None = None,
    sandbox: bool = False,
    twin: StrPath | None = None,
    network: bool = False,
    expose: Sequence[StrPath] = (),
    outside_tools: bool = False,
    apply: bool = True,
    gate: bool = False,
    scope_paths: Sequence[StrPath] = (),
    env: Mapping[str, str] | None = None,
    on_event: Callable[[Event], object] | None = None,
    cancel: CancelToken | None = None,
) -> Result:
    """Run one turn, printing nothing. docs/python-api.md describes the arguments.

    Raises `AgentError` if the turn cannot start, and its subclass `TurnError` if it fails later.
    """
    if any(map(inspect.iscoroutinefunction, (approve, on_event))):
        raise TypeError("approve and on_event cannot be async: nothing would await them")
    _check_limits(max_turns=max_turns, max_cost=max_cost)
    variables = dict(os.environ if env is None else env)
    folder = working_directory(None if cwd is None else os.fspath(cwd), variables)
    host = _host_config(config, provider, model, variables)
    stop = CancelToken()
    callbacks = _Callbacks(stop)
    request = TurnRequest(
        user_message(prompt, *map(to_image, images)),
        folder,
        variables,
        host,
        _approval(approve, host),
        partial(callbacks.call, partial(_verdict, approve)) if callable(approve) else None,
        SessionChoice(
            workspace_name(workspace, folder, variables),
            session_id,
            "new" if session_id is None else "resume",
        ),
        mode=mode,
        instructions=instructions,
        max_turns=max_turns,
        max_cost=None if max_cost is None else Decimal(str(max_cost)),
        tools=[tool_from_function(function) for function in tools],
        cancel=stop,
    )
    options = CheckOptions(
        _words("checks", checks),
        check_rounds,
        check_timeout,
        sandbox,
        os.fspath(twin or ""),
        network,
        _words("expose", expose),
        outside_tools,
        not apply,
        gate,
        _words("scope_paths", scope_paths),
    )
    changed: list[str] = []

    def tell(kind: str, data: dict[str, Any]) -> None:
        changed.extend(line[2:] for line in data.get("changes", {}).get("files", ()))
        if on_event:
            callbacks.call(on_event, Event(kind, data))

    try:
        # The caller's token may serve many turns, so this one's failure must not set it.
        with (cancel or CancelToken()).on_cancel(stop.cancel):
            outcome = run_checked(request, options, JsonEventEncoder(tell))
    except Cancelled:
        raise _cancelled() from None
    finally:
        callbacks.raise_failure()
    if error := _cancelled() if outcome.interrupted else outcome.error:
        raise TurnError(error, outcome.session_id, outcome.usage) from error.__cause__
    return Result(outcome.reply, outcome.session_id, outcome.usage, tuple(changed))


class _Callbacks:
    """A fault in the caller's own code stops the turn in good order, and is then raised."""

    def __init__(self, stop: CancelToken) -> None:
        self._stop = stop
        self._failure: Exception | None = None

    def call(self, callback: Callable[[Any], object], value: object) -> bool:
        try:
            return not self._failure and bool(callback(value))
        except Exception as error:
            self._failure = error
            self._stop.cancel()
            return False

    def raise_failure(self) -> None:
        if self._failure:
            raise self._failure


def _host_config(
    config: StrPath | Mapping[str, Any] | None,
    provider: str | None,
    model: str | None,
    env: Mapping[str, str],
) -> HostConfig:
    if isinstance(config, Mapping):
        host = parse_config(dict(config))
    else:
        host = load_config(None if config is None else os.fspath(config), env)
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


def _words(name: str, values: Sequence[StrPath]) -> list[str]:
    if isinstance(values, str):  # It would be taken letter by letter.
        raise TypeError(f"{name} must be a list of strings")
    return [os.fspath(value) for value in values]


def _cancelled() -> AgentError:
    return AgentError("cancelled", "The turn was cancelled.")
