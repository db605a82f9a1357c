"""A twin's record, as format 1 wrote it."""

import json
import shutil
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parent / "samples" / "twin-1"


@pytest.fixture
def folder(program):
    program.env["INCUS_DIR"] = program.project  # No daemon is there.
    return shutil.copytree(SAMPLE, program.agent_home / "state/twins/sample")


def test_a_stored_twin_is_shown_and_destroyed(program, folder):
    assert json.loads(program("twin", "status", "sample").stdout) == {
        "id": "sample",
        "profile": "web-demo",
        "status": "stopped",
        "created_at": json.loads((SAMPLE / "twin.json").read_text())["created_at"],
        "backend": "namespaces",
        "access": [{"label": "Demo page", "url": "http://localhost:8410/"}],
    }
    assert program("twin", "destroy", "sample").returncode == 0
    assert not folder.exists()


def test_a_newer_format_is_refused_and_left_alone(program, folder):
    (folder / "twin.json").write_text('{"format": 2}')

    result, listing = program("twin", "destroy", "sample"), program("twin", "list")

    assert result.returncode == 1 and "newer release" in result.stderr and folder.exists()
    assert listing.stdout == "[]\n" and "newer release" in listing.stderr


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "ports": 5, "created_at": null}'])
def test_a_damaged_record_can_still_be_listed_and_destroyed(program, folder, content):
    (folder / "twin.json").write_text(content)

    assert [row["status"] for row in json.loads(program("twin", "list").stdout)] == ["failed"]
    assert program("twin", "destroy", "sample").returncode == 0
