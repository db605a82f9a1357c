import json

import pytest

import amplifier_agent
from tests.checks.desk import shell, snapshot
from tests.support.model import KEY, calls, fails, says


def test_a_false_done_is_sent_back_and_fixed(desk):
    file = desk.write("answer", "41\n")

    result = desk.code(
        says("Done, truly."), shell("echo 42 >answer"), check="cat answer; grep 42 answer"
    )

    assert (result.returncode, file.read_text()) == (0, "42\n")
    assert (
        "$ cat answer; grep 42 answer\n41\n[Exit status 1]" in desk.model.requests[1].user_texts[-1]
    )
    assert "M answer" in result.stdout + result.stderr


def test_failing_work_leaves_the_tree_as_it_was(desk):
    desk.write("kept", "old\n"), desk.write("sub/gone", "x")
    before = snapshot(desk.project)

    result = desk.code(shell("echo new >kept; rm -r sub; touch added"), check="false")

    assert result.returncode == 3
    assert snapshot(desk.project) == before
    assert len(desk.model.requests) == 3
    assert "-old\n+new\n" in desk("sessions", "diff", result.session).stdout


def test_without_a_sandbox_the_edits_stay(plain):
    flags = "--check true --check-rounds 0"

    result = plain.code(shell("touch made"), flags=flags, check="echo broken; exit 7")

    assert (result.returncode, len(plain.model.requests)) == (3, 2)
    assert (plain.project / "made").exists()
    assert "Check passed: true" in result.stdout
    assert "Check failed: echo broken" in result.stdout


@pytest.mark.parametrize(("check", "status"), [("test -e made", 0), ("false", 3)])
def test_the_checks_decide_when_a_limit_ends_the_work(desk, check, status):
    steps = shell("touch made"), shell("touch never")

    result = desk.code(*steps, flags="--sandbox --max-turns 2", check=check)

    assert (result.returncode, len(desk.model.requests)) == (status, 2)
    assert list(snapshot(desk.project)) == ["made"] * (status == 0)


@pytest.mark.parametrize("ending", [shell("true"), fails(401)])
def test_unfinished_work_without_checks_is_only_kept(desk, ending):
    result = desk.code(shell("touch half"), ending, flags="--sandbox --max-turns 2")

    assert (result.returncode, snapshot(desk.project)) == (1, {})
    assert "half" in desk("sessions", "diff", result.session).stdout


def test_a_checks_output_is_bounded_and_holds_no_key(plain):
    plain.write("config", KEY)

    result = plain.code(flags="--check-rounds 1", check="cat config; yes | head -c 50000000; false")

    feedback = plain.model.requests[1].user_texts[-1]
    assert (result.returncode, KEY in feedback + result.stdout) == (3, False)
    assert len(feedback) < 13_000


def test_a_check_that_hangs_fails(plain):
    result = plain.code(flags="--check-timeout 1 --check-rounds 0", check="sleep 600")

    assert (result.returncode, "Timed out" in result.stdout) == (3, True)


def test_an_answer_for_a_schema_is_validated_after_each_round(plain):
    plain.write("schema.json", '{"type": "integer"}')
    steps = says("1"), shell("touch made"), says("Fixed."), says("2")

    result = plain.code(*steps, flags="--output-schema schema.json", check="test -e made")

    assert (result.returncode, result.stdout) == (0, "2\n")


def test_results_reach_the_journal_the_trajectory_and_the_page(desk):
    result = desk.code(
        says("Done."), shell("touch made"), flags="--sandbox --trajectory ../t", check="ls made"
    )

    steps = json.loads((desk.program.folder / "t").read_text())["steps"]
    notes = [step["extra"] for step in steps if step["source"] == "system"]
    assert [note["check"]["passed"] for note in notes[:2]] == [False, True]
    assert notes[2]["changes"] == {"files": ["A made"], "applied": True}
    (journal,) = desk.program.agent_home.glob("journals/*")
    assert journal.read_text().count('"CheckFinished"') == 2
    page = desk("sessions", "export", result.session, "--format", "html").stdout
    assert all(words in page for words in ("Check failed: ls made", "Check passed", "A made"))


def test_run_takes_the_same_from_variables(desk):
    variables = {"AMPLIFIER_AGENT_SANDBOX": "1", "AMPLIFIER_AGENT_CHECK": "false\r\n\r\ntrue\r\n"}
    desk.model.script(shell("touch made"))
    desk.model.always(says("Done."))

    result = desk("run", "-y", "--display", "ndjson", "Do it.", env=variables)

    error = json.loads(result.stdout)["error"]
    assert (result.returncode, error["code"], error["classification"]) == (
        1,
        "checks_failed",
        "engine",
    )
    assert snapshot(desk.project) == {}
    events = [json.loads(line)["params"] for line in result.stderr.splitlines()]
    assert [e["check"]["passed"] for e in events if "check" in e] == [False, True]


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--check", " "], {}),
        (["--no-apply"], {}),
        (["--clean"], {}),
        (["--protect", "tests/"], {}),
        (["--sandbox", "--protect", "./tests"], {}),
        (["--setup", " "], {}),
        (["--result", "missing/result.json"], {}),
        (["--expose", "."], {}),
        (["--hide", ".env"], {}),
        (["--sandbox", "--network", "--allow-host", "a.test"], {}),
        (["--sandbox", "--allow-host", "https://a.test"], {}),
        (["--sandbox", "--max-memory", "512"], {}),
        ([], {"AMPLIFIER_AGENT_MAX_PROCESSES": "100"}),
        (["--scope-path", "src"], {}),
        (["--check", "true", "--check-rounds", "-1"], {}),
        (["--twin", "host", "--network"], {}),
        ([], {"AMPLIFIER_AGENT_SANDBOX": "ture"}),
    ],
)
def test_options_that_cannot_be_honoured_are_refused(plain, flags, variables):
    result = plain.code(flags=flags, env=variables)

    assert (result.returncode, plain.model.requests) == (2, [])


def test_the_python_api_has_the_same_options(desk):
    desk.model.script(calls("write_file", file_path="a", content="x"))
    desk.model.always(says("Done."))
    options = {"cwd": desk.project, "env": desk.program.env, "approve": True, "sandbox": True}

    with pytest.raises(amplifier_agent.TurnError) as failure:
        amplifier_agent.run("Go.", checks=["false"], check_rounds=0, session_id="s", **options)
    assert (failure.value.code, snapshot(desk.project)) == ("checks_failed", {})
    result = amplifier_agent.run("Again.", checks=["test -e a"], session_id="s", **options)

    assert result.changed_files == ("a",)
    assert (desk.project / "a").read_text() == "x"


def test_serve_refuses_to_start_without_a_sandbox_that_is_asked_for(plain):
    result = plain("serve", "chat-completions", "--port=0", env={"AMPLIFIER_AGENT_SANDBOX": "1"})

    assert (result.returncode, "checked runs" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("work", "second_check"),
    [
        ("true", "echo bad >a"),
        (
            "(until test -e /tmp/go; do sleep 0.05; done; echo bad >a) >/dev/null 2>&1 &",
            "touch /tmp/go; until grep bad a; do sleep 0.05; done",
        ),
    ],
    ids=["by a check", "in the background"],
)
def test_in_a_twin_a_file_that_changes_after_its_check_passed_is_checked_again(
    desk, work, second_check
):
    flags = ["--twin=host", "--check-rounds=0", "--check=grep good a"]

    result = desk.code(shell(f"echo good >a; {work}"), flags=flags, check=second_check)

    assert (result.returncode, snapshot(desk.project)) == (3, {})


@pytest.mark.parametrize(("ignored", "runs"), [("report", 1), ("other", 2)])
def test_in_a_twin_a_check_may_write_a_report(desk, ignored, runs):
    desk.sh(f"git init -q; echo {ignored} >.gitignore")

    result = desk.code(
        shell("touch closed; chmod 0 closed"), flags="--twin host", check="echo ran >>report"
    )

    assert (result.returncode, desk.sh("cat report")) == (0, "ran\n" * runs)
    assert ("they are not checked: report." in result.stderr) == (runs == 2)
    assert desk.sh("stat -c %a closed") == "0\n"
