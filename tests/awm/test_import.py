"""`awm import`, on databases with the tables and columns of the original awm."""

import hashlib
import json
import sqlite3
import time
from contextlib import closing

import pytest

from tests.awm.workspace import reviewer

RECEIPT = "receipt-0123456789abcdef01234567"
PLAN = f"plan:{RECEIPT}"
MAY_2025 = 1746057600


def insert(connection, table, **row):
    """Creates the table from its first row."""
    row = {"project_id": "project", "created_at": MAY_2025, **row}
    values = [json.dumps(v) if isinstance(v, list | dict) else v for v in row.values()]
    connection.execute(f"CREATE TABLE IF NOT EXISTS awm_{table} ({', '.join(row)})")
    marks = ", ".join("?" * len(row))
    connection.execute(f"INSERT INTO awm_{table} ({', '.join(row)}) VALUES ({marks})", values)


@pytest.fixture
def original(awm):
    """A database that is still open, so that all its rows are in the -wal file."""
    draft = awm.write("draft.txt", "there before the receipt\n")
    digest = hashlib.sha256(draft.read_bytes()).hexdigest()
    with closing(sqlite3.connect(awm.database, isolation_level=None)) as db:
        db.execute("PRAGMA journal_mode = WAL")
        insert(
            db,
            "receipts",
            receipt_id=RECEIPT,
            task_text="Round refunds",
            phase="execute",
            initial_scope_paths_json=["src"],
            baseline_paths_json=[{"Path": "draft.txt", "ContentHash": digest, "Deleted": False}],
            actor_harness="codex",
            created_at=int(time.time()),
        )
        plan = {"plan_key": PLAN, "updated_at": MAY_2025}
        insert(db, "work_plans", **plan, title="Refunds", status="in_progress", in_scope_json=["a"])
        for key, status in [
            ("round", "in_progress"),
            ("verify:tests", "complete"),
            ("review:cross-llm", "completed"),
        ]:
            task = {"task_key": key, "summary": f"Do {key}", "status": status}
            insert(db, "work_plan_tasks", **plan, **task, evidence_json=["seen"])
        batch = {"batch_run_id": "verify-1", "status": "passed"}
        insert(db, "verification_batches", **batch, receipt_id=RECEIPT, passed=1)
        insert(db, "verification_results", **batch, test_id="unit", command_argv_json=["true"])
        insert(db, "review_attempts", receipt_id=RECEIPT, review_key="review:cross-llm", passed=1)
        run = {"run_id": 7, "status": "accepted", "outcome": "Rounded", "receipt_id": RECEIPT}
        insert(db, "runs", **run, files_changed_json=["src/app.py"])
        insert(db, "pointers", path="src/app.py")
        awm.receipt = RECEIPT
        yield db


def run_import(awm, *flags, **options):
    ran = awm.raw("import", *flags, **options)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_everything_is_imported_once_and_the_original_is_untouched(awm, original):
    def snapshot():
        return {path.name: path.read_bytes() for path in awm.root.glob(".awm/context.db*")}

    before = snapshot()
    assert "awm import" in awm.error("history")["message"]

    first, second = run_import(awm), run_import(awm)

    counts = {"receipts": 1, "verifications": 1, "reviews": 1, "plans": 1, "runs": 1}
    assert first["imported"] == counts | {"tasks": 3}
    assert (second["imported"], second["already_present"]) == ({}, counts)
    assert [entry["what"] for entry in first["not_imported"]] == ["1 rows of awm_pointers"]
    assert snapshot() == before and len(before) == 3
    assert awm.git("check-ignore", first["database"]).stdout
    listed = {item["key"]: item["updated_at"][:7] for item in awm("history")["items"]}
    assert (len(listed), listed["run:7"], listed[PLAN]) == (3, "2025-05", "2025-05")
    assert (awm.plan()["title"], awm.task("round")["evidence"]) == ("Refunds", ["seen"])
    assert awm.content("run:7")["files_changed"] == ["src/app.py"]
    receipt = awm.content(f"receipt:{RECEIPT}")
    assert receipt["actor"] == {"harness": "codex"}
    assert receipt["imported"]["verifications"][0]["results"][0]["command_argv"] == ["true"]


@pytest.mark.parametrize("review", [reviewer(), {"key": "review:cross-llm"}])
def test_imported_results_satisfy_no_gate_but_the_work_can_be_finished(awm, original, review):
    awm.gates({"key": "verify:tests"}, review)
    awm.write("src/app.py", "changed before the import\n")
    run_import(awm)

    issues = awm.issues()

    assert "verify:tests is missing" in issues and "review:cross-llm" in issues
    awm.verify()
    awm.review(*(["--run"] if "run" in review else []))
    done = awm.done()
    assert done["accepted"]
    changed = awm.content(f"run:{done['run_id']}")["files_changed"]
    assert "src/app.py" in changed and "draft.txt" not in changed


def test_an_imported_review_does_not_count_where_nothing_has_changed(awm, original):
    awm.gates({"key": "review:cross-llm"})
    run_import(awm)
    awm.git("add", ".gitignore", ".awm/*.yaml"), awm.git("commit", "-m", "Before the receipt")
    original.execute("UPDATE awm_receipts SET created_at = 4000000000")
    (awm.root / ".awm/context.agent.db").unlink()
    run_import(awm)

    assert "review:cross-llm was imported" in awm.issues()
    awm.review()
    assert awm.done()["accepted"]


def test_records_under_another_projects_name_are_pointed_out(awm, original):
    assert "warnings" not in run_import(awm)

    awm.write(".env", "AWM_PROJECT_ID=renamed\n")

    (warning,) = run_import(awm)["warnings"]
    assert "renamed" in warning and "AWM_PROJECT_ID in .env to one of: project." in warning


def test_a_second_import_adds_new_records_and_keeps_our_edits(awm, original):
    run_import(awm)
    awm.work("--plan-title=Ours")
    original.execute("UPDATE awm_work_plans SET title = 'Theirs', updated_at = 4000000000")
    insert(original, "runs", run_id=8, status="accepted", outcome="More", receipt_id=RECEIPT)

    report = run_import(awm)

    assert report["imported"] == {"runs": 1}
    assert f"later changes to {PLAN}" in [entry["what"] for entry in report["not_imported"]]
    assert awm.plan()["title"] == "Ours"


def test_a_damaged_row_is_reported_and_the_rest_is_imported(awm, original):
    insert(original, "receipts", receipt_id="receipt-damaged", initial_scope_paths_json="[oops")
    insert(original, "verification_batches", batch_run_id="verify-2", receipt_id="")

    report = run_import(awm)

    assert report["imported"]["receipts"] == 1
    assert [entry["what"] for entry in report["not_imported"][:2]] == [
        "receipt receipt-damaged",
        "1 rows of awm_verification_batches",
    ]


def test_tasks_without_a_plan_and_plans_without_a_receipt(folder):
    source = folder.program.home / "old.db"
    with closing(sqlite3.connect(source, isolation_level=None)) as db:
        insert(db, "receipts", receipt_id=RECEIPT, task_text="Old")
        item = {"item_key": "a", "status": "completed", "updated_at": MAY_2025}
        insert(db, "work_items", receipt_id=RECEIPT, **item)
        insert(db, "work_plans", plan_key="plan:free-standing", status="blocked", updated_at=1)

    report = run_import(folder, "--from", str(source))

    assert (report["database"], report["not_imported"]) == (str(folder.database), [])
    assert folder.content(PLAN)["status"] == "complete"
    assert folder.content("plan:free-standing")["status"] == "blocked"


@pytest.mark.parametrize("content", [None, "notes\n" * 100, ""])
def test_anything_else_is_refused_and_nothing_is_created(awm, content):
    if content is not None:
        awm.database.write_text(content)
    before = sorted(awm.root.glob(".awm/*"))

    ran = awm.raw("import")

    assert ran.returncode == 1 and "--from" in ran.stderr
    assert sorted(awm.root.glob(".awm/*")) == before and not (awm.root / ".gitignore").exists()
