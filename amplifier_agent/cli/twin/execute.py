"""`twin exec`: a command whose result is JSON, a command that streams, or a shell."""

import json
import os
import re
import shlex
import sys
from argparse import Namespace
from functools import partial

from amplifier_agent.cli.twin.flags import LABEL_CHARACTERS, MAX_LABEL_LENGTH
from amplifier_agent.cli.twin.progress import say
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import load_file
from amplifier_agent.core.pipes import communicate
from amplifier_agent.twin import twins
from amplifier_agent.twin.login import BEST_SHELL, prepare_login
from amplifier_agent.twin.machine import HOME, Machine

MAX_OUTPUT = 32 << 20


def execute(args: Namespace) -> int:
    machine = twins.find_running(args.id, os.environ)
    if not args.command:
        if sys.stdin.fileno() != 0:  # It was closed, and 0 may since have gone to a file of ours.
            raise AgentError("twin_invalid", "A shell needs an input, and stdin is closed.")
        argv = _custom_login(machine, args, f"exec {BEST_SHELL} -l")
        return machine.attach(argv or ["bash", "-l"], _prompt(machine, args.visual_id), None) or 0
    command = shlex.join(args.command)
    argv = _custom_login(machine, args, command) or ["bash", "-lc", command]
    if args.stream:
        return _stream(machine, argv, args.timeout)
    status, stdout, stderr = machine.run(argv, stdin=_input(), limit=MAX_OUTPUT)
    _report_limits(machine, status, stderr.data())
    if stdout.omitted or stderr.omitted:
        say(
            f"Warning: output past {MAX_OUTPUT >> 20} MiB was truncated. --stream passes all of it."
        )
    result = {"id": args.id, "command": command, "exit_code": status}
    print(json.dumps(result | {"stdout": stdout.text(), "stderr": stderr.text()}))
    return 0


def _custom_login(machine: Machine, args: Namespace, command: str) -> list[str] | None:
    """None if no flag asks for more than root's plain login shell."""
    variables = _variables(args)
    if not (variables or args.cwd or args.user):
        return None
    return prepare_login(machine, command, args.cwd, args.user, variables)


def _variables(args: Namespace) -> dict[str, str]:
    """No message shows a name or a value, since either may be a secret in the wrong place."""
    try:
        variables = load_file(args.env_json) if args.env_json else {}
    except ValueError as error:
        raise AgentError("twin_invalid", f"{args.env_json} is not valid JSON: {error}.") from None
    if not isinstance(variables, dict) or not all(isinstance(v, str) for v in variables.values()):
        raise AgentError("twin_invalid", f"{args.env_json} must hold a JSON object of strings.")
    for number, text in enumerate(args.env, 1):
        name, equals, value = text.partition("=")
        if not equals and name not in os.environ:
            message = f"Invalid --env (number {number}): no such variable is set."
            raise AgentError("twin_invalid", message, "Export it, or give NAME=VALUE.")
        variables[name] = value if equals else os.environ[name]
    if not all(k.isascii() and k.isidentifier() and "\0" not in v for k, v in variables.items()):
        message = "A variable's name must be letters, digits and _, and its value hold no NUL."
        raise AgentError("twin_invalid", message)
    return variables


def _report_limits(machine: Machine, status: int | None, output: bytes) -> None:
    for note in machine.explain(status, output):
        say(f"Warning: {note}")


def _prompt(machine: Machine, label: str | None) -> dict[str, str]:
    if label is None:
        return {}
    from_profile = re.sub(f"[^{LABEL_CHARACTERS}]", "-", machine.record.profile)[:MAX_LABEL_LENGTH]
    return {"DTU_VISUAL_ID": label or from_profile or machine.record.id}


def _input() -> bytes | int:
    """Reading a terminal would stop a job in the background, and consume type-ahead."""
    return b"" if sys.stdin.isatty() else sys.stdin.fileno()


def _stream(machine: Machine, argv: list[str], timeout: float | None) -> int:
    if os.isatty(0) and os.isatty(1):
        status = machine.attach(argv, {}, timeout)
    else:
        job = machine.start(argv, {}, HOME)
        status = communicate(job, _input(), partial(_write, 1), partial(_write, 2), timeout)
    _report_limits(machine, status, b"")
    if status is None:
        remedy = "Raise --timeout, or pass `--timeout none`."
        raise AgentError("twin_timeout", f"Command timed out after {timeout:g} s.", remedy)
    return status


def _write(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]
