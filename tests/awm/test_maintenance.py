"""`init`, `sync`, `health`, `status` and `evidence`."""

import json
import sqlite3
from contextlib import closing

from tests.awm.workspace import task


def findings(awm, *flags):
    checks = awm("health", *flags)["check"]["checks"]
    assert len(checks) == 10
    return {check["name"]: check.get("samples") for check in checks if check["count"]}


def test_init_adds_only_what_is_missing(awm):
    ignore = awm.write(".gitignore", "build/\r\n/.awm/context.db")
    example = awm.write(".env.example", "# AWM_LOG_LEVEL=debug\n")
    for name in ("build/out", "billing/a.py", "billing/b.py", ".env"):
        awm.write(name, "")
    tests = (awm.root / ".awm/awm-tests.yaml").read_text()

    first = awm("init", "--persist-candidates")
    again = awm("init", "--respect-gitignore=false")

    assert (first["candidate_count"], first["indexed_stubs"], again["indexed_stubs"]) == (4, 4, 1)
    listed = json.loads((awm.root / first["output_candidates_path"]).read_text())
    assert listed == {"candidates": ["billing/a.py", "billing/b.py", "other.txt", "src/app.py"]}
    added = b".awm/context.db-shm\r\n.awm/context.db-wal\r\n"
    assert ignore.read_bytes() == b"build/\r\n/.awm/context.db\r\n" + added
    assert [example.read_text().count(name) for name in ("LOG_LEVEL", "SQLITE_PATH")] == [1, 1]
    assert (awm.root / ".awm/awm-tests.yaml").read_text() == tests
    assert "billing" in awm.open(text="Fix billing")["_meta"]["resolved_tags"]


def test_the_list_of_candidates_replaces_only_an_earlier_list(awm):
    for path in ("other.txt", "src"):
        assert awm.error("init", "--output-candidates-path", path)["code"] == "INVALID_INPUT"
    assert (awm.root / "other.txt").read_text() == "other\n"

    for _ in range(2):
        awm("init", "--output-candidates-path=out/list.json")

    assert "out/list.json" in json.loads((awm.root / "out/list.json").read_text())["candidates"]


def test_indexed_files_and_rules_can_be_fetched(awm):
    awm.write(".awm/awm-rules.yaml", "version: awm.rules.v1\nrules: [{id: r, summary: Be kind}]\n")
    (awm.root / "link").symlink_to(awm.write(awm.program.home / "private", "not the project's"))
    awm.write("large", "x" * (1 << 20) + "end")
    awm("init")
    awm.write("src/app.py", "as it is now\n")
    keys = [f"project:{name}" for name in (".awm/awm-rules.yaml#r", "large", "src/app.py", "link")]

    result = awm("fetch", "--keys-json", keys)

    rule, large, file = result["items"]
    assert (rule["type"], rule["summary"]) == ("rule", "Be kind")
    assert "3 bytes left out" in large["content"] and large["content"].endswith("end")
    assert (file["type"], file["content"]) == ("pointer", "as it is now\n")
    assert result["not_found"] == ["project:link"]


def test_sync(awm):
    def sync(*flags):
        return {key: value for key, value in awm("sync", *flags).items() if value}

    both = ["other.txt", "src/app.py"]
    assert sync("--insert-new-candidates=false") == {"new_candidates": 2, "processed_paths": both}
    assert sync("--mode=full")["indexed_stubs"] == 2
    awm.write("src/app.py", "two\n")
    assert sync("--mode=working_tree") == {"updated": 1, "processed_paths": ["src/app.py"]}
    awm.git("mv", "other.txt", "moved.txt")
    awm.commit()
    renamed = sync("--git-range=HEAD~1..HEAD")
    assert (renamed["deleted_marked_stale"], renamed["indexed_stubs"]) == (1, 1)
    awm.git("rm", "-q", "moved.txt")
    awm.commit()
    assert sync("--mode=full")["marked_stale"] == 1
    assert awm.error("sync", "--git-range=nope..HEAD")["code"] == "INTERNAL_ERROR"
    assert awm.error("sync", "--git-range=--output=x")["code"] == "INVALID_INPUT"


def test_health_finds_and_fixes_the_index(awm):
    awm("init")
    (awm.root / "other.txt").unlink()
    awm("sync", "--mode=working_tree")
    awm.git("checkout", "other.txt")
    awm.write("new.py", "")
    rules = "[{id: a, summary: Same, tags: [two words]}, {id: b, summary: Same}]"
    awm.write(".awm/awm-rules.yaml", f"version: awm.rules.v1\nrules: {rules}\n")

    preview = awm("health", "--fix=all", "--dry-run")["fix"]
    assert [action["count"] for action in preview["planned_actions"]] == [2, 1, 2]
    assert preview["dry_run"] and preview["applied_actions"] == []
    assert findings(awm) == {"stale_pointers": ["other.txt"], "unindexed_files": ["new.py"]}
    assert not awm("health", "--fix=index_unindexed_files")["fix"]["dry_run"]
    assert findings(awm, "--include-details=false") == {"stale_pointers": None}
    awm("health", "--apply")
    assert findings(awm) == {"duplicate_labels": ["Same"], "unknown_tags": ["two words"]}
    assert awm.error("health", "--fix=all", "--include-details")["code"] == "INVALID_PAYLOAD"


def test_plans_that_drift(awm):
    awm("init")
    key = awm("work", "--task-text=a", "--tasks-json", [task("closeout")])["plan_key"]
    assert findings(awm) == {"administrative_closeout_plans": [key]}
    with closing(sqlite3.connect(awm.database, isolation_level=None)) as database:
        edits = "'$.updated_at', '2020-01-01', '$.tasks[0].status', 'complete'"
        database.execute(f"UPDATE plans SET body = json_set(body, {edits})")

    assert findings(awm) == {"stale_work_plans": [key], "terminal_plan_status_drift": [key]}
    codes = [warning["code"] for warning in awm("status")["warnings"]]
    assert codes == ["stale_work_plan", "terminal_plan_status_drift"]


def test_status_lists_what_is_missing(folder):
    def missing(*flags):
        return {entry["code"] for entry in folder("status", *flags).get("missing", [])}

    absent = {f"{kind}_missing" for kind in ("rules", "tags", "tests", "workflows")}
    assert missing() == absent | {"project_root_not_repo"}
    folder.git("init", "-q")
    folder("init")
    assert missing() == {"rules_unloaded", "tests_empty"}
    folder("init", "--apply-template=starter-contract", "--apply-template=verify-go")
    status = folder("status", "--task-text=Fix the api")
    assert status["summary"] == {"ready": True, "missing_count": 0}
    assert status["context"]["rule_count"] == 5 and "backend" in status["context"]["resolved_tags"]
    installed = [entry["id"] for entry in status["integrations"] if entry["installed"]]
    assert installed == ["starter-contract", "verify-go"]
    assert folder("history")["count"] == 0
    folder.write("bad.yaml", "[")
    assert missing("--workflows-file=bad.yaml") == {"workflows_invalid"}
    assert "context_preview_error" in missing("--rules-file=bad.yaml", "--task-text=x")


def test_evidence(awm):
    def report(*flags, **options):
        return awm.raw("evidence", *flags, "main..HEAD", **options)

    awm.git("checkout", "-qb", "topic")
    awm.open()
    awm.write("src/app.py", "two\n")
    awm.verify()
    awm.done("--actor-harness=codex")
    awm.commit()
    assert "| src/app.py | covered | run:1 (accepted) | codex |" in report().stdout
    assert report("--enforce").returncode == 0
    awm.write("a|b.txt", "slipped in\n")
    awm.write("src/app.py", "three\n")
    awm.commit()

    plain = report()

    assert "| a\\|b.txt | uncovered |" in plain.stdout and "covered, edited since" in plain.stdout
    enforced = [report("--enforce"), report(env={"AWM_EVIDENCE_ENFORCE": "true"})]
    assert [ran.returncode for ran in (plain, *enforced)] == [0, 1, 1]
    assert awm.raw("evidence", "nope..HEAD").returncode == 1
