"""The cache of container images, as format 1 wrote it."""

import json
import shutil
from pathlib import Path

import pytest

SAMPLE = Path(__file__).parent / "samples" / "images-1"


@pytest.fixture
def record(program):
    cache = shutil.copytree(SAMPLE, program.agent_home / "state/images")
    return next(cache.glob("trees/*/image.json"))


def test_a_stored_image_is_listed_and_pruned(program, record):
    stored = json.loads(record.read_text())
    row = {key: stored[key] for key in ("id", "size", "pulled_at")}
    row |= {"names": ["docker.io/library/sample:1"], "twins": []}

    assert json.loads(program("twin", "images").stdout) == [row]
    assert json.loads(program("twin", "images", "--prune").stdout) == {"removed": [row]}
    assert not record.parent.exists()


def test_a_newer_format_is_left_alone_and_a_damaged_record_is_pruned(program, record):
    record.write_text('{"format": 2}')
    assert "newer release" in program("twin", "images", "--prune").stderr and record.exists()

    record.write_text('{"format": 1, "si')
    assert program("twin", "images", "--prune").returncode == 0 and not record.parent.exists()
