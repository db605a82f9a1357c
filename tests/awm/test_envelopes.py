"""`run`, `validate`, the flags' other forms, and export."""

import json
import re

import pytest

from tests.awm.workspace import check, task


def request(command="history", payload=None, **changes):
    head = {"version": "awm.v1", "command": command, "request_id": "req-test-1"}
    return json.dumps(head | {"payload": payload or {}} | changes)


def test_the_whole_loop_by_envelopes(awm):
    def send(command, **payload):
        ran = awm.raw("run", input=request(command, payload), env={"CLAUDECODE": "1"})
        reply = json.loads(ran.stdout)
        assert (ran.returncode, reply["command"], reply["request_id"]) == (0, command, "req-test-1")
        assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:.]+Z", reply["timestamp"])
        return reply["result"]

    opened = send("context", task_text="Edit", phase="execute", initial_scope_paths=["src"])
    key = f"plan:{opened['receipt']['_meta']['receipt_id']}"
    awm.write("src/app.py", "two\n")
    send("work", plan_key=key, tasks=[task("edit", "complete")])
    assert send("verify", plan_key=key)["passed"]
    assert send("review", plan_key=key)["plan_status"] == "complete"
    assert send("done", plan_key=key, outcome="Edited", scope_mode="strict")["accepted"]

    exported = send("export", format="json", fetch={"keys": ["run:1"]})
    assert json.loads(exported["content"]) == exported["document"]
    run = exported["document"]["run"]
    assert (run["request_id"], run["actor"]) == ("req-test-1", {})


@pytest.mark.parametrize(
    ("text", "code", "named"),
    [
        ("{", "INVALID_JSON", "line 1"),
        ("[" * 101 + "]" * 101, "INVALID_JSON", "nested"),
        (" " * (4 << 20) + "{}", "INVALID_JSON", "4 MiB"),
        (request(extra=1), "INVALID_JSON", "only"),
        (request("nope", version="awm.v2"), "INVALID_VERSION", "awm.v1"),
        (request([], request_id="x"), "INVALID_COMMAND", "context"),
        (request(payload={"x": 1}, request_id="short"), "INVALID_REQUEST_ID", "8,128"),
        (request(payload={"limit": 101}), "INVALID_PAYLOAD", "payload.limit"),
        (request("fetch", {"keys": []}), "INVALID_PAYLOAD", "empty"),
        (request("fetch", {"keys": ["k"] * 257}), "INVALID_PAYLOAD", "256"),
        (request("work", {"task_text": "x" * 4001}), "INVALID_PAYLOAD", "4000"),
        (request("work", {"tasks": [task("a", typo=1)]}), "INVALID_PAYLOAD", "tasks[0].typo"),
        (
            request("work", {"receipt_id": "a" * 8, "plan_key": "plan:bbbbbbbb"}),
            "INVALID_PAYLOAD",
            "both",
        ),
        (request("done", {"outcome": "x" * 1601}), "INVALID_PAYLOAD", "1600"),
        (request("verify", {"files_changed": ["f"] * 100_001}), "INVALID_PAYLOAD", "100000"),
        (request("export", {"format": "json"}), "INVALID_PAYLOAD", "exactly one"),
    ],
    ids=lambda value: value.strip()[-20:],
)
def test_invalid_requests(folder, text, code, named):
    ran, validated = (folder.raw(command, input=text) for command in ("run", "validate"))

    reply = json.loads(ran.stdout)
    assert (ran.returncode, validated.returncode) == (1, 1)
    assert (reply["ok"], reply["command"], reply["request_id"]) == (False, "", "")
    assert reply["error"].pop("source") == "validation"
    assert reply["error"]["code"] == code and named in reply["error"]["message"]
    assert json.loads(validated.stdout) == {"ok": False, "error": reply["error"]}


def test_input_that_cannot_be_read(folder):
    with open(folder.program.home / "write-only", "w") as stream:
        assert folder.error("run", stdin=stream)["code"] == "READ_FAILED"


def test_validate_does_nothing(folder):
    path = folder.write(folder.program.home / "in.json", "\ufeff" + request("init"))

    assert json.loads(folder.raw("validate", "--in", path).stdout) == {"ok": True}
    assert not list(folder.root.iterdir())


@pytest.mark.parametrize(
    "words",
    [
        "",
        "nope",
        "context",
        "context --task-text=a --task-file=-",
        "context --task-file=absent",
        "done --outcome=x",
        "work --task-text=a --tasks-json={}",
        "work --task-text=a --plan-json={",
        "work --plan-file=- --tasks-file=-",
        "fetch --key=a --expect=a",
        "history --out-file=a",
        "history --format=json --force",
        "history --unbounded=perhaps",
        "health --dry-run --apply",
        "run --in=absent",
    ],
)
def test_usage_errors_have_no_envelope(folder, words):
    ran = folder.raw(*words.split())

    assert (ran.returncode, ran.stdout) == (2, "") and ran.stderr.startswith("Error: ")


def test_text_and_lists_from_files_and_stdin(awm):
    meta = awm("context", "--task-file", "-", input="\ufeff-a\r\nb\r\n")["receipt"]["_meta"]
    awm.receipt = meta["receipt_id"]
    tasks = awm.write(awm.program.home / "tasks.json", json.dumps([task("a")]))
    awm.work("--tasks-file", tasks, "--plan-title", "--odd")

    assert meta["task_text"] == "-a\nb"
    assert (awm.plan()["title"], awm.plan()["tasks"]) == ("--odd", [task("a")])
    assert awm.verify("--dry-run=false")["passed"]


def test_flags_may_have_one_dash(awm):
    opened = awm("context", "-task-text", "-phase", "-phase=plan", "-scope-path", "src")["receipt"]

    assert (opened["_meta"]["task_text"], opened["_meta"]["phase"]) == ("-phase", "plan")
    assert opened["initial_scope_paths"] == ["src"]
    assert awm("history", "-entity", "receipt", "-unbounded")["limit"] == 0
    assert awm.raw("-version").stdout.startswith("awm ")


def test_a_flag_given_thousands_of_times(awm):
    awm.checks(check("last", select={"changed_paths_any": ["-a=b"]}))
    many = [f"--file-changed={number}" for number in range(20_000)]

    assert awm("verify", *many, "--file-changed", "-a=b")["selected_test_ids"] == ["last"]


def test_a_link_named_awm_runs_it(awm):
    assert awm.program("-v", called_as="awm").stdout.startswith("awm ")
    assert "--fix all" in awm.program("health", "--help", called_as="awm").stdout
    reply = json.loads(awm.program("history", "--request-id=my-request", called_as="awm").stdout)
    assert reply["request_id"] == "my-request"


def test_every_kind_of_document(awm):
    awm.open(text="Fix <b>it</b>\n# now \x1b[2J")
    awm.work("--tasks-json", [task("step")])
    awm.done()
    plan = f"plan:{awm.receipt}"
    calls = {
        "context": ["context", "--task-text=Fix <b>it</b>"],
        "plan": ["fetch", "--key", plan],
        "task": ["fetch", "--key", f"task:{plan}#step"],
        "receipt": ["fetch", "--key", f"receipt:{awm.receipt}"],
        "run": ["fetch", "--key=run:1"],
        "fetch_bundle": ["fetch", "--key=run:1", "--key=run:2"],
        "history": ["history"],
        "status": ["status"],
    }
    for kind, call in calls.items():
        document = json.loads(awm.raw(*call, "--format=json").stdout)
        page = awm.raw(*call, "--format=markdown").stdout

        assert list(document) == ["kind", "title", "summary", kind.removeprefix("fetch_")]
        assert document["kind"] == kind and page.startswith(f"# {document['title']}\n")
        prose = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
        assert "<b>" not in prose and "\n# now" not in page and "\x1b" not in page


def test_out_file(awm):
    def export(*flags):
        return awm.raw("history", "--format=json", *flags).returncode

    kept = awm.write("out.json", "mine")
    assert (export("--out-file=out.json"), kept.read_text()) == (1, "mine")
    assert export("--out-file=absent/out.json") == 1
    assert export("--out-file=out.json", "--force") == 0
    assert json.loads(kept.read_text())["kind"] == "history"
