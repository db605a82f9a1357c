"""What `init` installs, run as the harnesses and git would run it."""

import json
import re
import shutil
import subprocess

import pytest

from amplifier_agent.awm.templates import TEMPLATES
from tests.awm.workspace import check, task
from tests.support.program import need


def apply(awm, *names):
    result = awm("init", *(f"--apply-template={name}" for name in names))
    return {entry.pop("template_id"): entry for entry in result["template_results"]}


def put_on_path(awm, name):
    awm.program.env["PATH"] = f"{awm.program.link(name).parent}:{awm.program.env['PATH']}"


def shell(awm, command, **options):
    env = awm.program.env | {"CLAUDE_PROJECT_DIR": str(awm.root)}
    options |= {"cwd": awm.root / "src", "env": env, "capture_output": True, "text": True}
    ran = subprocess.run(["sh", "-c", command], **options)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


def harness(awm, settings):
    """Fires an event at the hooks that the settings name for it, and returns what they said."""

    def fire(event, tool="", session="one", **fields):
        groups = json.loads((awm.root / settings).read_text())["hooks"][event]
        sent = json.dumps({"session_id": session, "tool_name": tool, **fields})
        matching = [group for group in groups if re.fullmatch(group.get("matcher", ".*"), tool)]
        said = "".join(shell(awm, h["command"], input=sent) for g in matching for h in g["hooks"])
        answer = json.loads(said or "{}")
        return answer.get("hookSpecificOutput", answer)

    return fire


def test_all_templates_fit_together_and_apply_once(folder):
    folder.git("init", "-q")

    first, second = apply(folder, *TEMPLATES), apply(folder, *reversed(TEMPLATES))

    assert list(first) == sorted(TEMPLATES) and len(first) == 13
    assert not any("skipped_conflicts" in report for report in first.values())
    assert all(list(report) == ["unchanged"] for report in second.values())
    status = folder("status")
    assert status["summary"]["ready"] and all(i["installed"] for i in status["integrations"])
    result = folder("verify", "--phase=execute")
    ran = ["feature-plan-validate", "repo-diff-check", "repo-status", "smoke"]
    assert (result["selected_test_ids"], result["passed"]) == (ran, True)
    for file, ids in {
        "a.go": "go-build go-unit go-vet",
        "w/a.ts": "ts-build ts-lint",
        "a.rs": "cargo-check cargo-fmt",
    }.items():
        selected = folder("verify", "--dry-run", "--phase=review", "--file-changed", file)
        assert set(selected["selected_test_ids"]) == {*ran, *ids.split()}


def test_the_scripts_pass_shellcheck(folder):
    apply(folder, "claude-hooks", "codex-hooks", "git-hooks-precommit")
    scripts = [*folder.root.rglob("*.sh"), folder.root / ".githooks/pre-commit"]

    assert len(scripts) == 10
    subprocess.run([need("shellcheck"), "--shell=bash", *scripts], check=True)


def test_files_that_users_wrote_are_kept(awm):
    agents = awm.write("AGENTS.md", "Ours\n")
    (awm.root / "CLAUDE.md").symlink_to("AGENTS.md")
    codex = awm.write(".codex/hooks.json", "[1]")
    mine = {"hooks": [{"type": "command", "command": "true"}]}
    settings = awm.write(".claude/settings.json", json.dumps({"x": "é", "hooks": {"Stop": [mine]}}))

    reports = apply(awm, "starter-contract", "verify-go", "claude-receipt-guard", "codex-hooks")

    skipped = [c["path"] for r in reports.values() for c in r.get("skipped_conflicts", [])]
    assert skipped == [".codex/hooks.json", "AGENTS.md", "CLAUDE.md", ".awm/awm-tests.yaml"]
    assert (agents.read_text(), codex.read_text()) == ("Ours\n", "[1]")
    merged = json.loads(settings.read_text())
    assert (merged["x"], merged["hooks"]["Stop"][0], len(merged["hooks"]["Stop"])) == ("é", mine, 2)
    assert awm.error("init", "--apply-template=nope")["code"] == "INVALID_INPUT"


def test_python_checks(folder):
    folder.git("init", "-q")
    apply(folder, "verify-python")
    folder.write(".venv/old.py", "print 'not ours'\n")
    folder.open(scope=["test_it.py"])
    folder.write("test_it.py", "def test_it(:\n")
    assert [r["status"] for r in folder.verify()["results"]] == ["failed", "failed", "passed"]

    folder.write("test_it.py", "def test_it():\n    pass\n")

    assert folder.verify()["passed"] and folder.done()["accepted"]


@pytest.mark.parametrize("name", ["awm", "amplifier-agent"])
def test_the_pre_commit_hook_stops_a_commit(awm, name):
    select = {"phases": ["review"], "changed_paths_any": ["src/é *.py"]}
    awm.checks(check("unit", "! grep -r BAD src && test -z $GIT_INDEX_FILE", select))
    apply(awm, "git-hooks-precommit")
    put_on_path(awm, name)
    awm.git("config", "core.hooksPath", ".githooks")
    awm.commit()
    awm.write("src/é b.py", "BAD\n")
    awm.git("add", "-A")

    stopped = awm.git("commit", "-m", "Bad", check=False)

    assert stopped.returncode and "b.py:BAD" in stopped.stderr
    awm.write("src/é b.py", "good\n")
    awm.commit()
    assert awm.git("rev-list", "--count", "HEAD").stdout == "3\n"


def test_the_original_awm_on_the_path_is_not_called(awm):
    original = awm.write(awm.program.home / "original/awm", "#!/bin/sh\nexit 2\n")
    original.chmod(0o755)
    put_on_path(awm, "amplifier-agent")
    awm.program.env["PATH"] = f"{original.parent}:{awm.program.env['PATH']}"
    (awm.root / ".awm/awm-tests.yaml").unlink()
    apply(awm, "claude-hooks", "detailed-planning-enforcement")
    awm.open()

    assert awm.verify()["passed"]
    assert (
        "awm context" in harness(awm, ".claude/settings.json")("SessionStart")["additionalContext"]
    )


def test_the_checks_find_a_copy_named_awm(folder):
    copy = shutil.copy(folder.program.link("awm"), folder.program.home / "awm")
    apply(folder, "verify-go")
    env = folder.program.env | {"PATH": f"{copy.parent}:{folder.program.env['PATH']}"}

    argv = [copy, "verify", "--test-id=smoke", "--exit-code"]
    assert subprocess.run(argv, cwd=folder.root, env=env).returncode == 0


def test_claude_cannot_edit_before_context_nor_stop_before_done(awm):
    apply(awm, "claude-hooks")
    put_on_path(awm, "amplifier-agent")
    awm("work", "--task-text=An older task")
    fire = harness(awm, ".claude/settings.json")
    edit = {"tool_input": {"file_path": str(awm.root / "src/app.py")}}
    asking = {"tool_input": {"command": "awm context --task-text Edit --scope-path src"}}

    assert "awm context" in fire("SessionStart")["additionalContext"]
    assert fire("Stop") == {}
    assert fire("PreToolUse", "Write", tool_input={"file_path": "../home/notes.md"}) == {}
    fire("PostToolUse", "Bash", **asking, tool_response={"stdout": "receipt-" + "0" * 24})
    assert fire("PreToolUse", "Edit", **edit)["permissionDecision"] == "deny"

    printed = awm.raw("context", "--task-text=Edit", "--scope-path=src").stdout
    awm.receipt = json.loads(printed)["result"]["receipt"]["_meta"]["receipt_id"]
    fire("PostToolUse", "Bash", **asking, tool_response={"stdout": printed})
    assert fire("PreToolUse", "Edit", **edit) == {}
    assert fire("PreToolUse", "Edit", session="two", **edit)["permissionDecision"] == "deny"
    awm.write("src/app.py", "two\n")
    assert fire("PostToolUse", "Edit", **edit) == {}
    stray = awm.write("stray.txt", "")
    told = fire("PostToolUse", "Write", tool_input={"file_path": str(stray)})
    assert "stray.txt is outside" in told["additionalContext"]
    stray.unlink()

    blocked = fire("Stop")
    assert blocked["decision"] == "block" and awm.receipt in blocked["reason"]
    awm.verify()
    awm.done()
    assert fire("Stop") == {}
    awm.write("src/app.py", "three\n")
    assert fire("Stop")["decision"] == "block"
    assert fire("Stop", stop_hook_active=True) == fire("Stop") == {}
    awm.write("src/app.py", "four\n")
    assert fire("Stop")["decision"] == "block"
    assert awm.raw("hook", "stop-guard", input="[").returncode == 1


def test_codex_cannot_stop_before_done(awm):
    apply(awm, "codex-hooks")
    put_on_path(awm, "awm")
    fire = harness(awm, ".codex/hooks.json")
    assert "awm context" in fire("SessionStart")["additionalContext"]
    awm.open()
    awm.write("src/app.py", "two\n")

    assert "src/app.py" in fire("UserPromptSubmit")["additionalContext"]
    assert fire("Stop")["decision"] == "block"
    awm.verify()
    awm.done()
    assert fire("Stop") == {}


def test_the_plan_check_refuses_a_thin_feature_and_passes_the_documented_one(folder):
    folder.git("init", "-q")
    folder.write("src/a", "")
    apply(folder, "detailed-planning-enforcement")
    put_on_path(folder, "awm")
    folder.open()
    folder.work("--plan-json", {"kind": "feature"}, "--tasks-json", [task("a", depends_on=["b"])])

    said = folder.verify()["results"][0]["stdout_excerpt"]

    for lack in ("objective", "stage:refined-spec", "a needs acceptance_criteria", "a names b"):
        assert lack in said
    assert "feature-plan-validate did not pass" in folder.task("verify:tests")["blocked_reason"]
    folder.work("--mode=replace")
    example = (folder.root / "docs/feature-plans.md").read_text().split("```")[1][len("sh") :]
    shell(folder, f"RECEIPT={folder.receipt}{example}")
    assert "follows" in folder.verify()["results"][0]["stdout_excerpt"]
