"""`verify` and `review --run`: selecting and running the project's commands."""

import json

import pytest

from amplifier_agent.awm.paths import compile_glob
from tests.awm.workspace import check, reviewer
from tests.support.caps import capped
from tests.support.program import is_running, wait_for


@pytest.mark.parametrize(
    ("glob", "hits", "misses"),
    [
        ("lib/**", ["lib/a", "lib/a/b.py", "lib/new\nline"], ["lib", "libx/a"]),
        ("**/*.py", ["b.py", "a/b/c.py"], ["b.pyc", "bxpy"]),
        ("a/**/z", ["a/z", "a/b/c/z"], ["a/bz"]),
        ("./*.m?", ["a.md"], ["d/a.md", "a.m/"]),
        ("[a].+(", ["[a].+("], ["a.+("]),
    ],
)
def test_globs(glob, hits, misses):
    assert [path for path in hits + misses if compile_glob(glob).fullmatch(path)] == hits


def test_selection(awm):
    awm.checks(
        check("z-always"),
        check("Named", select={}),
        check("docs", select={"tags_any": ["readme"]}),
        check("both", select={"phases": ["review"], "changed_paths_any": ["**/*.py"]}),
    )
    awm.open(text="Write the docs")

    def selected(*flags):
        result = awm("verify", "--dry-run", *flags)
        assert (result["status"], result["passed"]) == ("dry_run", False)
        return {entry["test_id"]: entry["selection_reasons"] for entry in result["selected"]}

    assert selected("--phase=review", "--file-changed=a.py") == {
        "both": ["phase=review", "changed_paths_any matched a.py"],
        "z-always": ["always_run=true"],
    }
    by_receipt = ("--plan-key", f"plan:{awm.receipt}", "--phase=review", "--file-changed=a.py")
    assert list(selected(*by_receipt)) == ["docs", "z-always"]
    assert list(selected("--test-id=z-always", "--test-id=NAMED")) == ["z-always", "named"]
    assert awm.error("verify", "--test-id=nope")["code"] == "INVALID_INPUT"
    assert "not_found" in awm.on_receipt("fetch")


def test_nothing_to_run_is_never_a_pass(awm):
    awm.checks(check("named", select={}))
    awm.open()
    awm.write("src/app.py", "two\n")

    result = awm.verify()

    assert (result["status"], result["passed"]) == ("no_tests_selected", False)
    assert "no check selects these changes" in awm.issues()
    (awm.root / ".awm/awm-tests.yaml").unlink()
    assert awm.error("verify", "--phase=plan")["code"] == "NOT_FOUND"


def test_every_check_runs_and_reports(awm):
    awm.write("src/tool", '#!/bin/sh\necho "$GREETING from ${PWD##*/}"; cat').chmod(0o755)
    awm.checks(
        check("a", "echo broke >&2; exit 3"),
        check("b", "exit 3", expected={"exit_code": 3}),
        check("c", command={"argv": ["no-such-program"]}),
        check("d", command={"argv": ["./tool"], "cwd": "src", "env": {"GREETING": "hi"}}),
        check("e", "echo $AWM_PLAN_KEY $AWM_VERIFY_PHASE $AWM_VERIFY_FILES_CHANGED_JSON"),
    )
    awm.open()
    awm.write("src/app.py", "two\n")

    result = awm.verify()

    a, b, c, d, e = result["results"]
    assert (a["status"], a["exit_code"], a["stderr_excerpt"]) == ("failed", 3, "broke")
    assert (b["status"], c["status"], result["status"]) == ("passed", "errored", "failed")
    assert "no-such-program" in c["stderr_excerpt"] and "exit_code" not in c
    assert d["stdout_excerpt"] == "hi from src"
    assert e["stdout_excerpt"] == f'plan:{awm.receipt} execute ["src/app.py"]'
    assert f"verifyrun:{result['batch_run_id']}#a" in awm.task("verify:tests")["evidence"]


def test_a_hanging_check_ends_with_its_whole_tree(awm):
    script = "(sleep 600 & echo $!); trap '' TERM; echo $$; sleep 600"
    awm.checks(check("hangs", script, command={"timeout_sec": 2}))

    (result,) = awm("verify", "--phase=execute")["results"]

    pids = result["stdout_excerpt"].split()
    assert result["status"] == "timed_out" and len(pids) == 2
    assert not any(map(is_running, pids))


def test_a_flood_of_output_takes_bounded_memory(awm):
    awm.checks(check("floods", "echo first; head -c 300000000 /dev/zero | tr '\\0' x; echo last"))

    (result,) = awm("verify", "--phase=execute", preexec_fn=capped(100))["results"]

    excerpt = result["stdout_excerpt"]
    assert excerpt.startswith("first") and excerpt.endswith("last") and len(excerpt) <= 2000


def test_a_list_too_long_for_the_environment_does_not_stop_the_check(awm):
    awm.checks(check("unit", "echo $AWM_VERIFY_FILES_CHANGED_JSON"))
    files = json.dumps([f"src/{'x' * 50}{number}" for number in range(3000)])

    result = awm("verify", "--files-changed-file=-", input=files)

    assert result["results"][0]["stdout_excerpt"] == "too-long"


def test_a_passed_review_is_not_repeated_until_something_changes(awm):
    script = awm.write(awm.program.home / "review.sh", "echo $AWM_REVIEW_CHANGED_PATHS_JSON\n")
    awm.gates({"key": "review:cross-llm", "run": {"argv": ["sh", str(script)]}})
    awm.open()
    awm.write("src/app.py", "two\n")

    first = awm.review("--run", "--status=blocked", "--outcome=ignored")
    again = awm.review("--run")
    script.write_text("exit 4\n")
    assert "stale" in awm.issues()
    third = awm.review("--run")

    assert (first["review_status"], first["executed"]) == ("complete", True)
    assert first["execution"]["stdout_excerpt"] == '["src/app.py"]'
    assert again["skipped_reason"] and again["fingerprint"] == first["fingerprint"]
    assert (third["review_status"], third["execution"]["exit_code"]) == ("blocked", 4)
    assert (third["attempts_run"], third["passing_runs"]) == (2, 1)
    assert awm.task("review:cross-llm")["evidence"] == ["reviewattempt:1", "reviewattempt:2"]


def test_every_attempt_counts_even_one_that_is_killed(awm):
    pid = awm.program.home / "pid"
    script = f"[ $AWM_REVIEW_ATTEMPT = 2 ] && exit 1; echo $$ > {pid}; exec sleep 600"
    awm.gates(reviewer(script, max_attempts=2))
    awm.open()
    child = awm.program.start("awm", "review", "--run", "--receipt-id", awm.receipt)
    reviewer_pid = wait_for(lambda: pid.exists() and pid.read_text().strip())
    child.kill()
    child.communicate()
    wait_for(lambda: not is_running(reviewer_pid))

    assert awm.review("--run")["executed"]
    spent = awm.review("--run")

    assert (spent["review_status"], spent["attempts_run"]) == ("blocked", 2)
    assert "max_attempts" in spent["skipped_reason"] and "executed" not in spent


@pytest.mark.parametrize("edited_first", [False, True])
def test_a_review_of_nothing_blocks(awm, edited_first):
    awm.gates(reviewer())
    awm.commit()
    awm.write("other.txt", "before\n" if edited_first else "other\n")
    awm.open(scope=())
    awm.write("other.txt", "before\n")

    assert "--discovered-path" in awm.review("--run")["skipped_reason"]
    awm.work("--discovered-path=other.txt")
    assert awm.review("--run")["review_status"] == "complete"


def test_review_notes(awm):
    awm.open()

    assert awm.review("--blocked-reason=Unsafe", "--evidence=a")["review_status"] == "blocked"
    assert awm.review("--outcome=Fine now", "--evidence-json", ["b"])["review_status"] == "complete"

    assert awm.task("review:cross-llm") == {
        "plan_key": f"plan:{awm.receipt}",
        "key": "review:cross-llm",
        "summary": "Cross-LLM review",
        "status": "complete",
        "outcome": "Fine now",
        "evidence": ["a", "b"],
    }
    on_receipt = ("review", "--receipt-id", awm.receipt)
    assert awm.error(*on_receipt, "--status=blocked")["code"] == "INVALID_PAYLOAD"
    assert awm.error(*on_receipt, "--run")["code"] == "INVALID_INPUT"
