"""The snapshot and journal that a killed `--isolation landlock` run leaves, in each format."""

import json
import shutil
import sys
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Landlock is part of Linux.")


def recover(program, **changes):
    """What the next command says, in a project that the run had changed."""
    for path in ("src/a.txt", "new", "pipe"):
        program.write(path, "changed\n")
    folder = shutil.copytree(SAMPLES / "snapshot-1", program.agent_home / "state/snapshots/a")
    journal = json.loads((folder / "journal.json").read_text())
    journal |= {"project": str(program.project), **changes}
    (folder / "journal.json").write_text(json.dumps(journal))
    return program("sessions", "list").stderr


def test_format_1_restores_the_project(program):
    notice = recover(program)

    files = {p.name: p.read_text() for p in program.project.rglob("*") if p.is_file()}
    assert "is restored" in notice and files == {"a.txt": "original\n", "pipe": "changed\n"}
    (kept,) = program.agent_home.glob("state/recovered/*")
    assert (kept / "src/a.txt").read_text() == (kept / "new").read_text() == "changed\n"


def test_a_newer_format_is_left_alone(program):
    assert "newer release" in recover(program, format=2)
    assert (program.project / "src/a.txt").read_text() == "changed\n"
    assert (program.agent_home / "state/snapshots/a/original/src/a.txt").exists()
