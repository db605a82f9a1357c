"""A turn on a machine where something is wrong."""

import json
import os
import resource
import subprocess
import sys

import pytest

from tests.support.model import calls, says
from tests.support.program import ROOT, need

RESUME = ("--session-id", "s", "--resume")


def in_own_mounts(program, script):
    """Run a shell script, in which `$0` is the program, where it can mount small disks."""
    argv = [need("unshare"), "--map-root-user", "--mount"]
    if subprocess.run([*argv, "true"], capture_output=True).returncode:
        pytest.skip("user namespaces are turned off")
    argv += ["sh", "-c", script, program.executable]
    options = {"env": program.env, "cwd": program.project, "stdin": subprocess.DEVNULL}
    result = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
    assert "Traceback" not in result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()], result.stderr


def test_a_disk_that_fills_up_fails_the_turn_and_spares_the_session(program, model):
    fill = calls("bash", command="cat /dev/zero >~/filler; seq 5000", full_output=True)
    model.script(says("One."), fill, says("Four."))
    turn = '"$0" run -y --output json --resume --session-id'

    envelopes, _ = in_own_mounts(
        program,
        f"mount -t tmpfs -o size=300k none ~; {turn} s one; {turn} s two; {turn} other three; "
        f"rm ~/filler; {turn} s four",
    )

    assert [envelope["reply"] for envelope in envelopes] == ["One.", "", "", "Four."]
    for failed in envelopes[1:3]:
        assert failed["error"]["code"] == "runtime"
        assert "disk space" in failed["error"]["remediation"]
    assert model.requests[-1].user_texts == ["one", "two", "four"]


def test_a_write_past_a_quota_leaves_the_file_as_it_was(agent, program):
    def quota():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    file = program.write("file", "a\n" * 20_000)
    grow = calls("edit_file", file_path="file", old_string="a", new_string="bb", replace_all=True)

    (result,) = agent.results(grow, preexec_fn=quota)

    assert "too large" in result
    assert (os.listdir(program.project), file.read_text()) == (["file"], "a\n" * 20_000)


def test_a_read_only_home_allows_only_a_turn_that_needs_no_storing(program, model):
    model.script(calls("delegate", instruction="x"), says("Child."), says("Hi."))
    turn = '"$0" run -y --output json'

    (unnamed, named), stderr = in_own_mounts(
        program, f"mount -t tmpfs -o ro none ~; {turn} hi; {turn} --session-id s hi"
    )

    assert unnamed["reply"] == "Hi."
    assert "cannot be stored" in stderr
    assert "AMPLIFIER_AGENT_HOME" in named["error"]["remediation"]


@pytest.mark.parametrize("stream", ["stdout", "stderr"])
@pytest.mark.parametrize("kind", ["closed", "broken", "full"])
def test_a_lost_stream_loses_no_message(agent, model, stream, kind):
    model.script(calls("bash", command="echo hi"), says("Hi."))
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full" if os.path.exists("/dev/full") else os.devnull, "w") as full:
        options = {
            "closed": {"preexec_fn": lambda: os.close(1 if stream == "stdout" else 2)},
            "broken": {stream: writer},
            "full": {stream: full if full.name == "/dev/full" else writer},
        }
        turn = agent.start(*RESUME, **options[kind])
    os.close(writer)

    stdout, stderr = turn.communicate(timeout=60)

    assert "Traceback" not in (stderr or "")
    assert len(agent.transcript("s")) == 4
    if stream == "stderr":
        assert (turn.returncode, json.loads(stdout)["reply"]) == (0, "Hi.")
    elif kind != "closed":
        assert turn.returncode != 0


def test_a_working_directory_that_is_gone_is_named(agent, program, model):
    gone = program.folder / "gone"
    gone.mkdir()

    turn = agent.start(cwd=gone, preexec_fn=gone.rmdir)

    error = json.loads(turn.communicate(timeout=60)[0])["error"]
    assert (turn.returncode, error["code"]) == (1, "runtime")
    assert "working directory" in error["message"]
    assert not model.requests


def test_a_working_directory_deleted_in_the_turn_is_a_tools_error(agent):
    _, result = agent.results(calls("bash", command='rmdir "$PWD"'), calls("bash", command="true"))

    assert "No such file or directory" in result


def test_a_clock_that_jumps_changes_no_duration_or_timeout(program, model):
    script = """
import itertools, time
jumps = itertools.cycle([4e9, 1e6, 2e9])
time.time, time.time_ns = lambda: next(jumps), lambda: int(next(jumps) * 1e9)
from amplifier_agent.cli import main
main()
"""
    model.always(lambda r: says("Hi.") if r.results else calls("bash", command="sleep .2; echo ok"))
    argv = [sys.executable, "-c", script, "run", "-y", "--output", "json", *RESUME]
    env = program.env | {"PYTHONPATH": str(ROOT)}

    for prompt in ("one", "two"):
        output = subprocess.check_output([*argv, prompt], env=env, cwd=program.project)
        assert 0 <= json.loads(output)["metadata"]["durationMs"] < 10**8
    assert model.requests[-1].results == ["ok"]
    assert model.requests[-1].user_texts == ["one", "two"]


def test_a_closed_stdin_does_not_become_the_programs_own_file(agent):
    result = agent.run("--prompt-file", "/dev/stdin", prompt=None, preexec_fn=lambda: os.close(0))

    assert result.error["code"] != "argv_prompt_file_unreadable"
    assert agent.model.requests[0].user_texts == ["(empty message)"]
