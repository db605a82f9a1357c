"""Copies of the program with one thing wrong, to show that a check can fail."""

import shlex
import shutil
import sys

from tests.support.program import ROOT


def break_file(program, name, addition=None):
    """Have `program` run a copy of the source with that added to a file, or without the file."""
    package = program.folder / "source/amplifier_agent"
    shutil.copytree(ROOT / "amplifier_agent", package)
    if addition is None:
        (package / name).unlink()
    else:
        (package / name).write_text(f"{(package / name).read_text()}\n{addition}\n")
    start = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -m amplifier_agent "$@"\n'
    program.executable = program.write(package.parent / "amplifier-agent", start)
    program.executable.chmod(0o755)
    program.env["PYTHONPATH"] = str(package.parent)


def default_provider(name):
    """An addition to core/config.py that changes the provider of a turn with no host config."""
    return f"HostConfig.__new__.__defaults__ = (ProviderChoice({name!r}), *HostConfig()[1:])"
