"""Sessions, journals and patches that executables really wrote, with `record_sessions.py`."""

import json
import re
import shutil
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.formats.record_sessions import ROOT, resuming
from tests.support.model import calls, says
from tests.support.program import need
from tests.support.server import Server, said

SAMPLES = Path(__file__).parent / "samples"
RELEASE, LOG, CONTINUED = "release-1.0.0", "log-1", "log-1-continued"
SESSIONS = [
    (sample, path.stem)
    for sample in (RELEASE, LOG, CONTINUED)
    for path in sorted(SAMPLES.glob(f"{sample}/resumed/*"))
    if path.stem.count("-") != 4  # These have a fork, with a name, that is tested instead.
]


def install(program, sample):
    shutil.copytree(SAMPLES / sample / "home", program.agent_home)
    for path in program.agent_home.rglob("patch.json"):
        path.write_text(path.read_text().replace(ROOT, str(program.folder)))
    program.env["AMPLIFIER_AGENT_WORKSPACE"] = "w"


def recorded(sample, kind, name):
    value = json.loads((SAMPLES / sample / kind / f"{name}.json").read_text())
    if (sample, kind) == (CONTINUED, "exports"):  # The release cannot read this link from the log.
        link = {"trajectory_id": value["subagent_trajectories"][0]["trajectory_id"]}
        value["steps"][3]["observation"]["results"][0]["subagent_trajectory_ref"] = [link]
    return value


def content(trajectory):
    """Without the version of the program that exported it, and its estimate of the duration."""
    del trajectory["agent"]["version"], trajectory["extra"]["timing"]
    for child in trajectory.get("subagent_trajectories", ()):
        content(child)
    return trajectory


def export(program, source):
    return content(json.loads(program("sessions", "export", source).stdout))


def blocks(messages):
    return [
        (message["role"], {k: v for k, v in block.items() if k != "cache_control"})
        for message in messages
        for block in message["content"]
    ]


def assert_resumes_whole(agent, sample, name, as_id=None):
    """The model gets the recorded history, and the export afterwards has one more turn."""
    agent.model.script(says("Done."))
    result = agent.run(*resuming(as_id or name), prompt="Continue.")

    assert result.error is None
    sent = agent.model.requests[-1].body["messages"]
    assert blocks(sent) == blocks(recorded(sample, "resumed", name))
    before = content(recorded(sample, "exports", name))
    after = export(agent.program, as_id or name)
    assert after["steps"][:-2] == before["steps"]
    assert [step["message"] for step in after["steps"][-2:]] == ["Continue.", "Done."]
    assert after.get("subagent_trajectories") == before.get("subagent_trajectories")
    tokens = [export["final_metrics"]["total_prompt_tokens"] for export in (before, after)]
    assert tokens[1] == tokens[0] + 10
    return result


@pytest.mark.parametrize(("sample", "name"), SESSIONS)
def test_a_session_is_shown_exported_forked_and_resumed(agent, program, sample, name):
    install(program, sample)
    expected = content(recorded(sample, "exports", name))
    first_message = recorded(sample, "resumed", name)[0]["content"][0]["text"]

    def title():
        listed = json.loads(program("sessions", "list", "--json").stdout)
        return next(entry["title"] for entry in listed if entry["id"] == name)

    assert title() == first_message
    assert export(program, name) == expected
    shown = program("sessions", "show", name).stdout
    assert first_message in shown
    program("sessions", "fork", name, "before")
    assert not assert_resumes_whole(agent, sample, name).warnings

    assert title() == first_message
    assert shown.partition("\n\n")[2] in program("sessions", "show", name).stdout
    program("sessions", "fork", name, "after")
    assert export(program, "after")["steps"] == export(program, name)["steps"]
    assert_resumes_whole(agent, sample, name, "before")


def test_a_release_s_journals_are_exported_as_it_did(program):
    first, second = SAMPLES.glob(f"{RELEASE}/home/journals/*")

    for path in (first, second):
        actual, expected = export(program, path), content(recorded(RELEASE, "exports", path.stem))
        for step in actual["steps"] + expected["steps"]:
            del step["timestamp"]  # The release gave the line's time, not the message's.
        assert actual == expected


@pytest.mark.parametrize("converted", [False, True])
def test_a_release_s_patches_are_applied_and_undone(agent, program, converted):
    install(program, RELEASE)
    applied = program.write("applied.txt", "tea\ncoffee\n")
    for name in ("kept", "applied") if converted else ():
        assert_resumes_whole(agent, RELEASE, name)

    assert "+coffee" in program("sessions", "diff", "kept").stdout
    assert program("sessions", "apply", "kept").returncode == 0
    assert program("sessions", "apply", "applied", "--undo").returncode == 0
    assert (program.project / "kept.txt").read_text() == "tea\ncoffee\n"
    assert not applied.exists()


@pytest.mark.parametrize("sample", [RELEASE, LOG])
def test_a_sub_agent_continues_with_both_of_its_earlier_tasks(agent, program, model, sample):
    install(program, sample)
    (explorer,) = (
        path.parent.name
        for path in agent.session("tools").glob("agents/*/metadata.json")
        if "explorer" in path.read_text()
    )

    again = calls("delegate", instruction="Colour?", session_id=explorer)
    agent.results(again, says("Blue."), flags=resuming("tools"))

    assert model.requests[1].user_texts == ["Describe a dot.", "Which shape?", "Colour?"]


def test_a_sub_agent_that_an_earlier_release_added_can_be_continued(agent, program, model):
    install(program, CONTINUED)
    folders = agent.session("tools").glob("agents/*")
    (added,) = (f.name for f in folders if "Count" in (f / "transcript.jsonl").read_text())

    again = calls("delegate", instruction="And on.", session_id=added)
    agent.results(again, says("Two."), flags=resuming("tools"))

    assert model.requests[1].user_texts == ["Count to one.", "And on."]


@pytest.mark.parametrize("sample", [RELEASE, LOG])
def test_a_client_gets_its_dropped_history_back(agent, program, model, sample):
    install(program, sample)
    model.script(says("Four."))

    with closing(Server(program, "--workspace", "w")) as server:
        history = ("First.", said("One."), "Dropped.", said("Two."), "Back.")
        server.chat(*history, headers={"X-Session-Id": "served"})

    steps = export(program, "http-served")["steps"]
    assert [s["message"] for s in steps] == [
        "First.",
        "",
        "One.",
        "Dropped.",
        "Two.",
        "Back.",
        "Four.",
    ]
    assert steps[4]["metrics"]["prompt_tokens"] == 10
    dropped = (agent.session("http-served") / "superseded.jsonl").read_text()
    assert [dropped.count(text) for text in ("Dropped.", "Edited.")] == [1, 1]


def run_traced(agent, *options):
    """Resume the session `tools` under strace, and return its exit status and the trace."""
    program, trace = agent.program, agent.program.folder / "trace"
    program("prepare")
    argv = agent.argv(resuming("tools"), "Continue.", "-y", None)
    finished = subprocess.run(
        [need("strace"), "-o", trace, *options, program.executable, *argv],
        env=program.env,
        cwd=program.project,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=120,
    )
    return finished.returncode, trace.read_text()


@pytest.mark.parametrize(
    ("sample", "call", "number"),
    [(RELEASE, "fsync", 1), (RELEASE, "fsync", 2), (CONTINUED, "fdatasync", 1)],
    ids=["before the rename", "after the rename", "while catching up"],
)
def test_a_kill_during_conversion_loses_nothing(agent, program, model, sample, call, number):
    install(program, sample)

    status, _ = run_traced(agent, "-e", f"inject={call}:signal=KILL:when={number}")

    assert (status, model.requests) == (-9, [])
    assert (agent.session("tools") / "log.ndjson").exists() == ((call, number) != ("fsync", 1))
    assert export(program, "tools") == content(recorded(sample, "exports", "tools"))
    assert_resumes_whole(agent, sample, "tools")


def test_each_message_is_synced_before_the_next_step(agent, program, model):
    model.script(calls("write_file", file_path="made", content="x"), says("Done."))

    status, trace = run_traced(agent, "-f", "-y", "-s", "200")

    steps = []
    for line in trace.splitlines():
        if re.search(r"write\(\d+<[^>]*log\.ndjson>.*MessageAdded", line):
            steps.append("message")
        elif re.search(r"sync\(\d+<[^>]*log\.ndjson>", line) and steps[-1:] == ["message"]:
            steps.append("sync")
        elif '"POST /' in line:
            steps.append("request")
        elif re.search(r"(rename|link)\w*\(.*made\"", line):
            steps.append("tool")
        elif re.search(r"write\(1<.*protocolVersion", line):
            steps.append("result")
    assert status == 0
    assert steps == [
        step
        for following in ("request", "tool", "request", "result")
        for step in ("message", "sync", following)
    ]


def edit_lines(path, edit):
    path.write_text("".join(edit(path.read_text().splitlines(keepends=True))))


@pytest.mark.parametrize("lines_left", [None, 0, 3])
def test_a_missing_or_lagging_transcript_is_restored(agent, program, lines_left):
    install(program, LOG)
    transcript = agent.session("tools") / "transcript.jsonl"
    whole = transcript.read_text()
    if lines_left is None:
        transcript.unlink()
    else:
        edit_lines(transcript, lambda lines: lines[:lines_left])

    assert export(program, "tools") == content(recorded(LOG, "exports", "tools"))
    assert not assert_resumes_whole(agent, LOG, "tools").warnings
    assert transcript.read_text().startswith(whole)


def test_damaged_lines_and_unknown_events_in_the_log_are_skipped(agent, program):
    install(program, LOG)
    noise = ['{"seq":1,"time":"","type":"Later"}\n', "[1]\n", "{\n", "\0\0\n", "\n"]
    noise.append('{"seq":2,"time":"","type":"MessageAdded","message":7}\n')
    log = agent.session("tools") / "log.ndjson"
    edit_lines(log, lambda lines: [*lines[:5], *noise, *lines[5:], '{"seq":99,"ti'])

    assert_resumes_whole(agent, LOG, "tools")


@pytest.mark.parametrize("lagging", [False, True])
def test_a_message_that_is_damaged_in_the_log_comes_from_the_transcript(agent, program, lagging):
    install(program, LOG)
    folder = agent.session("tools")
    edit_lines(
        folder / "log.ndjson",
        lambda lines: (line[:40] + "\n" if "There is no file" in line else line for line in lines),
    )
    if lagging:
        edit_lines(folder / "transcript.jsonl", lambda lines: lines[:-2])

    assert_resumes_whole(agent, LOG, "tools")


def test_a_newer_log_is_refused_and_left_as_it_is(agent, program, model):
    install(program, LOG)
    folder = agent.session("tools")
    edit_lines(folder / "log.ndjson", lambda lines: [lines[0].replace(":1", ":2"), *lines[1:]])
    before = [(folder / name).read_bytes() for name in ("log.ndjson", "transcript.jsonl")]

    assert "newer release" in agent.run(*resuming("tools")).error["message"]
    assert "newer release" in program("sessions", "export", "tools").stderr
    assert [(folder / name).read_bytes() for name in ("log.ndjson", "transcript.jsonl")] == before
    assert not model.requests


def test_a_stored_system_prompt_and_its_notes_are_sent_again(agent, program, model):
    log = (SAMPLES / "log-1-notes/log.ndjson").read_text()
    program.write(program.agent_home / "state/workspaces/w/sessions/s/log.ndjson", log)

    agent.results(flags=resuming("s"))

    texts = model.requests[0].user_texts
    assert texts[0].startswith("<project-at-start>")
    assert "Use spaces." in texts[2]
    assert texts[1::2] == ["Do it."] * 3
    assert f"Working directory: {program.project}" in texts[4]
    assert model.requests[0].system.endswith("Use tabs.")


def test_a_stored_repair_is_applied_without_another_refusal(agent, program, model):
    log = (SAMPLES / "log-1-repaired/log.ndjson").read_text()
    program.write(program.agent_home / "state/workspaces/w/sessions/s/log.ndjson", log)

    agent.results(flags=resuming("s"))

    (request,) = model.requests
    assert '"type":"HistoryRepaired"' in log
    assert ("iVBOR" in log, b"iVBOR" in request.raw) == (True, False)
    assert [len(call["id"]) for call in request.blocks("tool_use")] == [9]
