"""A twin's processes on the host. They outlive the launch, and `destroy` finds them by job id."""

import json
import os
import subprocess
from collections.abc import Sequence
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.process_tree import JOB_VARIABLE, kill_tree
from amplifier_agent.core.program import helper_command
from amplifier_agent.twin.records import Env, TwinRecord

# The variables that helper programs need. API keys are not passed.
_PASSED = ("PATH", "HOME", "LANG", "LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")
_PASSED_PREFIXES = ("INCUS_", "DBUS_SYSTEM_", "XDG_")


def helper_env(env: Env) -> dict[str, str]:
    return {k: v for k, v in env.items() if k in _PASSED or k.startswith(_PASSED_PREFIXES)}


def start(
    record: TwinRecord, name: str, argv: Sequence[str], env: Env, **options: Any
) -> "subprocess.Popen[bytes]":
    """Start a process whose output goes to the log `name`. `options` are those of `Popen`."""
    with open(record.path(f"{name}.log"), "ab") as log:
        options = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log, "cwd": "/", **options}
        marked = {**env, JOB_VARIABLE: record.job_id}
        return subprocess.Popen(argv, env=marked, start_new_session=True, **options)


def log_tail(record: TwinRecord, name: str) -> str:
    with open(record.path(f"{name}.log"), "rb") as log:
        log.seek(max(0, os.fstat(log.fileno()).st_size - 2000))
        return log.read().decode(errors="replace").strip()


def start_helper(record: TwinRecord, module: str, env: Env, config: object) -> None:
    """Start one of our modules, send it `config` on stdin, and wait for `report_startup`."""
    name = module.rpartition(".")[2]
    argv = [*helper_command(module), record.folder]
    child = start(
        record, name, argv, helper_env(env), stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )
    assert child.stdin and child.stdout
    with child.stdout:
        with child.stdin:
            child.stdin.write(json.dumps(config).encode())
        line = child.stdout.readline()
    if not line:
        raise AgentError(
            "twin_failed", f"The twin's {name} exited during start-up. {log_tail(record, name)}"
        )
    if failure := json.loads(line):
        raise AgentError(*failure)


def report_startup(error: Exception | None) -> None:
    """In a helper: report success or failure to the launching process."""
    failure = AgentError.wrap(error) if error else None
    fields = failure and [failure.code, failure.message, failure.remediation]
    os.write(1, json.dumps(fields).encode() + b"\n")
    os.dup2(2, 1)


def kill_all(record: TwinRecord) -> None:
    kill_tree(record.job_id)
