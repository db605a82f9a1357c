import json
import shutil
import signal
import stat

import pytest

from tests.support.model import calls, says
from tests.support.program import ROOT, wait_for

RESUME = ("--session-id", "s", "--resume")


@pytest.fixture
def say(agent, model):
    """Run a turn of session `s`, and return all that the user has said in the model's view."""

    def say(prompt, *flags, **options):
        agent.results(flags=("--session-id", "s", *flags), prompt=prompt, **options)
        return model.requests[-1].user_texts

    return say


def test_resume_continues_and_warns_only_of_a_missing_session(agent, model, say):
    model.script(says("Hi."))

    assert "No session s" in agent.run(*RESUME, prompt="one").warnings[0]
    assert say("two", "--resume") == ["one", "two"]


def test_an_id_alone_begins_anew_and_keeps_the_earlier_conversation(agent, say):
    say("one")

    assert say("two") == ["two"]
    assert say("three", "--resume") == ["two", "three"]
    assert '"one"' in (agent.session("s") / "transcript.1.jsonl").read_text()


def test_fresh_deletes_but_not_for_a_turn_that_is_refused(agent, say):
    say("one")
    agent.run("--session-id", "s", "--fresh", "--mode", "nonsense")
    agent.run("--session-id", "s", "--fresh", env={"ANTHROPIC_API_KEY": None})
    assert say("two", "--resume") == ["one", "two"]

    assert say("three", "--fresh") == ["three"]
    assert not any(b'"one"' in path.read_bytes() for path in agent.session("s").glob("*.jsonl"))


def test_workspaces_separate_sessions_and_resume_looks_in_all(program, say):
    say("one")
    say("two", "--workspace", " w ")

    names = {path.name for path in (program.agent_home / "state/workspaces").iterdir()}
    assert names == {"w", str(program.project).replace("/", "-")}
    assert say("three", "--resume") == ["one", "three"]
    assert say("four", "--resume", env={"AMPLIFIER_AGENT_WORKSPACE": "w"}) == ["two", "four"]
    assert say("five", "--resume", "--workspace", "new") == ["two", "four", "five"]


def test_a_very_long_path_gets_a_workspace(program, say):
    deep = program.write("é" * 120 + "/" + "d" * 200 + "/file", "").parent

    say("one", "--cwd", deep)

    assert say("two", "--cwd", deep, "--resume") == ["one", "two"]


@pytest.mark.parametrize("name", ["", "..", "../x", "/tmp/x", "a\\b", "a\nb", "x" * 256])
def test_an_id_that_is_no_file_name_touches_nothing(agent, program, name):
    result = agent.run("--session-id", name, "--fresh")

    assert (result.returncode, result.error["code"]) == (1, "invalid_session")
    assert not program.agent_home.exists()


def test_one_process_holds_a_session(agent, model):
    model.script(model.hang)
    agent.start(*RESUME)
    wait_for(lambda: model.requests)

    result = agent.run("--session-id", "s", "--fresh")

    assert result.error["code"] == "invalid_session"
    assert len(agent.transcript("s")) == 1


def test_each_turn_leaves_a_private_audit_without_values(agent, model):
    model.script(says("Hi."))
    agent.run(*RESUME, prompt="a private prompt")
    failed = agent.run(*RESUME)

    audits = agent.session("s") / "audits"
    latest = json.loads((audits / "turn-turn-1.json").read_text())
    assert (latest["exitCode"], latest["correlationId"]) == (1, failed.error["correlationId"])
    assert latest["argvDigest"].startswith("sha256:")
    assert latest["startedAt"] <= latest["endedAt"]
    assert "private" not in (audits / "turn-turn-1.1.json").read_text()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in agent.session("s").rglob("*")}
    assert modes == {0o600, 0o700}


def test_a_turn_without_an_id_is_stored_but_not_audited(agent, model):
    model.script(says("Hi."))

    session_id = agent.run().envelope["sessionId"]

    assert len(agent.transcript(session_id)) == 2
    assert not (agent.session(session_id) / "audits").exists()


def test_the_originals_session_resumes_twice(program, model, say):
    original = ROOT / "tests/fixtures/original-session"
    folder = shutil.copytree(original, program.agent_home / "state/workspaces/old/sessions/s")

    say("one", "--resume")
    first, *rest = say("two", "--resume")

    stored = (original / "transcript.jsonl").read_bytes()
    assert first == json.loads(stored.split(b"\n")[0])["content"]
    assert rest[-2:] == ["one", "two"]
    assert model.requests[-1].results
    assert (folder / "transcript.jsonl").read_bytes().startswith(stored + b"\n")


def test_a_call_that_a_kill_interrupted_gets_a_result_that_says_so(agent, program, model):
    model.script(calls("bash", command="echo done") + calls("bash", command=">started; sleep 600"))
    turn = agent.start(*RESUME)
    wait_for((program.project / "started").exists)
    turn.send_signal(signal.SIGKILL)
    turn.wait()

    done, interrupted = agent.results(flags=RESUME)

    assert done == "done"
    assert "interrupted and its effects are unknown" in interrupted


def test_a_transcript_cut_in_mid_line_is_repaired(agent, model, say):
    say("one")
    with open(agent.session("s") / "transcript.jsonl", "ab") as file:
        file.write(b'{"role":"user","content":"caf\xc3')
    model.script(says("Hi."))

    assert "cut-off" in agent.run(*RESUME, prompt="two").warnings[0]
    assert say("three", "--resume") == ["one", "two", "three"]
    assert len(agent.transcript("s")) == 6


def test_a_newer_format_is_refused_untouched(agent, say):
    say("one")
    (agent.session("s") / "metadata.json").write_text('{"format": 2}')

    assert "newer release" in agent.run(*RESUME).error["message"]
    assert len(agent.transcript("s")) == 2
