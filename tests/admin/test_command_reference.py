import os
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.install.pythons import SUPPORTED, python
from tests.support.program import ROOT


@pytest.mark.parametrize("version", SUPPORTED)
def test_the_command_reference_is_current(tmp_path, version):
    page, libraries = tmp_path / "commands.md", Path(httpx.__file__).parent.parent
    argv = [python(version), "-Bm", "tests.admin.command_reference", page]
    subprocess.run(argv, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(libraries)}, check=True)
    assert page.read_bytes() == (ROOT / "docs/commands.md").read_bytes(), (
        "run: python3 build.py docs"
    )
