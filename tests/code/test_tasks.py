"""The headless mode: its input, its output and its exit statuses."""

import json
import os
import signal
import stat

import pytest

from tests.support.caps import capped
from tests.support.model import KEY, calls, fails, says
from tests.support.program import wait_for

PNG = b"\x89PNG\r\n\x1a\n" + bytes(20)


def test_stdout_has_the_work_and_stderr_the_rest(program, model):
    model.script(says("Looking.") + calls("bash", command="echo one; echo two"), says("Two lines."))

    result = program("code", "-p", "  Count.\n")

    assert result.returncode == 0
    assert result.stdout == "Looking.\n● bash echo one; echo two\n  └ one\n    two\nTwo lines.\n"
    assert "anthropic/claude-sonnet-5-5" in result.stderr
    assert "20 tokens in, 10 out, $" in result.stderr
    assert model.requests[0].user_texts == ["Count."]
    assert "never ask" in model.requests[0].system


def test_the_three_ways_to_give_a_task(program, model):
    model.always(says("Done."))
    program.write(program.home / "task.md", b"\xef\xbb\xbf\r\nFrom\ra\r\nfile \xc3\xa9\r\n")

    program("code", input="From a pipe\n")
    program("code", "--prompt-file", "~/task.md", input="ignored")
    program("code", "--prompt", "From a flag", input="ignored")

    tasks = [request.user_texts for request in model.requests]
    assert tasks == [["From a pipe"], ["From\na\nfile é"], ["From a flag"]]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ((), "empty"),
        (("-p", " \n"), "empty"),
        (("-p", "x", "--prompt-file", "latin"), "not allowed with"),
        (("--prompt-file", "missing"), "No such file"),
        (("--prompt-file", "."), "directory"),
        (("--prompt-file", "latin"), "not UTF-8"),
        (("--prompt-file", "wide"), "UTF-16"),
        (("--prompt-file", "/dev/zero"), "limit of 32 MiB"),
        (("-p", "x", "--max-turns", "0"), "at least 1"),
        (("-p", "x", "--max-turns", "1.5"), "at least 1"),
        (("-p", "x", "--max-tokens", "-1"), "at least 1"),
        (("-p", "x", "--max-cost", "nan"), "above zero"),
        (("-p", "x", "-y", "-n"), "not allowed with"),
        (("-p", "x", "--provider", "acme"), "invalid choice"),
        (("-p", "x", "--effort", "hihg"), "invalid choice"),
        (("-p", "x", "--mode", "acme"), "no mode"),
        (("-p", "x", "--image", "latin"), "not a PNG"),
        (("-p", "x", "--continue"), "no session"),
        (("-p", "x", "--resume", "nope"), "No session"),
    ],
)
def test_a_usage_error_exits_2_before_anything_happens(program, model, flags, words):
    program.write("latin", b"caf\xe9")
    program.write("wide", "task".encode("utf-16"))

    result = program("code", *flags, preexec_fn=capped())

    assert (result.returncode, result.stdout) == (2, "")
    assert words in result.stderr
    assert not model.requests
    assert not (program.agent_home / "journals").exists()


def test_a_task_one_byte_over_the_limit_is_refused(program, model):
    result = program("code", input="x" * ((32 << 20) + 1), preexec_fn=capped())

    assert result.returncode == 2
    assert "limit of 32 MiB" in result.stderr


@pytest.mark.parametrize(
    ("flag", "content", "words"),
    [
        ("--image", PNG.ljust(3_750_001), "over 3,750,000 bytes"),
        ("--output-schema", "{}".ljust((4 << 20) + 1), "limit of 4 MiB"),
        ("--output-schema", '{"not":' * 100 + "{}" + "}" * 100, "limit of 100"),
    ],
    ids=["picture", "large schema", "deep schema"],
)
def test_a_file_just_over_its_limit_is_refused(program, model, flag, content, words):
    result = program("code", "-p", "Go.", flag, program.write("f", content), preexec_fn=capped())

    assert result.returncode == 2
    assert words in result.stderr


def test_a_long_echo_is_cut_in_the_middle(program, model):
    model.script(calls("bash", command="printf a%03999dz 0"), says("Done."))

    result = program("code", "-p", "Go.")

    assert "[... 1 characters left out ...]" in result.stdout
    assert len(model.requests[1].results[0]) == 4001


def test_the_last_allowed_reply_runs_no_tool(program, model):
    model.script(calls("bash", command="touch one"), calls("bash", command="touch two"))

    result = program("code", "-p", "Go.", "--max-turns", "2")

    assert result.returncode == 0
    assert os.listdir(program.project) == ["one"]
    assert "limit of 2 model replies" in result.stderr
    assert "limit" not in result.stdout


def test_a_task_gets_50_replies_unless_told_otherwise(program, model):
    model.always(calls("todo", action="list"))

    assert program("code", "-p", "Go.").returncode == 0
    assert len(model.requests) == 50
    program("code", "-p", "Go.", env={"AMPLIFIER_AGENT_MAX_TURNS": 3})
    assert len(model.requests) == 53


def test_the_cost_limit_stops_a_task(program, model):
    model.always(says("", usage={"input_tokens": 100_000}) + calls("bash", command="touch made"))

    result = program("code", "-p", "Go.", "--max-cost", "$0.01")

    assert (result.returncode, len(model.requests)) == (0, 1)
    assert "cost limit of $0.01" in result.stderr
    assert not (program.project / "made").exists()


def test_an_api_failure_exits_1(program, model):
    model.script(fails(401, "bad key", "authentication_error"))

    result = program("code", "-p", "Go.")

    assert (result.returncode, result.stdout) == (1, "")
    assert "bad key" in result.stderr


@pytest.mark.parametrize(
    ("flags", "approval", "made"),
    [((), None, True), (("-n",), None, False), ((), "no", False), ((), "prompt", False)],
)
def test_calls_are_approved_unless_the_user_says_otherwise(program, model, flags, approval, made):
    config = program.write("../config.json", json.dumps({"approval": {"mode": approval}}))
    model.script(calls("write_file", file_path="a", content="x"), says("Done."))

    assert program("code", "-p", "Go.", "--config", config, *flags).returncode == 0
    assert (program.project / "a").exists() == made


def test_escape_sequences_are_spelled_out(program, model):
    model.script(calls("bash", command=r"printf '\033]0;x\007'"), says("a\x1b[2Jb\r\nc"))

    result = program("code", "-p", "Go.")

    assert "\x1b" not in result.stdout
    assert result.stdout.endswith("a\\x1b[2Jb\nc\n")


def test_a_reader_that_leaves_does_not_stop_the_work(program, model):
    model.script(says("First.") + calls("bash", command="touch made"), says("Done."))
    reading, writing = os.pipe()
    os.close(reading)

    program("code", "-p", "Go.", "--trajectory", "t.json", stdout=writing)
    os.close(writing)

    assert sorted(os.listdir(program.project)) == ["made", "t.json"]


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="this system has no /dev/full")
def test_output_that_was_lost_is_no_success(program, model):
    model.script(says("word " * 50_000))

    with open("/dev/full", "w") as full:
        result = program("code", "-p", "Go.", stdout=full)

    assert result.returncode == 1
    assert "No space left" in result.stderr


def test_the_flags_reach_the_provider(program, model):
    program.write("dot.png", PNG)
    model.script(says("A dot."))
    flags = ("--provider", "Anthropic", "--model", "claude-opus-5-5", "--effort", "low")

    program("code", "-p", "Look.", *flags, "--image", "dot.png", "--mode", "plan")

    (request,) = model.requests
    assert request.body["model"] == "claude-opus-5-5"
    assert request.body["output_config"] == {"effort": "low"}
    assert len(request.blocks("image")) == 1
    assert "write_file" not in request.tools


def test_continue_and_resume(program, model):
    model.always(says("Done."))
    first = program("code", "-p", "One.").stderr.split("Session: ")[1].split()[0]
    program("code", "-p", "Two.")

    program("code", "-p", "Three.", "--continue")
    program("code", "-p", "Four.", "--resume", first[:8], cwd=program.home)

    assert model.requests[2].user_texts == ["Two.", "Three."]
    earlier, note, latest = model.requests[3].user_texts
    assert (earlier, latest) == ("One.", "Four.")
    assert f"Working directory: {program.home}\n" in note


def test_a_task_may_be_a_skill(program, model):
    program.write(".amplifier/skills/greet/SKILL.md", "---\nname: greet\n---\nGreet $ARGUMENTS.")
    model.always(says("Done."))

    program("code", "-p", "/greet the room")
    program("code", "-p", "/etc/hosts is odd")

    assert [r.user_texts for r in model.requests] == [["Greet the room."], ["/etc/hosts is odd"]]


def events_of(stdout):
    return [(event["method"], event["params"]) for event in map(json.loads, stdout.splitlines())]


def test_json_puts_only_events_on_stdout(program, model):
    model.script(calls("bash", command="echo hi"), says("Done."))

    events = events_of(program("code", "-p", "Go.", "--json").stdout)

    assert events[0][0] == "turn/started"
    assert dict(events)["tool/completed"]["result"] == "hi"
    assert dict(events)["result/final"]["text"] == "Done."
    assert events[-1] == ("turn/ended", {"status": "completed"})


def test_json_tells_of_a_refusal_and_of_an_interruption(program, model):
    ((kind, refusal),) = events_of(program("code", "--json").stdout)
    model.script(model.hang)
    child = program.start("code", "-p", "Go.", "--json")
    wait_for(lambda: model.requests)
    child.send_signal(signal.SIGINT)

    assert (kind, refusal["code"]) == ("error", "argv_prompt_empty")
    assert events_of(child.communicate()[0])[-1] == ("turn/ended", {"status": "interrupted"})
    assert child.returncode == 130


@pytest.mark.parametrize(
    ("name", "home"), [(None, ".amplifier-agent"), ("nanoPyCodeAgent", ".nanoPyCodeAgent")]
)
def test_each_run_has_a_private_journal_without_the_key(program, model, name, home):
    folder = program.home / home / "journals"
    folder.mkdir(0o755, parents=True)
    program.write(".env", f"KEY={KEY}\n")
    change = calls("edit_file", file_path=".env", old_string="KEY=", new_string="K=")
    model.script(calls("read_file", file_path=".env"), change, says("Done."))

    program(*["code"] * (not name), "-p", "Go.", called_as=name)

    (journal,) = program.home.glob("*/journals/*")
    assert journal.parent == folder
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, journal)] == [0o700, 0o600]
    header, *_, last = map(json.loads, journal.read_bytes().splitlines())
    assert (header["format"], last["type"]) == (1, "TurnEnded")
    assert KEY not in journal.read_text()


def test_a_home_that_cannot_be_written_costs_only_the_records(program, model):
    model.script(says("Done."))
    home = program.write("../plain-file", "")

    result = program("code", "-p", "Go.", "--trajectory", "t.json", env={"HOME": home})

    assert (result.returncode, result.stdout) == (0, "Done.\n")
    assert "journal cannot be written" in result.stderr
    assert len(json.loads((program.project / "t.json").read_text())["steps"]) == 2


def test_results_of_calls_that_overlap_say_whose_they_are(program, model):
    def meet(request):
        mine, other = request.user_texts[-1]
        return calls("bash", command=f"touch {mine}; until [ -e {other} ]; do sleep 0.01; done")

    model.script(calls("delegate", instruction="ab") + calls("delegate", instruction="ba"))
    model.script(meet, meet)
    model.always(says("Done."))

    echo = program("code", "-p", "Go.").stdout

    assert [f"└ (self) bash touch {name}; " in echo for name in "ab"] == [True, True]


def test_piped_input_joins_the_task_only_on_request(program, model):
    model.always(says("Done."))
    patch = program.write("patch", "  +line\r\n")

    added = program("code", "-p", "Review.", "--stdin", input="  +line\r\n")
    with open(patch) as file:
        unread = program("code", "-p", "Review.", stdin=file)
        assert file.read() == "  +line\n"
    nothing = program("code", "-p", "Review.")

    tasks = [request.user_texts[0] for request in model.requests]
    assert tasks == ["Review.\n\n[Input from stdin:]\n  +line", "Review.", "Review."]
    assert ["Add --stdin" in run.stderr for run in (added, unread, nothing)] == [False, True, False]


def test_continue_ignores_a_folder_with_a_similar_name(program, model):
    model.always(says("Done."))
    ours, other = (program.write(f"{name}/file", "").parent for name in ("shop/api", "shop-api"))

    program("code", "-p", "Other.", cwd=other)
    assert program("code", "-p", "No.", "--continue", cwd=ours).returncode == 2
    program("code", "-p", "Ours.", cwd=ours)
    program("code", "-p", "Other again.", cwd=other)
    program("code", "-p", "More.", "--continue", cwd=ours)

    assert model.requests[-1].user_texts == ["Ours.", "More."]
