"""One task, with nobody to ask."""

import os
import sys
from argparse import Namespace

from amplifier_agent import __version__
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.cli.checked_flags import checked_options
from amplifier_agent.cli.code.flags import DEFAULT_MAX_TURNS
from amplifier_agent.cli.code.inputs import as_skill_call, read_image, read_task
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import base_request
from amplifier_agent.cli.code.turns import Recorder, start_turn
from amplifier_agent.cli.code.view import View
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.cli.new_file import check_destination, publish
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Emit, Event, TurnEnded, TurnStarted
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import user_message
from amplifier_agent.engine.budget import TURNS_VARIABLE
from amplifier_agent.engine.request import Outcome, TurnRequest
from amplifier_agent.engine.turn import Drive, Turn
from amplifier_agent.protocol.events import JsonEventEncoder
from amplifier_agent.store.journal import Writer
from amplifier_agent.tools.base import Question

_ON_YOUR_OWN = (
    "# Unattended work\n\nNobody is there to answer, so never ask a question or wait for a "
    "go-ahead. Decide for yourself, finish the task, and verify the result before you sum up."
)
# By the error's code. Any other failure of a turn that had started is 1.
_EXIT_STATUS = {"limit_reached": 0, "checks_failed": 3}


def do_task(flags: Namespace) -> int:
    out, notes = Screen(sys.stdout), Screen(sys.stderr)
    view = View(notes if flags.output_schema else out, notes, brief=False)
    try:
        outcome = _work(flags, _JsonLines(out) if flags.json else view, notes)
    except AgentError as error:
        if flags.json:
            _JsonLines(out).refuse(error)
        raise
    if outcome.interrupted:
        raise KeyboardInterrupt
    status = _EXIT_STATUS.get(outcome.error.code, 1) if outcome.error else 0
    if outcome.error:
        # With these, 0 promises an answer, or that the work was accepted.
        promised = flags.output_schema or checked_options(flags).completed(os.environ).isolates
        status = status or int(bool(promised))
        notes.problem(outcome.error, "error" if status else "stopped")
    elif flags.output_schema and not flags.json:
        out.line(outcome.reply)
    notes.line(format_usage(outcome.usage), "dim")
    if out.failure:
        raise out.failure
    warm_if_missing(os.environ)
    return status


def _work(flags: Namespace, display: Emit, notes: Screen) -> Outcome:
    trajectory = None
    if flags.trajectory is not None:
        trajectory = check_destination("--trajectory", flags.trajectory, os.environ)
    request, drive = _prepare(flags)

    def listen(event: Event) -> None:
        if isinstance(event, TurnStarted):
            notes.line(f"{flags.program} {__version__}, {event.provider}/{event.model}", "dim")
            notes.line(f"Session: {event.session_id}", "dim")
            notes.line(f"Journal: {recorder.path or 'none'}", "dim")
        display(event)

    recorder = Recorder(flags.program, request.env, listen)
    recorder.entries = [] if trajectory else None
    try:
        return start_turn(flags, request, recorder, drive)
    finally:
        if trajectory:
            _write_trajectory(trajectory, recorder, flags.program)


def _prepare(flags: Namespace) -> tuple[TurnRequest, Drive]:
    """Mistakes on the command line are found before credentials are looked for."""
    drive: Drive = Turn.begin
    instructions = _ON_YOUR_OWN
    if flags.output_schema is not None:
        from amplifier_agent.checks.output_schema import OutputSchema

        schema = OutputSchema(flags.output_schema)
        drive, instructions = schema.drive, f"{instructions}\n\n{schema.instructions}"
    images = [read_image(path, os.environ) for path in flags.image or ()]
    task = read_task(flags)
    request, cancel = base_request(flags), CancelToken()

    def ask(question: Question) -> bool:  # Only a config's approval block leads here.
        from amplifier_agent.cli.prompting import ask_on_terminal

        return ask_on_terminal(question, cancel)

    usual_turns = None if request.env.get(TURNS_VARIABLE, "").strip() else DEFAULT_MAX_TURNS
    request = request._replace(
        prompt=user_message(as_skill_call(task, request) or task, *images),
        ask=ask if sys.stdin.isatty() else None,
        instructions=instructions,
        max_turns=flags.max_turns or usual_turns,
        cancel=cancel,
    )
    return request, drive


def _write_trajectory(path: str, recorder: Recorder, program: str) -> None:
    from amplifier_agent.store.timeline import Timeline
    from amplifier_agent.store.trajectory import as_atif

    chronicle = Timeline(Writer(program))
    for entry in recorder.entries or ():
        chronicle.add(entry)
    try:
        if chronicle.session_id:  # Otherwise the run never started.
            publish(path, as_atif(chronicle))
    except OSError as error:
        problem = f"The trajectory was not written. {describe_os_error(error)}."
        remedy = recorder.path and f"`amplifier-agent sessions export {recorder.path}` prints it."
        raise AgentError("runtime", problem, remedy) from error


class _JsonLines:
    """The events that `run --display ndjson` shows, between a first and a last of our own."""

    def __init__(self, out: Screen) -> None:
        self._out = out
        self._notices = JsonEventEncoder(self._print)

    def __call__(self, event: Event) -> None:
        if isinstance(event, TurnStarted):
            source = {"provider": event.provider, "model": event.model}
            self._print("turn/started", {"sessionId": event.session_id, **source})
        self._notices(event)
        if isinstance(event, TurnEnded):
            from amplifier_agent.store.timeline import status_of

            self._print("turn/ended", {"status": status_of(event)})

    def refuse(self, error: AgentError) -> None:
        self._print("error", {"code": error.code, "message": error.message, "recoverable": False})

    def _print(self, kind: str, fields: Json) -> None:
        self._out.line(dumps({"method": kind, "params": fields}))
