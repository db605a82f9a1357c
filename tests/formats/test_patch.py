"""A sandbox's patch as each format version wrote it."""

import os
import shutil
from pathlib import Path

import pytest

SAMPLES = Path(__file__).parent / "samples"


@pytest.fixture
def record(program):
    session = program.agent_home / "state/workspaces/w/sessions/s"
    shutil.copytree(SAMPLES / "session-1", session)
    record = shutil.copytree(SAMPLES / "patch-1", session / "patches/1") / "patch.json"
    record.write_text(record.read_text().replace("/srv/shop", str(program.project)))
    for name, text in (("a", "old\n"), ("gone/file", "x\n")):
        program.write(name, text).chmod(0o644)
    return record


def test_format_1_is_shown_and_applied(program, record):
    diff = program("sessions", "diff", "s").stdout

    assert program("sessions", "apply", "s").returncode == 0
    assert diff == (record.parent / "changes.patch").read_text()
    assert sorted(os.listdir(program.project)) == ["a", "bin", "link"]
    assert (program.project / "link").read_text() == "new\n"
    assert os.access(program.project / "bin/tool", os.X_OK)


def test_format_2_is_shown_and_applied(program, record):
    shutil.rmtree(patches := record.parent.parent)
    text = (shutil.copytree(SAMPLES / "patch-2", patches) / "1/patch.json").read_text()
    record.write_text(text.replace("/srv/shop", str(program.project)))

    diff = program("sessions", "diff", "s").stdout

    assert diff.startswith("# Not shown: A out (ignored)\n") and "-old\n+new\n" in diff
    assert program("sessions", "apply", "s").returncode == 0
    files = {path.name: path for path in program.project.iterdir()}
    assert sorted(files) == ["a", "large", "link", "out"]
    assert files["large"].read_text().split() == [str(n) for n in range(1, 14_001)]
    assert files["out"].stat().st_mtime_ns < files["a"].stat().st_mtime_ns


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [('"format":1', '"format":3', "newer release"), ('"link",null', '"../link",null', "damaged")],
)
def test_a_newer_or_damaged_patch_is_refused(program, record, old, new, words):
    record.write_text(record.read_text().replace(old, new))

    assert words in program("sessions", "apply", "s").stderr
    assert (program.project / "a").read_text() == "old\n"


def test_fresh_spares_a_patch_whose_apply_was_cut_short(agent, record):
    record.write_text(record.read_text().replace('"kept"', '"partial"'))

    result = agent.run("--workspace", "w", "--session-id", "s", "--fresh")

    assert (result.error["code"], record.exists()) == ("apply_conflict", True)
