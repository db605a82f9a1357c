import json
import os
import shutil

import pytest

from tests.admin.broken import break_file
from tests.admin.old_layouts import LEGACY, contents, migrate, other_file_system
from tests.support.model import says


@pytest.fixture
def far(program):
    """The old state folder, on another file system than the home."""
    with other_file_system(program.home) as root:
        program.env["XDG_STATE_HOME"] = str(root)
        yield root / "amplifier-agent"


def counts(migrated=0, skipped=False, collided=0):
    return {"migrated": migrated, "skipped": skipped, "collided": collided}


def payload(sessions, xdg):
    return {"sessions_migration": sessions, "xdg_migration": xdg | {"from_xdg": True}}


def test_nothing_to_do(program):
    assert migrate(program) == payload(counts(skipped=True), counts())
    assert migrate(program) == payload(counts(skipped=True), counts(skipped=True))
    assert program("migrate").stdout.count("nothing to migrate") == 2


def test_one_call_runs_both_steps(program):
    for name in (".local/state/{}/sessions/s/t", ".cache/{}/c", ".config/{}/host.json"):
        program.write(program.home / name.format("amplifier-agent"), name)
    assert migrate(program, env={"XDG_CACHE_HOME": "relative"}) == payload(counts(1), counts(3))
    moved = {name for name, data in contents(program.home).items() if data}
    wanted = (f"{LEGACY}/s/t", "cache/c", "config/host.json")
    assert moved == {f".amplifier-agent/{name}" for name in wanted}


def test_a_migrated_session_resumes(agent, program, model, far):
    model.always(says("Noted."))
    agent.run("--session-id", "old", prompt="Remember the heron.")
    shutil.move(agent.session("old"), far / "sessions/old")
    shutil.rmtree(program.agent_home)
    (far / "sessions/old/link").symlink_to("nowhere")
    assert migrate(program) == payload(counts(1), counts(1))
    assert not far.exists() and os.readlink(agent.session("old") / "link") == "nowhere"
    assert (agent.session("old") / "transcript.jsonl").stat().st_mode & 0o777 == 0o600
    agent.run("--session-id", "old", "--resume")
    assert "Remember the heron." in model.requests[-1].user_texts


def test_a_collision_keeps_both_and_is_tried_again(program):
    old = program.write(program.home / ".config/amplifier-agent/host.json", "old")
    new = program.write(program.agent_home / "config/host.json", "new")
    for name in ("state/sessions/a/t", "state/sessions/b/t", f"{LEGACY}/a/t", "state/sessions/x"):
        program.write(program.agent_home / name, name)
    assert migrate(program) == payload(counts(1, collided=1), counts(collided=1))
    assert (old.read_text(), new.read_text()) == ("old", "new")
    for name in ("state/sessions/a/t", f"{LEGACY}/a/t", "state/sessions/x"):
        assert (program.agent_home / name).read_text() == name
    assert f"{old.parent} was not moved" in program("migrate").stderr
    shutil.rmtree(new.parent)
    assert migrate(program)["xdg_migration"]["migrated"] == 1 and new.read_text() == "old"


def test_a_linked_folder_is_still_found(program):
    kept = program.write(program.home / "dotfiles/host.json", "mine")
    (program.home / ".config").mkdir()
    (program.home / ".config/amplifier-agent").symlink_to("../dotfiles")
    home = program.folder / "deep/down"
    assert migrate(program, env={"AMPLIFIER_AGENT_HOME": home})["xdg_migration"]["migrated"] == 1
    assert (home / "config/host.json").samefile(kept)


def test_a_home_in_the_old_place_is_left_alone(program):
    kept = program.write(program.home / ".config/amplifier-agent/credentials.json", "mine")
    outcome = migrate(program, env={"AMPLIFIER_AGENT_HOME": kept.parent})
    assert outcome["xdg_migration"]["collided"] == 1 and kept.exists()


def test_a_failed_copy_loses_nothing_and_is_tried_again(program, far):
    program.write(far / "sessions/s/t", "mine")
    os.mkfifo(far / "pipe")
    result = program("migrate", "--output", "JSON")
    assert result.returncode == 1 and (far / "sessions/s/t").exists()
    assert json.loads(result.stdout)["error"].startswith(f"xdg-migration-failed: Cannot copy {far}")
    (far / "pipe").unlink()
    assert migrate(program) == payload(counts(1), counts(1))


def test_a_source_that_changed_after_an_unfinished_move_stays(program, far):
    changed = program.write(far / "log", "and more")
    program.write(program.agent_home / "state/log", "")
    (program.agent_home / ".migrating/state").mkdir(parents=True)
    assert migrate(program)["xdg_migration"]["collided"] == 1 and changed.exists()


def test_a_failure_of_the_sessions_step_is_named(program):
    kept = program.write(program.agent_home / "state/sessions/s/t", "mine")
    program.write(program.agent_home / "state/workspaces", "in the way")
    result = program("migrate", "--output", "json")
    assert result.returncode == 1 and kept.exists()
    assert json.loads(result.stdout)["error"].startswith("sessions-migration-failed: ")


def test_without_locks_it_refuses(program):
    no_locks = (
        "def _refuse(*_): raise OSError(__import__('errno').ENOLCK, '')\nfcntl.flock = _refuse"
    )
    break_file(program, "core/files.py", no_locks)
    result = program("migrate", "--output", "json")
    assert result.returncode == 1
    assert json.loads(result.stdout)["error"].startswith("migration-unsupported: ")


def test_five_at_once_move_each_thing_once(program, far):
    for number in range(50):
        program.write(far / f"sessions/{number}/t", "mine")
    children = [program.start("migrate", "--output", "json") for _ in range(5)]
    outcomes = [json.loads(child.communicate()[0]) for child in children]
    assert sum(outcome["sessions_migration"]["migrated"] for outcome in outcomes) == 50
    assert sum(outcome["xdg_migration"]["migrated"] for outcome in outcomes) == 1
    assert len(contents(program.agent_home / LEGACY)) == 50
