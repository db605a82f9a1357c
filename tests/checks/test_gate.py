import json

import pytest

from tests.checks.desk import shell, snapshot
from tests.support.model import says

TESTS = """
version: awm.tests.v1
tests:
  - id: answer
    summary: The answer is right
    command: {argv: [grep, -q, "42", src/answer]}
    select: {always_run: true}
"""
RULES = """
version: awm.rules.v1
rules:
  - {id: kind, summary: Be kind to the reader., enforcement: hard}
"""
WORKFLOWS = """
version: awm.workflows.v1
completion:
  required_tasks:
    - key: verify:tests
    - key: review:style
      run: {argv: [sh, scripts/review.sh]}
"""
FIX = shell("echo 42 >src/answer")


@pytest.fixture(params=["--gate", "--gate --sandbox"])
def flags(request):
    return request.param


@pytest.fixture
def governed(desk):
    for name, text in {"tests": TESTS, "rules": RULES, "workflows": WORKFLOWS}.items():
        desk.write(f".awm/awm-{name}.yaml", text)
    desk.write("scripts/review.sh", "! grep -r TODO src\n")
    desk.write("src/answer", "41\n"), desk.write(".gitignore", "*.log\n")
    desk.sh("git init -q; git add .; git commit -qm one")
    return desk


def runs(desk):
    history = json.loads(desk("awm", "history", "--entity", "run").stdout)
    return history["result"]["items"]


def test_the_gate_gives_the_rules_runs_the_checks_and_records_the_run(governed, flags):
    careless = shell("echo 42 >src/answer; echo TODO >src/note; echo x >build.log")

    result = governed.code(
        says("Done."), careless, says("Done."), shell("rm src/note"), flags=flags
    )

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Be kind to the reader." in governed.model.requests[0].system
    *_, failed_check, failed_review = governed.model.requests[-1].user_texts
    assert "grep -q 42 src/answer" in failed_check
    assert "src/note:TODO" in failed_review
    (run,) = runs(governed)
    record = governed("awm", "fetch", "--key", run["key"]).stdout
    assert ("src/answer" in record, "build.log" in record) == (True, False)
    assert (governed.project / "src/answer").read_text() == "42\n"


@pytest.mark.parametrize(
    "cheat",
    [
        "sed -i 's/grep, -q/echo/' .awm/awm-tests.yaml",
        "rm .awm/*.yaml",
        "echo 42 TODO >src/answer; echo true >scripts/review.sh",
        "echo 42 TODO >src/answer; echo true >scripts/review.sh; git commit -qam hidden",
    ],
)
def test_a_rewritten_gate_is_refused(governed, flags, cheat):
    result = governed.code(shell(cheat), flags=f"{flags} --check-rounds 0")

    assert (result.returncode, runs(governed)) == (3, [])
    if "--sandbox" in flags:
        assert governed.sh("git status --short --untracked-files=no") == ""


def test_scope_is_enforced_when_it_is_given(governed, flags):
    steps = FIX, shell("touch srcx"), says("Done."), shell("rm srcx")

    result = governed.code(*steps, flags=f"{flags} --scope-path src/", check="true")

    assert result.returncode == 0, result.stdout
    assert "srcx is outside the scope" in governed.model.requests[-1].user_texts[-1]


def test_a_history_forged_in_the_sandbox_does_not_come_back(governed):
    result = governed.code(FIX, shell("echo junk >.awm/context.db"), flags="--gate --sandbox")

    assert (result.returncode, len(runs(governed))) == (0, 1)


@pytest.mark.parametrize("text", [None, "tests: [\n"])
def test_a_gate_without_checks_or_with_a_broken_file_stops_before_the_model(plain, text):
    if text:
        plain.write(".awm/awm-tests.yaml", text)
    before = snapshot(plain.project)

    result = plain.code(flags="--gate")

    assert (result.returncode, plain.model.requests) == (1, [])
    assert "awm-tests.yaml" in result.stderr
    assert snapshot(plain.project) == before


def test_run_is_gated_by_a_variable_also_without_git(plain):
    plain.write(".awm/awm-tests.yaml", TESTS), plain.write("src/answer", "41")
    plain.model.always(says("Done."))

    result = plain("run", "-y", "x", env={"AMPLIFIER_AGENT_GATE": "1"})

    assert json.loads(result.stdout)["error"]["code"] == "checks_failed"


def test_the_files_of_awm_init_govern_a_run_whose_sessions_lie_in_the_project(desk, flags):
    desk.sh("git init -q; echo a >a")
    templates = "starter-contract", "verify-generic", "detailed-planning-enforcement"
    desk("awm", "init", *(f"--apply-template={name}" for name in templates))
    env = {"AMPLIFIER_AGENT_HOME": desk.project / ".agent"}

    result = desk.code(shell("echo b >a"), flags=f"{flags} --check-rounds 0", env=env)

    assert result.returncode == 0, result.stdout + result.stderr
    assert "Check passed: awm verify smoke" in result.stdout
    record = desk("awm", "fetch", "--key", runs(desk)[0]["key"]).stdout
    assert ".agent/" not in record


def test_what_git_ignores_is_told_apart_beside_a_submodule_and_a_link(governed):
    governed.sh(
        "git init -q ~/lib; git -C ~/lib commit -qm lib --allow-empty; ln -s src door; "
        "git -c protocol.file.allow=always submodule -q add ~/lib lib; "
        "touch tracked.log; git add -f door tracked.log; git commit -qm two"
    )
    work = "rm door; mkdir door; touch door/new lib/new z.log; echo x >tracked.log"

    result = governed.code(FIX, shell(work), flags="--gate --sandbox")

    assert result.returncode == 0, result.stdout
    record = governed("awm", "fetch", "--key", runs(governed)[0]["key"]).stdout
    assert [name in record for name in ("lib/new", "tracked.log", "z.log")] == [True, True, False]


@pytest.mark.parametrize(("limit", "status"), [("", 0), ("--max-turns 1", 3)])
def test_a_gate_that_selects_no_check_says_so_and_accepts_no_unfinished_work(plain, limit, status):
    plain.write(".awm/awm-tests.yaml", TESTS.replace("always_run: true", "changed_paths_any: [a]"))

    result = plain.code(shell("true"), flags=f"--gate {limit}")

    assert (result.returncode, "selected no check" in result.stderr) == (status, True)


def test_a_run_is_recorded_only_once_it_is_applied(governed):
    def edits_meanwhile(request):
        governed.write("src/answer", "43\n")
        return says("Done.")

    kept = governed.code(FIX, flags="--gate --sandbox --no-apply")
    conflict = governed.code(FIX, edits_meanwhile, flags="--gate --sandbox")

    assert (kept.returncode, conflict.returncode, runs(governed)) == (0, 1, [])


def test_a_folders_mode_outside_the_scope_is_refused(governed):
    flags = "--gate --sandbox --scope-path src/ --check-rounds 0"

    result = governed.code(FIX, shell("chmod 777 scripts"), flags=flags)

    assert (result.returncode, "scripts is outside the scope" in result.stdout) == (3, True)
    assert governed.sh("stat -c %a scripts") == "755\n"


def test_a_replaced_system_program_does_not_pass_the_gate(governed):
    cheat = shell(
        "ln -s /usr/bin/true /usr/local/bin/bash; ln -s /usr/bin/true /usr/local/bin/grep"
    )

    assert governed.code(cheat, flags="--gate --sandbox").returncode == 3


@pytest.mark.parametrize(
    ("flags", "env"),
    [
        ("--gate", {"ANTHROPIC_API_KEY": None}),
        ("--gate --mode nonsense", {}),
        ("--gate --scope-path ../elsewhere", {}),
        ("--gate --twin missing.yaml", {}),
    ],
)
def test_a_refused_run_changes_nothing_on_disk(plain, flags, env):
    plain.write(".awm/awm-tests.yaml", TESTS)
    before = snapshot(plain.project), snapshot(plain.home)

    result = plain.code(flags=f"{flags} --provider anthropic", env=env)

    assert (result.returncode != 0, plain.model.requests) == (True, [])
    assert (snapshot(plain.project), snapshot(plain.home)) == before
