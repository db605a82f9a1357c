"""`run`: one turn for a host program."""

import os
import sys
from argparse import Namespace
from contextlib import suppress

from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.checks import run_checked
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.cli.run.display import make_display
from amplifier_agent.cli.run.flags import build_parser, parse_flags
from amplifier_agent.cli.run.request import build_request
from amplifier_agent.core.cancel import raise_on_signals
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Event, TurnEnded, TurnStarted, Warned
from amplifier_agent.core.text import printable
from amplifier_agent.engine.request import Outcome
from amplifier_agent.protocol.envelope import Envelope

__all__ = ["build_parser", "main"]


def main(argv: list[str], prog: str) -> int:
    signals = raise_on_signals()
    flags = parse_flags(argv, prog)
    _lead_process_group()
    envelope = Envelope(flags.mode)
    listener = make_display(flags)
    if flags.session_id is not None:
        listener = _auditing(listener, envelope, argv, signals)
    try:
        outcome = _turn(flags, listener)
    except Exception as failure:
        if os.environ.get("AMPLIFIER_AGENT_TRACEBACK"):
            raise
        error = AgentError.wrap(failure)
        print(envelope.of_refusal(error))
        return error.exit_status
    if outcome.error or flags.output == "json":
        print(envelope.of_outcome(outcome))
    else:
        print(printable(outcome.reply) if sys.stdout.isatty() else outcome.reply)
    sys.stdout.flush()
    warm_if_missing(os.environ)
    return outcome.error.exit_status if outcome.error else 0


def _turn(flags: Namespace, listener: Emit) -> Outcome:
    request = build_request(flags)
    outcome = run_checked(request, CheckOptions(), listener)
    if outcome.interrupted:
        raise KeyboardInterrupt
    if outcome.error and outcome.error.__cause__ and os.environ.get("AMPLIFIER_AGENT_TRACEBACK"):
        raise outcome.error
    return outcome


def _lead_process_group() -> None:
    """So that a host can cancel the turn, children and all, by signalling one group."""
    with suppress(OSError):  # We lead one already.
        # Leaving a terminal's session would put us out of reach of its Ctrl-C.
        if os.getsid(0) != os.getpid() and not (sys.stdin.isatty() or sys.stdout.isatty()):
            os.setsid()
    if os.environ.get("AMPLIFIER_AGENT_DEBUG_SIDLOG") and os.getpgrp() == os.getpid():
        print(f"engine-sid-ok pid={os.getpid()} sid={os.getsid(0)}", file=sys.stderr, flush=True)


def _auditing(display: Emit, envelope: Envelope, argv: list[str], signals: list[int]) -> Emit:
    folders: list[str] = []

    def listen(event: Event) -> None:
        if isinstance(event, TurnStarted) and event.folder:
            folders.append(event.folder)
        elif isinstance(event, TurnEnded) and folders:
            from amplifier_agent.cli.run.audit import write_audit

            status = event.error.exit_status if event.error else 0
            status = 128 + signals[0] if signals else status
            try:
                identity = envelope.correlation_id, envelope.started_at
                write_audit(folders[0], argv, os.environ, status, *identity)
            except OSError as error:
                display(Warned("audit_not_stored", f"No audit was stored: {error.strerror}."))
        display(event)

    return listen
