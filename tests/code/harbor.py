"""Harbor's own validator, which `.ci/setup/code.sh` installs."""

import json
import subprocess

import pytest

from tests.support.program import ROOT

PYTHON = ROOT / ".build/harbor/bin/python"


def verdict(path):
    if not PYTHON.exists():
        pytest.skip("Harbor is not installed; .ci/setup/code.sh installs it")
    argv = [PYTHON, "-m", "harbor.utils.trajectory_validator", path]
    return subprocess.run(argv, capture_output=True, text=True)


def accepted(path):
    """The trajectory at `path`, which Harbor must accept."""
    result = verdict(path)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(path.read_bytes())
