"""Several attempts at one task: at most one patch lands, and limits and totals cover them all."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
from decimal import Decimal

import pytest

import amplifier_agent
from amplifier_agent.app import SessionSpec
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.config import HostConfig
from tests.checks.desk import shell, snapshot
from tests.code.harbor import accepted
from tests.support.model import calls, fails, says
from tests.support.program import wait_for
from tests.support.terminal import OnTerminal

MODELS = FIRST, SECOND, THIRD = "claude-haiku-4-5", "claude-sonnet-5-5", "claude-opus-5-5"
TWO = f"--model {FIRST} --attempt-model {SECOND}"
THREE = f"{TWO} --attempt-model {THIRD}"
PARALLEL = f"{THREE} --parallel-attempts"


def play(desk, **scripts):
    """The steps of each attempt, told apart by its model. After them it says that it is done."""
    steps = dict(zip(MODELS, (scripts.get(name, []) for name in ("a", "b", "c")), strict=True))

    def answer(request):
        model = request.body["model"]
        step = steps[model].pop(0) if steps[model] else says(f"{model}\nis done.")
        return step(request) if callable(step) else step

    desk.model.always(answer)


def arguments(desk, flags, check):
    fixed = "--sandbox", "--check-rounds=0", "--no-baseline", f"--result={desk.home}/result.json"
    return "code", "-p", "Do it.", *fixed, "--check", check, *flags.split()


def record_of(desk):
    record = json.loads((desk.home / "result.json").read_text())
    return record | {"statuses": [attempt["status"] for attempt in record.get("attempts", ())]}


def task(desk, flags, check="test -e good"):
    ended = desk(*arguments(desk, flags, check))
    ended.record = record_of(desk)
    return ended


def test_a_failed_attempt_is_kept_and_the_next_starts_afresh_on_the_next_model(desk):
    play(desk, a=[shell("touch bad /tmp/left")], b=[shell("ls bad /tmp/left; touch good")])
    trajectory = desk.home / "trajectory.json"

    ended = task(desk, f"{THREE} --trajectory {trajectory}")

    record, requests = ended.record, desk.model.requests
    first, second = record["attempts"]
    assert (ended.returncode, desk.sh("ls")) == (0, "good\n")
    assert [request.body["model"] for request in requests] == [FIRST, FIRST, SECOND, SECOND]
    assert len(requests[2].body["messages"]) == 1
    assert requests[3].results[0].count("No such file") == 2
    assert (record["statuses"], record["attempt"]) == (["checks_failed", "applied"], 2)
    assert (record["sessionId"], second["model"]) == (second["sessionId"], SECOND)
    assert record["usage"]["inputTokens"] == 40
    total = Decimal(first["usage"]["cost"]) + Decimal(second["usage"]["cost"])
    assert Decimal(record["usage"]["cost"]) == total
    assert "b/bad" in desk("sessions", "diff", first["sessionId"]).stdout
    atif = accepted(trajectory)
    (failed,) = atif["subagent_trajectories"]
    assert (atif["session_id"], failed["session_id"]) == (second["sessionId"], first["sessionId"])
    assert atif["final_metrics"]["total_cost_usd"] == float(total)
    assert [t["extra"]["terminal"]["status"] for t in (atif, failed)] == ["completed", "failed"]


def test_if_all_fail_the_project_is_unchanged_and_the_last_model_repeats(plain):
    play(plain, a=[shell("touch a")], b=[shell("touch b")])

    ended = task(plain, f"{TWO} --attempts 3 --json")

    assert (ended.returncode, snapshot(plain.project)) == (3, {})
    assert [attempt["model"] for attempt in ended.record["attempts"]] == [FIRST, SECOND, SECOND]
    lines = [json.loads(line) for line in ended.stdout.splitlines()]
    ends = [(e["method"], e["params"]["attempt"]) for e in lines if "attemptStatus" in e["params"]]
    assert ends == [("progress", 1), ("progress", 2), ("progress", 3)]
    final = [e["method"] for e in lines if e["method"] in ("error", "result/final", "turn/ended")]
    assert final == ["error", "turn/ended"]


@pytest.mark.parametrize(("flag", "status"), [("", "applied"), ("--no-apply", "kept")])
def test_of_attempts_that_pass_at_the_same_instant_exactly_one_is_accepted(plain, flag, status):
    play(plain, **{name: [says("One\nTwo") + shell(f"touch {name}")] for name in "abc"})
    with socket.create_server(("127.0.0.1", 0)) as barrier:
        check = f"read </dev/tcp/127.0.0.1/{barrier.getsockname()[1]} || true"
        child = plain.start(*arguments(plain, f"{PARALLEL} --network {flag}", check))
        barrier.settimeout(120)
        waiting = [barrier.accept()[0] for _ in MODELS]
    for connection in waiting:
        connection.close()
    out, _ = child.communicate(timeout=120)

    record = record_of(plain)
    winner = "abc"[record["attempt"] - 1]
    assert (child.returncode, list(snapshot(plain.project))) == (0, [] if flag else [winner])
    assert sorted(record["statuses"]) == sorted([status, "cancelled", "cancelled"])
    assert [attempt["files"][0]["path"] for attempt in record["attempts"]] == list("abc")
    assert all(re.match(r"\[[123]\] ", line) for line in out.splitlines())
    assert all(f"[{n}] One\n[{n}] Two\n" in out for n in (1, 2, 3))
    assert record["sessionId"] in plain("code", "--continue", "-p", "More.").stderr


def test_the_rest_are_cancelled_when_one_passes_but_not_when_one_fails(plain):
    is_hanging = threading.Event()

    def hang(request):
        is_hanging.set()
        return plain.model.hang(request)

    def pass_last(request):
        is_hanging.wait(60)
        wait_for(lambda: "provider_auth_failed" in journals(plain))
        return shell("touch good")

    play(plain, a=[shell("touch slow"), hang], b=[fails(401)], c=[pass_last])

    ended = task(plain, PARALLEL)

    assert (ended.returncode, ended.record["statuses"]) == (0, ["cancelled", "failed", "applied"])
    assert (ended.record["error"], plain.sh("ls")) == (None, "good\n")
    assert "b/slow" in plain("sessions", "diff", ended.record["attempts"][0]["sessionId"]).stdout


def journals(desk):
    return "".join(path.read_text() for path in desk.program.agent_home.glob("journals/*"))


def test_an_attempt_that_fails_once_merged_leaves_the_way_free(plain):
    def pass_later(request):
        wait_for(lambda: "checks_failed" in journals(plain))
        return shell("touch good")

    play(plain, a=[shell("touch early")], b=[pass_later])
    with socket.create_server(("127.0.0.1", 0)) as pause:
        wait = f"read </dev/tcp/127.0.0.1/{pause.getsockname()[1]}"
        check = f"{wait}; test -e good -o ! -e edited"
        child = plain.start(*arguments(plain, f"{TWO} --parallel-attempts --network", check))
        pause.settimeout(120)
        checking = pause.accept()[0]
    with checking:
        plain.write("edited", "")
    child.communicate(timeout=120)

    assert record_of(plain)["statuses"] == ["checks_failed", "applied"]
    assert (child.returncode, plain.sh("ls")) == (0, "edited\ngood\n")


@pytest.mark.parametrize(("flags", "attempts"), [(THREE, 2), (PARALLEL, 3)])
def test_a_providers_failure_is_not_reported_as_failed_checks(plain, flags, attempts):
    play(plain, b=[fails(401)])

    ended = task(plain, flags)

    assert (ended.returncode, ended.record["error"]["code"]) == (1, "provider_auth_failed")
    assert len(ended.record["attempts"]) == attempts


@pytest.mark.parametrize(
    "flags",  # A reply of the first model costs $0.000035.
    [f"{THREE} --max-turns 2", f"{THREE} --max-cost 0.00005", f"{PARALLEL} --max-turns 2"],
)
def test_the_limits_cover_all_attempts(plain, flags):
    play(plain)

    ended = task(plain, flags)

    assert (ended.returncode, ended.record["status"]) == (3, "limit_reached")
    assert len(plain.model.requests) == 2
    assert ended.record["error"]["message"].count("was reached") <= 1
    assert "without those for attempts" in ended.record["error"]["remediation"]
    assert ended.record["usage"]["outputTokens"] == 10


def test_one_attempts_cost_stops_the_others_in_parallel(plain):
    is_waiting = threading.Event()

    def spend(request):
        is_waiting.wait(60)
        return says("Done.", usage={"input_tokens": 2_000_000})

    def wait_until_spent(request):
        is_waiting.set()
        wait_for(lambda: "2000000" in journals(plain))
        return shell("touch good")

    play(plain, a=[spend], b=[wait_until_spent])

    ended = task(plain, f"{TWO} --parallel-attempts --max-cost 1")

    assert (ended.record["status"], snapshot(plain.project)) == ("limit_reached", {})


def test_the_time_of_one_attempts_checks_counts_against_the_next(plain):
    play(plain)

    ended = task(plain, f"{THREE} --max-time 2", check="sleep 2; false")

    assert (ended.record["status"], len(ended.record["attempts"])) == ("limit_reached", 1)


def processes_with(word):
    listing = subprocess.check_output(["ps", "-eo", "args="], text=True, errors="replace")
    return [line for line in listing.splitlines() if line.startswith(word)]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_signal_ends_every_attempts_commands(plain, number):
    name = f"sleeper-{os.urandom(4).hex()}"
    play(plain, **{key: [shell(f"touch {key}; exec -a {name} sleep 600")] for key in "abc"})
    child = plain.start(*arguments(plain, PARALLEL, "true"))
    wait_for(lambda: len(processes_with(name)) == 3)

    child.send_signal(number)
    child.communicate(timeout=120)

    wait_for(lambda: not processes_with(name))
    assert snapshot(plain.project) == {}
    if number == signal.SIGINT:
        record = record_of(plain)
        assert (child.returncode, record["status"]) == (130, "interrupted")
        assert [len(attempt["files"]) for attempt in record["attempts"]] == [1, 1, 1]
        assert not list(plain.program.agent_home.glob("state/twins/*"))
    else:
        assert not (plain.home / "result.json").exists()
        wait_for(lambda: plain("twin", "list").stdout.lower().count('"stopped"') == 3)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--attempts 2 --check true", "needs --sandbox"),
        ("--attempts 2 --sandbox", "needs --check"),
        ("--attempts 0", "from 1 to 20"),
        ("--attempts 21", "from 1 to 20"),
        ("--parallel-attempts", "2 or more"),
        ("--attempt-model=", "a model's name"),
        ("--attempts 2 --attempt-model a --attempt-model b", "at least 3"),
        ("--attempts 2 --parallel-attempts --sandbox --gate", "--gate"),
        (
            "--attempts 2 --parallel-attempts --sandbox --check true --isolation landlock",
            "in place",
        ),
        ("--attempt-model unpriced --max-cost 1 --sandbox --check true", "price of"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_spent(plain, flags, words):
    ended = plain.code(flags=flags)

    assert ended.returncode in (1, 2)
    assert (words in ended.stderr, plain.model.requests) == (True, [])


def test_a_conversation_a_stored_session_and_a_running_twin_are_refused(plain):
    flags = "--sandbox", "--check=true", "--attempts=2"
    plain.code(flags="")
    twin = json.loads(plain("twin", "launch", "host").stdout)["id"]
    try:
        assert "needs a new twin" in plain.code(flags=[*flags[1:], "--twin", twin]).stderr
    finally:
        plain("twin", "destroy", twin)

    assert "new session" in plain.code(flags=[*flags, "--continue"]).stderr
    with OnTerminal(plain.program, "code", *flags) as terminal:
        terminal.read_until("do not work in a conversation")
    assert len(plain.model.requests) == 1


def test_run_takes_variables(plain):
    play(plain, a=[shell("touch good")])
    names = {"SANDBOX": 1, "CHECK": "ls good", "CHECK_ROUNDS": 0, "ATTEMPT_MODEL": f"{FIRST}\r\n"}

    ended = plain(
        "run",
        "-y",
        "--output=json",
        "Go.",
        env={f"AMPLIFIER_AGENT_{k}": v for k, v in names.items()},
    )

    envelope = json.loads(ended.stdout)
    assert (envelope["error"], envelope["metadata"]["tokensOut"]) == (None, 15)
    assert "(attempt 1) The attempt failed." in ended.stderr


def test_python_takes_keywords_and_the_spec_carries_them(plain):
    play(plain, a=[calls("write_file", file_path="good", content="")])
    options = {"cwd": plain.project, "env": plain.program.env, "approve": True, "sandbox": True}

    result = amplifier_agent.run(
        "Go.", checks=["ls good"], check_rounds=0, attempt_models=[FIRST], **options
    )

    assert [attempt.status for attempt in result.attempts] == ["checks_failed", "applied"]
    assert (result.changed_files, result.usage.output) == (("good",), 15)
    checks = CheckOptions(attempts=3, attempt_models=(FIRST,), parallel_attempts=True)
    spec = SessionSpec("/", HostConfig(), "yes", checks=checks)
    assert SessionSpec.from_json(json.loads(json.dumps(spec.to_json()))).checks == checks
