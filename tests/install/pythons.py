"""Other Pythons than the one that runs the tests."""

import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from tests.support.program import ROOT, need

SUPPORTED = ["3.10", "3.11", "3.12", "3.13"]
# Any that did not build the file.
FOREIGN = "3.12" if sys.version_info[:2] != (3, 12) else "3.13"


@cache
def python(version):
    """The interpreter of that version; else skip."""
    installed = ROOT / f".build/tools/python{version}/bin/python{version}"
    found = installed if installed.exists() else need(f"python{version}")
    # A version manager's shim may stand for a Python that is not switched on.
    asked = subprocess.run([found, "-Ic", "import sys; print(sys.executable)"], capture_output=True)
    if asked.returncode:
        pytest.skip(f"{found} does not start; .ci/setup/install.sh installs one that does")
    return Path(asked.stdout.decode().strip()).resolve()


def use_python(program, version):
    """Make that version the `python3` of the program's PATH."""
    folder = program.folder / f"python{version}"
    folder.mkdir()
    (folder / "python3").symlink_to(python(version))
    program.env["PATH"] = f"{folder}:{program.env['PATH']}"
