"""The task that a user supplies."""

import os
import sys
from argparse import Namespace
from contextlib import suppress

from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import expand_user

MAX_TASK_BYTES = 32 << 20


def read_task(flags: Namespace) -> str:
    task = read_text(flags.prompt_file) if flags.prompt is None else str(flags.prompt)
    if not task.strip():
        remedy = (
            "Give one with -p, --prompt-file or a pipe, or start in a terminal for a conversation."
        )
        raise AgentError("argv_prompt_empty", "The task is empty.", remedy)
    if flags.prompt is None and flags.prompt_file is None:
        return task.strip()
    if not flags.stdin:
        if _has_piped_input():
            _warn("The input on stdin was not read. Add --stdin to include it in the task.")
    elif piped := read_text(None).strip("\n"):
        return f"{task.strip()}\n\n[Input from stdin:]\n{piped}"
    else:
        _warn("There was no input on stdin.")
    return task.strip()


def _has_piped_input() -> bool:
    """Without reading any of it, or waiting for it."""
    import fcntl
    import termios

    with suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


def _warn(message: str) -> None:
    Screen(sys.stderr).line(f"[warning] {message}", "yellow")


def read_text(path: str | None) -> str:
    source = sys.stdin.fileno() if path is None else expand_user(path, os.environ)
    try:
        with open(source, "rb", closefd=path is not None) as file:
            data = file.read(MAX_TASK_BYTES + 1)
        if len(data) > MAX_TASK_BYTES:
            reason = f"it is larger than the limit of {MAX_TASK_BYTES >> 20} MiB"
        elif b"\0" in data:
            reason = "it is binary, or saved as UTF-16"
        else:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        reason = str(error.strerror)
    except UnicodeDecodeError as error:
        reason = f"byte {error.start} is not UTF-8"
    raise AgentError(
        "argv_prompt_file_unreadable",
        f"Cannot read the task from {'stdin' if path is None else path}: {reason}.",
        "The task must be readable text in UTF-8.",
    )
