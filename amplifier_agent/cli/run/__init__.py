"""`run`: one turn for a host program."""

import os
import sys
from argparse import Namespace
from contextlib import suppress

from amplifier_agent.app import run_task
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.cli.prompting import plain_approver
from amplifier_agent.cli.run.display import make_display
from amplifier_agent.cli.run.flags import build_parser, parse_flags
from amplifier_agent.cli.run.spec import build_spec, read_prompt
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals, raise_on_signals
from amplifier_agent.core.errors import AgentError, Cancelled
from amplifier_agent.core.messages import user_message
from amplifier_agent.core.text import printable
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.envelope import Envelope
from amplifier_agent.protocol.result import ResultFile

__all__ = ["build_parser", "main"]


def main(argv: list[str], prog: str) -> int:
    raise_on_signals()
    flags = parse_flags(argv, prog)
    _lead_process_group()
    envelope = Envelope()
    try:
        with (result_file := ResultFile(None, os.environ)).covering():
            result = _run_turn(flags, argv, envelope, result_file)
    except Exception as failure:
        if os.environ.get("AMPLIFIER_AGENT_TRACEBACK"):
            raise
        error = AgentError.wrap(failure)
        print(envelope.for_refusal(error))
        return error.exit_status
    if result.error or flags.output == "json":
        print(envelope.for_result(result))
    else:
        print(printable(result.reply) if sys.stdout.isatty() else result.reply)
    sys.stdout.flush()
    warm_if_missing(os.environ)
    return result.error.exit_status if result.error else 0


def _run_turn(
    flags: Namespace, argv: list[str], envelope: Envelope, result_file: ResultFile
) -> TurnResult:
    env, cancel = dict(os.environ), CancelToken()
    prompt, spec = read_prompt(flags), build_spec(flags, env)
    listener = make_display(flags)
    with cancel_on_signals(cancel) as signals:
        if flags.session_id is not None:
            from amplifier_agent.cli.run.audit import auditing

            listener = auditing(listener, envelope, argv, signals)
        message = user_message(prompt)
        result = run_task(spec, env, message, listener, approver=plain_approver(), cancel=cancel)
        result_file.write(result)
        if result.interrupted:
            raise Cancelled
    if result.error and result.error.__cause__ and env.get("AMPLIFIER_AGENT_TRACEBACK"):
        raise result.error
    return result


def _lead_process_group() -> None:
    """So that a host can cancel the turn, children and all, by signalling one group."""
    with suppress(OSError):  # We lead one already.
        # Leaving a terminal's session would put us out of reach of its Ctrl-C.
        if os.getsid(0) != os.getpid() and not (sys.stdin.isatty() or sys.stdout.isatty()):
            os.setsid()
    if os.environ.get("AMPLIFIER_AGENT_DEBUG_SIDLOG") and os.getpgrp() == os.getpid():
        print(f"engine-sid-ok pid={os.getpid()} sid={os.getsid(0)}", file=sys.stderr, flush=True)
