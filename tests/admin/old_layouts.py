"""Data in the layouts that `migrate` reads."""

import json
import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

LEGACY = "state/workspaces/_legacy/sessions"


def migrate(program, **options):
    result = program("migrate", "--output", "json", **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return json.loads(result.stdout)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@contextmanager
def other_file_system(than):
    if not os.path.isdir("/dev/shm") or os.stat("/dev/shm").st_dev == than.stat().st_dev:
        pytest.skip("there is no second file system at /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder)
