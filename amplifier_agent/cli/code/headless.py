"""One task, with nobody to ask."""

import os
import re
import sys
from argparse import Namespace
from typing import TYPE_CHECKING

from amplifier_agent import __version__
from amplifier_agent.app import SessionSpec, run_task
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.cli.code.flags import DEFAULT_MAX_TURNS
from amplifier_agent.cli.code.inputs import read_task
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import build_spec, variables
from amplifier_agent.cli.code.view import View, attempt_label
from amplifier_agent.cli.formatting import format_usage
from amplifier_agent.cli.new_file import check_destination, publish
from amplifier_agent.cli.prompting import plain_approver
from amplifier_agent.core.attachments import read_image
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals
from amplifier_agent.core.errors import AgentError, Cancelled, describe_os_error
from amplifier_agent.core.events import Listener, LogEntry, TurnEnded, TurnStarted
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.messages import Message, user_message
from amplifier_agent.engine.budget import TURNS_VARIABLE
from amplifier_agent.engine.skills import as_skill_call
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.events import JsonEventEncoder, attempt_field
from amplifier_agent.protocol.result import ResultFile, result_record
from amplifier_agent.store.journal import TurnJournals, Writer

if TYPE_CHECKING:
    from amplifier_agent.store.timeline import Timeline

UNATTENDED = (
    "# Unattended work\n\nNobody is there to answer, so never ask a question or wait for a "
    "go-ahead. Decide for yourself, finish the task, and verify the result before you sum up."
)
# By the error's code. Any other failure of a turn that had started is 1.
_EXIT_STATUS = {"limit_reached": 0, "checks_failed": 3}


def run_headless(flags: Namespace) -> int:
    out, notes = Screen(sys.stdout), Screen(sys.stderr)
    view = View(notes if flags.output_schema else out, notes)
    result_file = ResultFile(flags.result, os.environ)
    try:
        with result_file.covering():
            result = _run_turn(flags, _JsonLines(out) if flags.json else view, notes, result_file)
    except AgentError as error:
        if flags.json:
            _JsonLines(out).refuse(error)
        raise
    if result.attempts:
        for attempt, record in zip(result.attempts, result_record(result)["attempts"], strict=True):
            facts = record["status"], attempt.model, format_usage(attempt.usage), attempt.session_id
            notes.line(f"Attempt {attempt.attempt}: {'; '.join(filter(None, facts))}")
    status = _EXIT_STATUS.get(result.error.code, 1) if result.error else 0
    if result.error:
        # With these, 0 promises an answer, or that the work was accepted.
        if flags.output_schema or result.is_isolated:
            status = status or 1
        notes.problem(result.error, "error" if status else "stopped")
    elif flags.output_schema and not flags.json:
        out.line(result.reply)
    notes.line(format_usage(result.usage), "dim")
    if out.failure:
        raise out.failure
    warm_if_missing(os.environ)
    return status


def _run_turn(
    flags: Namespace, display: Listener, notes: Screen, result_file: ResultFile
) -> TurnResult:
    timeline = None
    if flags.trajectory is not None:
        from amplifier_agent.store.timeline import Timeline

        trajectory = check_destination("--trajectory", flags.trajectory, os.environ)
        timeline = Timeline(Writer(flags.program))
    spec, env, prompt = _prepare(flags)
    if (name := re.match(r"/[\w:-]+(?!\S)", prompt.text)) and not os.path.exists(name[0]):
        notes.line(f"[warning] There is no command {name[0]}, so it is sent as text.", "yellow")

    def listen(entry: LogEntry) -> None:
        if isinstance(event := entry.event, TurnStarted) and not entry.agent:
            for line in (
                f"{flags.program} {__version__}, {event.provider}/{event.model}",
                f"Session: {event.session_id}",
                f"Journal: {journals.path or 'none'}",
            ):
                notes.line(attempt_label(entry) + line, "dim")
        if timeline:
            timeline.add(entry)
        display(entry)

    journals, cancel = TurnJournals(flags.program, env, listen), CancelToken()
    with cancel_on_signals(cancel):
        # Only a config's approval block makes a task ask.
        result = run_task(spec, env, prompt, journals, approver=plain_approver(), cancel=cancel)
        result_file.write(result)
        if timeline:
            _write_trajectory(trajectory, timeline, journals.path)
        if result.interrupted:
            raise Cancelled
    return result


def _prepare(flags: Namespace) -> tuple[SessionSpec, dict[str, str], Message]:
    """Mistakes on the command line are found before credentials are looked for."""
    schema = None
    if flags.output_schema is not None:
        from amplifier_agent.checks.output_schema import load_schema

        schema = load_schema(flags.output_schema, os.environ)
    images = [read_image(path, os.environ) for path in flags.image or ()]
    task, env = read_task(flags), variables()
    spec, max_turns = build_spec(flags, env), flags.max_turns
    if not (max_turns or env.get(TURNS_VARIABLE, "").strip()):
        max_turns = DEFAULT_MAX_TURNS * (spec.checks.with_variables(env).attempts or 1)
    spec = replace(spec, instructions=UNATTENDED, max_turns=max_turns, output_schema=schema)
    return spec, env, user_message(as_skill_call(task, spec, env) or task, *images)


def _write_trajectory(path: str, timeline: "Timeline", journal: str | None) -> None:
    from amplifier_agent.store.trajectory import as_atif

    try:
        publish(path, as_atif(timeline))
    except OSError as error:
        problem = f"The trajectory was not written. {describe_os_error(error)}."
        remedy = journal and f"`amplifier-agent sessions export {journal}` prints it."
        raise AgentError("runtime", problem, remedy) from error


class _JsonLines:
    """The events that `run --display ndjson` shows, between a first and a last of our own."""

    def __init__(self, out: Screen) -> None:
        self._out = out
        self._encoder = JsonEventEncoder(self._print)

    def __call__(self, entry: LogEntry) -> None:
        event = None if entry.agent else entry.event
        if isinstance(event, TurnStarted):
            source = {"provider": event.provider, "model": event.model, **attempt_field(entry)}
            self._print("turn/started", {"sessionId": event.session_id, **source})
        self._encoder(entry)
        if isinstance(event, TurnEnded):
            self._print("turn/ended", {"status": event.status, **attempt_field(entry)})

    def refuse(self, error: AgentError) -> None:
        self._print("error", {"code": error.code, "message": error.message, "recoverable": False})

    def _print(self, kind: str, fields: Json) -> None:
        self._out.line(dumps({"method": kind, "params": fields}))
