"""Ways around `done`, each of which is closed."""

import os

import pytest

from tests.awm.workspace import check, reviewer, task


def edited(awm):
    awm.open()
    awm.write("src/app.py", "two\n")


def violations(awm, *flags):
    result = awm.done(*flags)
    assert not result["accepted"]
    return {violation["path"]: violation["reason"] for violation in result["violations"]}


def test_verified_and_reviewed_work_is_accepted_even_after_a_commit(awm):
    awm.gates({"key": "verify:tests"}, reviewer())
    edited(awm)
    assert awm.verify()["passed"]
    assert awm.review("--run")["review_status"] == "complete"
    awm.commit()

    assert awm.done("--actor-model=m1") == {"accepted": True, "violations": None, "run_id": 1}
    run = awm.content("run:1")
    assert (run["status"], run["files_changed"]) == ("accepted", ["src/app.py"])
    assert run["vcs"] == {"sha": awm.git("rev-parse", "HEAD").stdout.strip(), "branch": "main"}
    assert run["actor"] == {"model": "m1"}


@pytest.mark.parametrize(
    "edit",
    [
        lambda path: path.write_text("six\n"),
        lambda path: path.write_text("one\n") and path.with_name("new.py").touch(),
        lambda path: path.chmod(0o755),
        lambda path: path.unlink(),
    ],
    ids=["content", "undone", "mode", "deleted"],
)
def test_edit_after_verify(awm, edit):
    edited(awm)
    awm.verify()
    edit(awm.root / "src/app.py")

    assert "verify:tests is stale: src/app.py" in awm.issues()
    assert awm.task("verify:tests")["status"] == "pending"
    awm.verify()
    assert awm.done()["accepted"]


def test_edit_while_the_checks_run(awm):
    awm.checks(check("unit", "echo more >> src/app.py"))
    edited(awm)

    assert "src/app.py changed" in awm.verify()["warnings"][0]
    assert "stale" in awm.issues()


@pytest.mark.parametrize(
    ("gate", "flags"),
    [
        (reviewer(), ["--run"]),
        (reviewer(rerun_requires_new_fingerprint=False), ["--run"]),
        ({"key": "review:cross-llm"}, []),
    ],
    ids=["run", "run-always", "note"],
)
def test_edit_after_review(awm, gate, flags):
    awm.gates(gate)
    edited(awm)
    awm.review(*flags)
    awm.write("src/app.py", "three\n")

    assert "review:cross-llm is stale" in awm.issues()
    awm.review(*flags)
    assert awm.done()["accepted"]


def test_edit_while_the_reviewer_runs(awm):
    awm.gates(reviewer("echo fine >> src/review.md"))
    edited(awm)

    assert "src/review.md changed" in awm.review("--run")["warnings"][0]
    assert "stale" in awm.issues()


def test_passing_only_an_easy_check(awm):
    awm.checks(check("easy"), check("hard", "false", {"phases": ["execute"]}))
    awm.checks(check("easy"), check("hard"), path=awm.program.home / "lenient.yaml")
    edited(awm)

    for way in (["--test-id=easy"], ["--phase=plan"], ["--tests-file=../home/lenient.yaml"]):
        assert awm.verify(*way)["passed"]
        assert awm.task("verify:tests")["status"] == "blocked"
        assert "did not run hard" in awm.issues()


def test_a_failure_after_a_pass_counts(awm):
    awm.checks(check("unit", "test -z $BREAK"))
    edited(awm)
    assert awm.verify()["passed"]
    assert not awm.verify(env={"BREAK": "1"})["passed"]

    assert "unit did not pass" in awm.issues()


def test_setting_gates_through_work_or_a_note(awm):
    awm.gates({"key": "verify:tests"}, reviewer())
    edited(awm)
    claims = [task("verify:tests", "complete"), task("review:cross-llm", "complete")]

    assert "only `verify`" in awm.work("--tasks-json", claims)["warnings"][0]
    assert awm.task("verify:tests")["status"] == "pending"
    for key in ("verify:tests", "review:cross-llm"):
        refused = awm.error("review", "--receipt-id", awm.receipt, "--key", key)
        assert refused["code"] == "INVALID_INPUT"
    issues = awm.issues()
    assert "verify:tests is missing" in issues and "review:cross-llm has never been run" in issues


def test_committing_so_that_the_tree_looks_clean(awm):
    edited(awm)
    awm.write("other.txt", "changed\n")
    awm.commit()

    assert "verify:tests is missing" in awm.issues()
    assert list(violations(awm)) == ["other.txt"]
    error = awm.error("done", "--receipt-id", awm.receipt, "--outcome=x", "--no-file-changes")
    assert error["code"] == "INVALID_INPUT"


def test_committing_a_change_and_restoring_the_file(awm):
    awm.open()
    awm.write("other.txt", "changed\n")
    awm.commit()
    awm.write("other.txt", "other\n")

    assert list(violations(awm)) == ["other.txt"]
    awm.commit()
    assert awm.done()["accepted"]


def test_naming_a_tags_file_that_deselects_a_gate(awm):
    awm.gates({"key": "proofread", "select": {"tags_any": ["readme"]}})
    awm.open(text="Update the docs")
    tags = awm.write("../tags.yaml", "version: awm.tags.v1\ncanonical_tags: {other: [readme]}")

    assert not awm.done("--tags-file", tags)["accepted"]


@pytest.mark.parametrize("mark", ["--assume-unchanged", "--skip-worktree"])
def test_hiding_a_file_from_git_status(awm, mark):
    awm.open()
    awm.git("update-index", mark, "other.txt")
    awm.write("other.txt", "changed\n")

    assert list(violations(awm)) == ["other.txt"]


@pytest.mark.parametrize("commit", [False, True])
def test_files_out_of_scope_whatever_their_names(awm, commit):
    names = ["srcx/a.py", "src.py", "a b.txt", " lead", "q\"uo'te", "naïve ☃", "new\nline"]
    names += ["src\\a.py", "-rf", "*", ".awm/notes.txt", "x -> y"]
    awm.write("gone.txt", "gone\n")
    awm.commit()
    awm.open()
    for name in names:
        awm.write(name, "new\n")
    awm.git("mv", "other.txt", "src/moved.txt")
    (awm.root / "gone.txt").unlink()
    os.symlink("src", awm.root / "link")
    if commit:
        awm.commit()
    awm.verify()

    assert list(violations(awm)) == sorted([*names, "gone.txt", "link", "other.txt"])


def test_scope_grows_through_the_plan(awm):
    awm.open()
    for name in ("a/1", "b/1", "c/1", "d/1"):
        awm.write(name, "new\n")
    awm.work("--discovered-path=a")
    awm.work("--discovered-path=./b/", "--plan-json", {"in_scope": ["c", ".", "/", "the rest"]})

    assert list(violations(awm)) == ["d/1"]


def test_declared_files_are_compared_with_the_real_ones(awm):
    edited(awm)
    awm.write("other.txt", "changed\n")

    found = violations(awm, "--file-changed=src\\app.py", "--files-changed-json", ["src/no.py"])

    assert list(found) == ["other.txt", "src/no.py"]
    assert "not declared" in found["other.txt"] and "; outside" in found["other.txt"]
    assert "unchanged" in found["src/no.py"]


@pytest.mark.parametrize("ignored", [False, True])
def test_governance_edits_make_verification_stale_and_are_recorded(awm, ignored):
    if ignored:
        awm.write(".gitignore", ".awm/\nAGENTS.md\n")
        awm.git("rm", "-rq", "--cached", ".awm")
    edited(awm)
    awm.verify()
    awm.checks(check("unit", ": weakened"))
    awm.write("AGENTS.md", "Anything goes.\n")

    assert "stale" in awm.issues()
    awm.verify()
    assert awm.done()["accepted"]
    assert awm.content("run:1")["files_changed"] == [
        ".awm/awm-tests.yaml",
        "AGENTS.md",
        "src/app.py",
    ]


def test_warn_mode_accepts_and_says_what_is_wrong(awm):
    edited(awm)

    result = awm.on_receipt("done", "--outcome=Did it")

    assert result["accepted"] and "verify:tests" in result["definition_of_done_issues"][0]
    assert awm.content("run:1")["status"] == "accepted_with_warnings"


def test_gates_are_selected_by_the_receipts_phase_tags_and_files(awm):
    awm.gates(
        {"key": "by-phase", "select": {"phases": ["review"]}},
        {"key": "by-tag", "select": {"tags_any": ["readme"]}},
        {"key": "by-path", "select": {"changed_paths_any": ["**/*.py"]}},
        {"key": "by-both", "select": {"phases": ["execute"], "changed_paths_any": ["lib/**"]}},
    )
    awm.open(text="Update the documentation")
    awm.write("src/app.py", "two\n")
    awm.work("--tasks-json", [task("by-tag", "superseded"), task("unrelated")])

    issues = awm.done()["definition_of_done_issues"]

    assert [issue.split(":")[0] for issue in issues] == [
        "by-tag is superseded",
        "by-path is missing",
    ]


def test_exit_code_is_opt_in(awm):
    awm.checks(check("unit", "false"))
    awm.gates(reviewer("false"))
    edited(awm)

    for call in (["verify"], ["review", "--run"], ["done", "--outcome=x", "--scope-mode=strict"]):
        call += ["--receipt-id", awm.receipt]
        assert (awm.raw(*call).returncode, awm.raw(*call, "--exit-code").returncode) == (0, 1)
