"""A twin's processes on the host. They outlive the launch, and `destroy` finds them by a mark."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from amplifier_agent.core.program import helper_command
from amplifier_agent.twin.machine import Machine, machine_for
from amplifier_agent.twin.records import Env, Record, load

# What programs need to find themselves and their daemons. Keys are not among it.
_KEPT = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_KEPT_PREFIXES = ("INCUS_", "DBUS_SYSTEM_", "XDG_")


def plain_env(env: Env) -> dict[str, str]:
    return {k: v for k, v in env.items() if k in _KEPT or k.startswith(_KEPT_PREFIXES)}


def start(
    record: Record, name: str, argv: Sequence[str], env: Env, **options: Any
) -> "subprocess.Popen[bytes]":
    """Start a process whose output goes to the log `name`. `options` are those of `Popen`."""
    with open(record.path(f"{name}.log"), "ab") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": "/", **options}
        marked = {**env, JOB_VARIABLE: record.mark}
        return subprocess.Popen(argv, env=marked, start_new_session=True, **options)


def log_tail(record: Record, name: str) -> str:
    with open(record.path(f"{name}.log"), "rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - 2000))
        return log.read().decode(errors="replace").strip()


def start_helper(record: Record, module: str, env: Env, orders: object) -> None:
    """Start a module of ours, hand it `orders` on stdin, and wait for its `answer`."""
    name = module.rpartition(".")[2]
    argv = [*helper_command(module), record.folder]
    child = start(record, name, argv, plain_env(env), stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert child.stdin and child.stdout
    with child.stdout:
        with child.stdin:
            child.stdin.write(json.dumps(orders).encode())
        line = child.stdout.readline()
    if not line:
        raise AgentError("twin_failed", f"The twin's {name} ended early. {log_tail(record, name)}")
    if failure := json.loads(line):
        raise AgentError(*failure)


def serve(argv: list[str], set_up: Callable[[Machine, Any], object]) -> int:
    """The `main` of a helper. `set_up` starts its threads, which run as long as the twin does."""
    try:
        record = load(argv[0])
        assert record
        machine = machine_for(record, os.environ)
        set_up(machine, json.load(sys.stdin))
    except Exception as error:
        answer(error)
        return 1
    answer(None)
    machine.await_end()
    end_all(record)
    return 0


def answer(error: Exception | None) -> None:
    """In a helper: tell the launch how starting went."""
    failure = AgentError.wrap(error) if error else None
    fields = failure and [failure.code, failure.message, failure.remediation]
    os.write(1, json.dumps(fields).encode() + b"\n")
    os.dup2(2, 1)


def end_all(record: Record) -> None:
    kill_tree(record.mark)
