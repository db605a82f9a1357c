"""Other Pythons than the one that runs the tests."""

import os
import shutil
import subprocess
import sys
from functools import cache
from glob import escape, glob
from pathlib import Path

import pytest

from tests.support.program import ROOT

SUPPORTED = ["3.10", "3.11", "3.12", "3.13", "3.14", "3.15"]
# Any that did not build the file.
FOREIGN = "3.12" if sys.version_info[:2] != (3, 12) else "3.13"


@cache
def python(version):
    """The interpreter of that version; else skip."""
    name = f"python{version}"
    pyenv = escape(os.environ.get("PYENV_ROOT") or str(Path.home() / ".pyenv"))
    candidates = [
        *ROOT.glob(f".build/tools/{name}/bin/{name}"),
        *glob(f"{pyenv}/versions/{version}.*/bin/{name}"),  # Perhaps another user's, and closed.
        shutil.which(name),
    ]
    for candidate in filter(None, candidates):
        # A version manager's shim may stand for a Python that is not switched on.
        question = [candidate, "-Ic", "import sys; print(sys.executable)"]
        if answer := subprocess.run(question, capture_output=True, text=True).stdout.strip():
            return Path(answer).resolve()
    return pytest.skip(f"{name} is not installed; .ci/setup/install.sh shows how to get it")


def use_python(program, version):
    """Make that version the `python3` of the program's PATH."""
    folder = program.folder / f"python{version}"
    folder.mkdir()
    (folder / "python3").symlink_to(python(version))
    program.env["PATH"] = f"{folder}:{program.env['PATH']}"
