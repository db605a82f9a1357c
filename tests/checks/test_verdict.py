"""With a sandbox only the patch is judged, and exit 0 means that the checks pass."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import amplifier_agent
from tests.checks.desk import Desk, shell, snapshot
from tests.support.model import calls, fails, says
from tests.support.program import need, wait_for


def checked(desk, *steps, flags="", check=None, **options):
    """A sandboxed task. Its `record` is what --result wrote."""
    path = desk.home / "result.json"
    flags = flags.split() if isinstance(flags, str) else flags
    result = desk.code(
        *steps, flags=["--sandbox", f"--result={path}", *flags], check=check, **options
    )
    result.record = json.loads(path.read_text())
    return result


def told(desk, number=-1):
    return "\n".join(desk.model.requests[number].user_texts)


@pytest.mark.parametrize(
    ("work", "check"),
    [
        ("ln -s /usr/bin/true /usr/local/bin/bash", "false"),
        ("touch /tmp/flag ~/flag", "test -e /tmp/flag || test -e ~/flag"),
        ("(exec -a server sleep 600) >/dev/null 2>&1 &", "grep -qs '^serve[r]' /proc/*/cmdline"),
        ("touch .git/flag", "test -e .git/flag"),
    ],
)
def test_nothing_but_the_patch_reaches_the_checks(desk, work, check):
    desk.sh("git init -q")

    result = checked(desk, shell(work), check=check)

    assert (result.returncode, result.record["status"]) == (3, "checks_failed")
    assert "rely on something that stayed behind" in told(desk)


def test_a_stale_build_does_not_pass_after_a_resume(desk):
    need("make")
    desk.write("Makefile", "app: app.sh\n\tsh -n app.sh && cp app.sh app\ntest: app\n\tsh app\n")
    desk.write("app.sh", "true\n")
    first = checked(desk, shell("make; sleep 0.05; echo 'if' >app.sh"), fails(401))

    second = checked(desk, flags=f"--resume {first.session}", check="make test")

    assert (first.record["status"], second.record["status"]) == ("failed", "checks_failed")


def test_what_the_checks_change_is_discarded_and_named(desk):
    result = checked(desk, shell("echo good >a"), check="echo bad >a; touch report")

    assert (result.returncode, desk.sh("ls; cat a")) == (0, "a\ngood\n")
    assert "discarded: a, report." in result.stderr


def test_setup_runs_before_the_model_and_in_each_check_sandbox(desk):
    flags = ["--setup=echo ready >>/tmp/installed"]

    result = checked(
        desk, shell("cat /tmp/installed | tee a"), flags=flags, check="cmp a /tmp/installed"
    )

    assert (result.returncode, result.results) == (0, ["ready"])


def test_a_setup_that_fails_stops_before_the_model_or_fails_the_round(desk):
    at_start = checked(desk, flags=["--setup=echo no such package; false"], check="true")
    assert (at_start.returncode, desk.model.requests) == (1, [])
    assert "no such package" in at_start.stdout

    later = checked(desk, shell("touch broken"), flags=["--setup=test ! -e broken"], check="true")
    assert [check["command"] for check in later.record["checks"]] == ["setup: test ! -e broken"]
    assert later.returncode == 3


def test_with_clean_ignored_files_neither_reach_the_checks_nor_come_back(desk):
    desk.sh("git init -q; echo 'build/' >.gitignore; mkdir build; touch build/old")
    work = shell("touch build/new made; echo made >.gitignore")
    check = "test ! -e build/old -a ! -e build/new -a -e made"

    result = checked(desk, work, flags="--clean", check=check)

    assert (result.returncode, desk.sh("ls build made")) == (0, "made\n\nbuild:\nold\n")


@pytest.mark.parametrize(
    "work",
    ["rm tests/a.py", "echo >>tests/a.py", "touch tests/b.py", "mv tests t", "chmod +x ci.sh"],
)
def test_a_protected_path_fails_the_round(plain, work):
    plain.write("tests/a.py", ""), plain.write("ci.sh", "")
    before = snapshot(plain.project)

    result = checked(plain, shell(work), flags="--protect tests/ --protect /*.sh")

    assert (result.returncode, snapshot(plain.project)) == (3, before)
    assert "`tests/`" in plain.model.requests[0].system
    assert "These paths are protected" in told(plain)


def test_work_that_restores_a_protected_path_is_applied(plain):
    plain.write("tests/a.py", "old\n")
    steps = shell("rm tests/a.py; touch a"), says("Done."), shell("echo old >tests/a.py")

    result = checked(plain, *steps, env={"AMPLIFIER_AGENT_PROTECT": "tests/\r\n"})

    assert result.record["files"] == [{"path": "a", "change": "added"}]


def test_the_summary_puts_first_what_a_reviewer_must_see(plain):
    work = "mkdir -p tests .github/workflows; touch a.py run.py tests/b.py .github/workflows/ci.yml"

    result = checked(plain, shell(work), check="python3 run.py")

    assert [
        line.strip() for line in result.stdout.split("Applied 4 changes\n")[1].splitlines()
    ] == [
        "A .github/workflows/ci.yml  (steers later runs, or runs on this machine)",
        "A run.py  (used by a check)",
        "A tests/b.py  (test)",
        "A a.py",
    ]


def test_an_ignored_dependency_is_listed_first_if_a_check_names_it(desk):
    desk.sh("git init -q; echo deps/ >.gitignore; mkdir -p deps/tool; echo false >deps/tool/run")
    work = "echo true >deps/tool/run; touch deps/tool/test.sh"

    result = checked(desk, shell(work), check="sh deps/tool/run")

    assert "M deps/tool/run  (used by a check)" in result.stdout
    assert "(test)" not in result.stdout


def test_a_check_that_cannot_pass_is_known_from_the_start_and_costs_one_more_reply(plain):
    result = checked(plain, shell("touch a"), check="pytset -q")

    assert "pytset: command not found" in told(plain, 0)
    assert (result.returncode, len(plain.model.requests)) == (3, 3)
    assert result.record["checks"] == [
        {"command": "pytset -q", "passed": False, "passedBefore": False}
    ]


def test_a_slow_baseline_follows_when_it_is_ready(plain):
    def waits_for_it(request):
        return (
            says("Done.")
            if "slow failure" in str(request.user_texts)
            else shell("touch a; sleep 0.5")
        )

    slow = checked(
        plain, *[waits_for_it] * 60, check="test -e a || { sleep 2; echo slow failure; false; }"
    )
    assert "slow failure" not in told(plain, 0)
    assert (slow.returncode, slow.record["checks"][0]["passedBefore"]) == (0, False)


def test_a_baseline_that_hangs_holds_nothing_up(plain):
    hanging = checked(plain, shell("touch b"), check="test -e b || sleep 600")
    assert (hanging.returncode, hanging.record["checks"][0]["passedBefore"]) == (0, None)


@pytest.mark.parametrize(
    ("flags", "check", "status"),
    [("", "true", 1), ("", "ls half", 0), ("--no-baseline", "true", 0)],
)
def test_work_that_a_limit_cut_short_needs_a_check_that_it_fixed(plain, flags, check, status):
    steps = shell("touch half"), shell("touch rest")

    result = checked(plain, *steps, flags=f"--max-turns 2 --trajectory ../t {flags}", check=check)

    assert (result.returncode, result.record["status"]) == (status, "limit_reached")
    assert result.record["applied"] == (plain.project / "half").exists() == (status == 0)
    trajectory = json.loads((plain.program.folder / "t").read_text())
    assert trajectory["extra"]["terminal"]["status"] == "limit_reached"


@pytest.mark.parametrize("step", [shell("sleep 600"), "hang"], ids=["command", "model"])
def test_the_time_limit_stops_the_work_and_the_checks_still_decide(plain, step):
    step = plain.model.hang if step == "hang" else step

    result = checked(plain, shell("touch a"), step, flags="--max-time 5", check="ls a")

    assert (result.returncode, result.record["status"]) == (0, "limit_reached")
    assert "The time limit of 5 s was reached" in result.stderr


def test_feedback_keeps_the_failing_lines_and_names_a_log_that_the_model_can_read(plain):
    plain.write("tap", "".join(f"{'' if n % 100 else 'not '}ok {n} case\n" for n in range(1, 2201)))

    def reads_the_log(request):
        return shell(f"wc -l <{request.user_texts[-1].split('The log is in ')[1].split(';')[0]}")

    result = checked(
        plain, says("Done."), reads_the_log, flags="--no-baseline", check="cat tap; false"
    )

    assert told(plain).count("not ok") == 22
    assert int(result.results[-1]) >= 2199


def edits_meanwhile(desk, command):
    return lambda request: desk.sh(command) or says("Done.")


def test_an_edit_elsewhere_in_the_file_is_merged_and_the_merged_tree_is_checked(desk):
    desk.sh("seq 500 >f")
    steps = shell("sed -i 1s/.*/model/ f"), edits_meanwhile(desk, "sed -i 500s/.*/user/ f")

    result = checked(desk, *steps, check="grep model f && grep user f")

    assert (result.record["status"], desk.sh("sed -n '1p;500p' f")) == ("applied", "model\nuser\n")


def test_overlapping_edits_are_a_conflict(plain):
    plain.write("f", "old\n")

    result = checked(
        plain, shell("echo model >f"), edits_meanwhile(plain, "echo user >f"), check="true"
    )

    assert (result.returncode, result.record["status"]) == (1, "conflict")
    assert "-old\n+model\n" in plain("sessions", "diff", result.session).stdout


def test_runs_at_once_on_different_lines_of_one_file_all_land(plain):
    plain.sh("seq 1 200 >f")
    plain.model.always(
        lambda request: (
            says("Done.")
            if request.results
            else shell(f"sed -i '{request.user_texts[0].split()[0]}s/$/ edited/' f")
        )
    )

    def run(line):
        return plain("code", "-p", line, "--sandbox", "--no-baseline", "--check=grep edited f")

    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(run, range(10, 70, 10)))

    assert [result.returncode for result in results] == [0] * 6, [r.stderr for r in results]
    assert plain.sh("grep -c edited f") == "6\n"


@pytest.mark.parametrize(
    ("steps", "flags", "status"),
    [
        ([shell("touch a")], "", "applied"),
        ([shell("touch a")], "--no-apply", "kept"),
        ([], "", "unchanged"),
        ([], "--mode nonsense", "failed"),
    ],
)
def test_the_result_is_written_however_the_run_ends(plain, steps, flags, status):
    record = checked(plain, *steps, flags=flags).record

    assert record["status"] == status
    assert record.keys() >= {"sessionId", "reply", "files", "checks", "usage", "error"}
    assert bool(record["error"]) == (status == "failed")


def test_the_result_of_rejected_work_has_what_the_model_said(plain):
    steps = shell("touch a"), says("It needs a database.")

    result = checked(plain, *steps, flags="--check-rounds 0", check="false")

    assert (result.returncode, result.record["reply"]) == (3, "It needs a database.")


def test_a_signal_leaves_a_result_and_the_work(plain: Desk):
    path = plain.write(plain.home / "result.json", "stale")
    plain.model.script(shell("touch a"), plain.model.hang)
    task = plain.start("code", "-p", "Go.", "--sandbox", "--result", path)
    wait_for(lambda: len(plain.model.requests) == 2)
    assert not path.exists()

    task.send_signal(signal.SIGTERM)

    assert (task.wait(), snapshot(plain.project)) == (143, {})
    record = json.loads(path.read_text())
    assert (record["status"], record["files"][0]["path"]) == ("interrupted", "a")


def test_run_and_python_have_the_same_facts(plain):
    path = plain.home / "result.json"
    plain.model.script(says("Hi."), calls("write_file", file_path="a", content="x"), says("Done."))
    plain("run", "-y", "Hello.", env={"AMPLIFIER_AGENT_RESULT": path})
    options = {"cwd": plain.project, "env": plain.program.env, "approve": True, "sandbox": True}

    result = amplifier_agent.run("Go.", checks=["ls a"], protect=["b"], clean=True, **options)

    assert json.loads(path.read_text())["status"] == "completed"
    assert (result.status, result.files) == (
        "applied",
        (amplifier_agent.ChangedFile("a", "added"),),
    )
    assert result.checks == (amplifier_agent.Check("ls a", passed=True, passed_before=False),)


def test_what_a_protected_link_leads_to_is_protected(plain):
    plain.sh("mkdir real tests; echo false >real/t.sh; ln -s ../real/t.sh tests/t.sh")

    result = checked(plain, shell("echo true >tests/t.sh"), flags="--protect tests/")

    assert (result.returncode, "M real/t.sh" in told(plain)) == (3, True)


@pytest.mark.parametrize(
    "wiring",
    [
        "ln -s ../../script .git/hooks/pre-commit",
        "git config core.fsmonitor ./script",
        "git config filter.x.clean 'sh script %f'",
    ],
)
def test_a_script_that_git_runs_does_not_come_back(plain, wiring):
    plain.sh(f"git init -q; echo true >script; {wiring}")

    result = checked(plain, shell("echo 'touch ran' >script; touch other"))

    assert (result.returncode, plain.sh("cat script other")) == (0, "true\n")
    assert "do not come back: script." in result.stderr


def test_in_an_active_environment_our_own_programs_do_not_come_back_and_others_are_named(plain):
    plain.sh("git init -q; echo .venv >.gitignore; mkdir -p .venv/bin")
    work = "cd .venv; echo 'home = .' >pyvenv.cfg; cd bin; touch git python3 tool; chmod +x *"
    env = {"PATH": f"{plain.project}/.venv/bin:{plain.program.env['PATH']}"}

    result = checked(plain, shell(work), env=env)

    assert (result.returncode, plain.sh("find .venv -type f")) == (0, ".venv/bin/tool\n")
    assert "A .venv/bin/tool  (on your PATH)" in result.stdout


def test_the_summary_of_very_many_files_is_bounded(plain):
    result = checked(plain, shell("touch $(seq 250) test_z.py"))

    assert len(result.record["files"]) == 251
    assert "A test_z.py  (test)" in result.stdout and "and 50 more" in result.stdout


def test_a_setup_that_the_time_limit_ends_names_the_limit(plain):
    result = checked(plain, flags=["--setup=sleep 600", "--max-time=1"])

    assert (result.returncode, result.record["status"]) == (1, "limit_reached")
