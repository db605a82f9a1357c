"""The record that install.sh leaves beside the command."""

from pathlib import Path

import pytest

from tests.install.project import NAME, put_in_place, update
from tests.support.program import EXECUTABLE

SAMPLE = (Path(__file__).parent / "samples/install-source-1.json").read_text()


def check(program, record):
    put_in_place(program, EXECUTABLE.read_bytes())
    program.executable.with_name(f".{NAME}.source").write_text(record)
    return update(program, "--check", "--tag", "v2.0.0")  # With a tag, nothing is looked up.


def test_format_1_opens(program):
    assert check(program, SAMPLE)["release_url"] == "https://example.org/releases/download/v2.0.0"


@pytest.mark.parametrize(
    ("record", "words"), [('{"format": 2}', "newer version"), ("[", "damaged")]
)
def test_another_is_refused(program, record, words):
    assert words in check(program, record)["error"]
