"""This program as Harbor's Python has it: the built file on PYTHONPATH, or an installed package."""

import shutil
from importlib.util import find_spec
from pathlib import Path

from amplifier_agent.core.program import self_command

NAME = "amplifier-agent"

_ARCHIVE: str | None = getattr(__spec__.loader, "archive", None)
# What `code` imports for a task.
_PACKAGES = "amplifier_agent certifi fastjsonschema h11 httpcore httpx idna yaml"
_START = """#!/bin/sh
exec python3 -IS -Xutf8 -c 'import sys; sys.path.insert(0, sys.argv.pop(1))
from amplifier_agent.cli import main; main()' "${0%/*}/lib" "$@"
"""


def host_command() -> list[str]:
    # Through its own first lines, the file runs on the Python that has its start-up cache.
    return ["/bin/sh", _ARCHIVE] if _ARCHIVE else self_command()


def copy_program(folder: Path) -> None:
    """Fill `folder` with a command `NAME` that needs only Python, on any kind of processor."""
    if _ARCHIVE:
        shutil.copyfile(_ARCHIVE, folder / NAME)
        return
    (folder / NAME).write_text(_START)
    ignore = shutil.ignore_patterns("__pycache__", "*.so")
    for name in _PACKAGES.split():
        if not (spec := find_spec(name)) or not spec.origin:
            raise RuntimeError(f"{name} is missing. Install {NAME} with its dependencies.")
        shutil.copytree(Path(spec.origin).parent, folder / "lib" / name, ignore=ignore)
