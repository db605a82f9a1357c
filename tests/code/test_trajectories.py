import json
import os
import random
import signal
import stat

import pytest

from tests.code.harbor import accepted, verdict
from tests.real_model.server import FILE, QUESTION, made_up_word
from tests.support.model import calls, fails, says, thinks
from tests.support.program import wait_for

TASK = ("code", "-p", "Go.", "--trajectory", "t.json")


@pytest.fixture
def path(program):
    return program.project / "t.json"


def sources(trajectory):
    return [step["source"] for step in trajectory["steps"]]


def from_journal(program):
    (journal,) = program.agent_home.glob("journals/*")
    return json.loads(program("sessions", "export", journal).stdout)


def from_session(program, trajectory):
    exported = program.folder / "exported.json"
    program("sessions", "export", trajectory["session_id"], "-o", exported)
    return accepted(exported)


def test_a_run_that_succeeded(program, model, path):
    cached = {"input_tokens": 10, "cache_read_input_tokens": 90}
    model.script(
        thinks("Hmm.") + says("Trying.", usage=cached) + calls("bash", command="echo hi; exit 4"),
        calls("todo", action="half a pair: \ud83d"),
        says("Done."),
    )

    assert program(*TASK).returncode == 0

    trajectory = accepted(path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert os.listdir(program.project) == ["t.json"]
    assert trajectory["schema_version"] == "ATIF-v1.7"
    assert sources(trajectory) == ["user", "agent", "agent", "agent"]
    step = trajectory["steps"][1]
    assert (step["message"], step["reasoning_content"]) == ("Trying.", "Hmm.")
    assert step["tool_calls"][0]["arguments"] == {"command": "echo hi; exit 4"}
    (result,) = step["observation"]["results"]
    assert (result["content"], result["extra"]["is_error"]) == ("hi\n[Exit status 4]", True)
    assert (step["metrics"]["prompt_tokens"], step["metrics"]["cached_tokens"]) == (100, 90)
    totals = trajectory["final_metrics"]
    assert (totals["total_prompt_tokens"], totals["total_completion_tokens"]) == (120, 15)
    costs = [step["metrics"]["cost_usd"] for step in trajectory["steps"][1:]]
    assert 0 < totals["total_cost_usd"] == pytest.approx(sum(costs))
    assert trajectory["extra"]["terminal"] == {"status": "completed"}
    assert trajectory["extra"]["timing"]["duration_ms"] >= step["extra"]["duration_ms"]
    assert from_journal(program) == trajectory

    del trajectory["steps"][0]
    path.write_text(json.dumps(trajectory))
    assert verdict(path).returncode == 1  # The validator can say no.


def test_a_run_that_failed(program, model, path):
    model.script(calls("bash", command="true"), fails(400, "no good", "invalid_request_error"))

    assert program(*TASK, "--model", "unpriced").returncode == 1

    trajectory = accepted(path)
    assert sources(trajectory) == ["user", "agent", "system"]
    assert trajectory["extra"]["terminal"]["status"] == "failed"
    assert "no good" in trajectory["extra"]["terminal"]["error"]["message"]
    assert "total_cost_usd" not in trajectory["final_metrics"]
    assert from_session(program, trajectory)["extra"]["terminal"] == trajectory["extra"]["terminal"]


def test_a_run_that_hit_its_limit(program, model, path):
    model.script(calls("bash", command="true"))

    program(*TASK, "--max-turns", "1")

    trajectory = accepted(path)
    assert trajectory["extra"]["terminal"]["status"] == "limit_reached"
    assert trajectory["steps"][1]["observation"]["results"][0]["content"].startswith("Not run.")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_run_that_was_interrupted(program, model, path, number):
    model.script(calls("bash", command="touch begun; sleep 600"))
    child = program.start(*TASK)
    wait_for((program.project / "begun").exists)
    assert not path.exists()

    child.send_signal(number)

    assert child.wait(60) == 128 + number
    assert accepted(path)["extra"]["terminal"] == {"status": "interrupted"}


def test_a_run_that_delegated(program, model, path):
    def again(request):
        session_id = request.results[0].split("session_id: ")[1].rstrip("]")
        return calls("delegate", instruction="More.", session_id=session_id)

    model.script(
        calls("delegate", instruction="Look.", agent="explorer"),
        calls("bash", command="echo inner"),
        says("Seen."),
        again,
        says("No more."),
        says("Done."),
    )

    program(*TASK)

    trajectory = accepted(path)
    for form in (trajectory, from_session(program, trajectory)):
        (child,) = form["subagent_trajectories"]
        assert child["agent"]["name"] == "explorer"
        assert [step["message"] for step in child["steps"]] == [
            *("Look.", "", "Seen."),
            *("More.", "No more."),
        ]
        assert child["extra"]["terminal"] == {"status": "completed"}
        for step in form["steps"][1:3]:
            (result,) = step["observation"]["results"]
            assert result["subagent_trajectory_ref"] == [{"trajectory_id": child["trajectory_id"]}]
        assert form["final_metrics"]["total_completion_tokens"] == 30
    assert from_journal(program) == trajectory


def test_a_run_of_a_skill_with_a_panel(program, model, path):
    model.always(says("Fine."))

    program("code", "-p", "/council Is it good?", "--trajectory", path)

    trajectory = accepted(path)
    (result,) = trajectory["steps"][0]["observation"]["results"]
    assert len(result["subagent_trajectory_ref"]) == len(trajectory["subagent_trajectories"]) == 5


def test_a_run_that_was_compacted(program, model, path):
    wordy = [says("word " * 1500) + calls("todo", action="list") for _ in range(6)]
    replies = iter([*wordy, says("Done.")])
    model.token_limit = 8000
    model.always(lambda request: next(replies) if request.tools else says("In short."))

    assert program(*TASK).returncode == 0

    trajectory = accepted(path)
    for form in (trajectory, from_session(program, trajectory)):
        marks = [step for step in form["steps"] if "compaction" in step.get("extra", {})]
        assert marks[0]["message"] == "In short."
        assert sources(form) == sources(trajectory)
        assert sources(form).count("agent") == 7
        assert form["final_metrics"]["total_completion_tokens"] == 5 * len(model.requests)


@pytest.mark.parametrize("name", ["-", "", "taken", "dangling", "folder", "new/", "missing/t.json"])
def test_a_bad_destination_is_a_usage_error(program, model, name):
    program.write("taken", "mine")
    (program.project / "dangling").symlink_to("nowhere")
    (program.project / "folder").mkdir()

    result = program("code", "-p", "Go.", "--trajectory", name)

    assert (result.returncode, model.requests) == (2, [])
    assert "--trajectory" in result.stderr
    assert sorted(os.listdir(program.project)) == ["dangling", "folder", "taken"]


def test_a_destination_that_appears_meanwhile_is_not_overwritten(program, model, path):
    model.script(calls("bash", command="echo mine > t.json"), says("Done."))

    result = program(*TASK)

    assert (result.returncode, path.read_text()) == (1, "mine\n")
    assert os.listdir(program.project) == ["t.json"]
    assert "sessions export" in result.stderr


def test_a_trajectory_leaves_stdout_as_it_is_and_may_go_to_the_home(program, model):
    model.always(says("Done."))

    with_one = program("code", "-p", "Go.", "--trajectory", "~/t.json")

    assert with_one.stdout == program("code", "-p", "Go.").stdout
    assert (program.home / "t.json").exists()


@pytest.mark.xdist_group("ollama")
def test_a_run_on_a_real_model(program, ollama, path):
    word = made_up_word(random.Random("trajectory"))
    program.write(FILE, f"{word}\n")
    variables, config = ollama.provider("anthropic")
    flags = ("--config", program.write("../config.json", json.dumps(config)), "--trajectory", path)

    result = program("code", "-n", "-p", QUESTION, *flags, env=variables, timeout=600)

    assert result.returncode == 0, result.stderr
    trajectory = accepted(path)
    assert trajectory["steps"][1]["tool_calls"][0]["function_name"] == "read_file"
    assert word in trajectory["steps"][-1]["message"]
    assert trajectory["final_metrics"]["total_prompt_tokens"] > 400
