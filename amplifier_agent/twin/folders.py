"""Deleting a tree that a twin has written to."""

import os
import subprocess

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.program import helper_command


def remove_tree(path: str) -> None:
    """`rm` follows no symlink and handles any depth. All writers must have exited."""
    remove = ["rm", "-rf", "--", path]
    attempts = [
        remove,
        ["sh", "-c", 'chmod -R u+rwX "$1"; rm -rf -- "$1"', "sh", path],
        # Only root in an equivalent user namespace can delete files of the twin's other users.
        [*helper_command("twin.namespaces.ids"), *remove],
    ]
    env = {**os.environ, "PATH": f"{os.defpath}:{os.environ.get('PATH', '')}"}
    for argv in attempts:
        result = subprocess.run(argv, env=env, input=b"", capture_output=True, cwd="/")
        if not os.path.lexists(path):
            return
    reason = result.stderr[-500:].decode(errors="replace").strip()
    raise AgentError("twin_failed", f"Could not remove {path}: {reason}", "Remove it as root.")
