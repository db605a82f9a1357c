import json
import os
import shutil
from contextlib import closing

import pytest

from tests.support.model import calls, says
from tests.support.program import ROOT, wait_for
from tests.support.server import Server


@pytest.fixture
def stored(agent, model):
    """Makes a session of `run`."""
    model.always(says("Done."))
    return lambda name, prompt="Do it.", **options: agent.run(
        "--session-id", name, prompt=prompt, **options
    )


def listed(program, *flags):
    return json.loads(program("sessions", "list", "--json", *flags).stdout)


def ids(program, *flags):
    return [entry["id"] for entry in listed(program, *flags)]


def test_the_list_has_every_face_and_folder_newest_first(program, stored):
    stored("old", "From café\n\x1b[2J run " + "é" * 5000, cwd=program.home)
    program("code", "-p", "From code")

    newest, oldest = listed(program)
    table = program("sessions", "list").stdout

    assert (newest["title"], newest["cwd"]) == ("From code", str(program.project))
    assert newest["model"] == "anthropic/claude-sonnet-5-5"
    assert oldest["title"].startswith("From café \x1b[2J run ééé")
    assert [line.split()[0] for line in table.splitlines()] == ["ID", newest["id"], "old"]
    assert "\x1b" not in table
    assert ids(program, "--here") == ids(program, "--limit", "1") == [newest["id"]]
    assert ids(program, f"--workspace={oldest['workspace']}") == ["old"]


def test_an_empty_or_damaged_store_lists_what_it_can(program):
    assert listed(program) == []
    root = program.agent_home / "state/workspaces"
    program.write(root / "stray", "")
    program.write(root / "w/sessions/stray", "")
    program.write(root / "w/sessions/odd/transcript.jsonl", b'{"content":"\xff\\u12')
    program.write(root / "w/sessions/odd/metadata.json", "[]")

    assert ids(program) == ["odd"]
    assert "State: unfinished" in program("sessions", "show", "odd").stdout


def test_show_prints_the_conversation_harmlessly(agent, program):
    agent.results(calls("bash", command=r"printf 'a\033[2Jb'"), flags=("--session-id", "shown"))

    shown = program("sessions", "show", "sho").stdout

    assert "\nYou\n  Do it.\n" in shown
    assert "\n    a\\x1b[2Jb\n" in shown
    assert shown.endswith("  Done.\n")


def test_a_session_of_microsofts_engine_opens(program):
    folder = program.agent_home / "state/workspaces/w/sessions/theirs"
    shutil.copytree(ROOT / "tests/fixtures/original-session", folder)
    first = json.loads((folder / "transcript.jsonl").read_text().splitlines()[0])["content"]

    assert first.startswith(listed(program)[0]["title"][:20])
    assert first in program("sessions", "show", "theirs").stdout


def test_a_session_of_serve_is_listed_exported_and_continued(program, model):
    model.always(says("Done."))
    earlier = {"role": "assistant", "content": "From the client."}
    with closing(Server(program)) as server:
        server.chat("One.", earlier, "Two.", headers={"X-Session-Id": "chat"})

    steps = json.loads(program("sessions", "export", "http-chat").stdout)["steps"]
    program("code", "-p", "Three.", "--resume", "http-chat")

    assert [(entry["id"], entry["title"]) for entry in listed(program)] == [("http-chat", "One.")]
    assert [step["message"] for step in steps] == ["One.", "From the client.", "Two.", "Done."]
    assert model.requests[-1].user_texts == ["One.", "Two.", "Three."]


def test_a_fork_goes_its_own_way(agent, program, model, stored):
    stored("trunk", "One.")
    before = agent.transcript("trunk")

    branch = program("sessions", "fork", "trunk").stdout.strip()
    program("code", "-p", "Two.", "--resume", branch)

    earlier, _note_about_code, latest = model.requests[-1].user_texts
    assert (earlier, latest) == ("One.", "Two.")
    assert agent.transcript("trunk") == before
    assert program("sessions", "fork", "trunk", "named").stdout == "named\n"
    assert program("sessions", "fork", "trunk", "named").returncode == 2
    assert program("sessions", "fork", "trunk", "../out").returncode == 1
    assert sorted(ids(program)) == sorted([branch, "named", "trunk"])
    assert os.listdir(agent.session("trunk").parents[1]) == ["sessions"]


def test_a_fork_keeps_the_sub_agents(agent, program):
    agent.results(
        calls("delegate", instruction="Look."), says("Seen."), flags=("--session-id", "a")
    )

    program("sessions", "fork", "a", "b")
    program("sessions", "delete", "a")

    (child,) = json.loads(program("sessions", "export", "b").stdout)["subagent_trajectories"]
    assert [step["message"] for step in child["steps"]] == ["Look.", "Seen."]


def test_delete_removes_a_session_with_its_journals_and_nothing_else(program, stored):
    stored("doomed", "A secret.")
    program("-p", "Another secret.", "--resume", "doomed", called_as="nanoPyCodeAgent")
    program("code", "-p", "A last secret.", "--resume", "doomed")
    program("code", "-p", "Kept.")

    assert program("sessions", "delete", "doom").returncode == 2
    assert program("sessions", "delete", "doomed", "mistyped").returncode == 2
    assert len(ids(program)) == 2
    assert program("sessions", "delete", "doomed").returncode == 0

    records = [path.read_bytes() for path in program.home.rglob("*.jsonl")]
    assert [b"Kept." in record for record in records] == [True, True]
    assert not list(program.home.rglob("doomed"))


@pytest.fixture
def patch(agent, program, model):
    """The record of a kept patch of the session `a`, which adds the file `made`."""
    model.script(calls("bash", command="echo new >made"), says("Done."))
    agent.run(
        "--session-id", "a", env={"AMPLIFIER_AGENT_SANDBOX": 1, "AMPLIFIER_AGENT_NO_APPLY": 1}
    )
    return agent.session("a") / "patches/1/patch.json"


def test_a_fork_keeps_the_work_that_was_not_applied(program, patch):
    program("sessions", "fork", "a", "b")
    program("sessions", "delete", "a")

    assert ids(program) == ["b"]
    assert program("sessions", "apply", "b").returncode == 0
    assert (program.project / "made").read_text() == "new\n"


def test_a_fork_keeps_a_sparse_file_sparse(agent, program, model):
    model.script(calls("bash", command="truncate -s 100M x; echo end >>x"), says("Done."))
    program("code", "-p", "Go.", "--sandbox", "--no-apply")

    program("sessions", "fork", *ids(program), "b")

    assert sum(path.stat().st_blocks for path in agent.session("b").rglob("*")) * 512 < 5 << 20
    assert program("sessions", "apply", "b").returncode == 0
    assert (program.project / "x").stat().st_size == (100 << 20) + 4


def test_an_apply_that_was_cut_short_keeps_its_session_unless_forced(program, patch, stored):
    stored("other")
    patch.write_text(json.dumps(json.loads(patch.read_text()) | {"status": "partial"}))

    for command in (("delete", "other", "a"), ("fork", "a")):
        refused = program("sessions", *command)
        assert (refused.returncode, "sessions apply a`" in refused.stderr) == (1, True)

    assert ids(program) == ["other", "a"]
    assert program("sessions", "delete", "--force", "a").returncode == 0
    assert ids(program) == ["other"]


def test_a_session_at_work_can_be_read_but_not_deleted(agent, program, model):
    model.script(model.hang)
    agent.start("--session-id", "busy")
    wait_for(lambda: model.requests)

    refused = program("sessions", "delete", "busy")

    assert refused.returncode == 1
    assert "in use" in refused.stderr
    assert "Do it." in program("sessions", "show", "busy").stdout


def test_an_id_must_lead_to_one_session(program, stored):
    stored("twin", "In the project.")
    stored("twin", "At home.", cwd=program.home)
    workspace = listed(program)[0]["workspace"]

    unclear = program("sessions", "show", "twin", cwd=program.folder)

    assert unclear.returncode == 2
    assert workspace in unclear.stderr
    assert "In the project." in program("sessions", "show", "twin").stdout
    assert "At home." in program("sessions", "show", "twin", f"--workspace={workspace}").stdout
    assert [program("sessions", "show", name).returncode for name in ("", "..", "x")] == [2, 2, 2]
