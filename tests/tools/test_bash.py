"""`bash`."""

import re

from tests.support.caps import capped
from tests.support.model import KEY, calls, says
from tests.support.program import is_running, need, wait_for


def bash(command, **more):
    return calls("bash", command=command, **more)


def test_output_and_status(program, answers):
    assert answers(
        bash("echo out; echo err >&2; exit 3"),
        bash("cd /"),
        bash("pwd"),
        bash("kill -9 $$"),
    ) == ["out\nerr\n[Exit status 3]", "(no output)", str(program.project), "[Killed by signal 9]"]


def test_nothing_waits_for_a_person_or_for_the_background(answers):
    need("git")
    commit = "git init -q; touch a; git add a; git -c user.name=a -c user.email=a@b commit"
    background, cat, git = answers(bash("sleep 600 & echo $!"), bash("cat"), bash(commit))
    assert not is_running(int(background))
    assert cat == "(no output)"
    assert "empty commit message" in git


def test_a_timeout_ends_the_tree_and_keeps_the_output(answers):
    late, alive = answers(
        bash("(sleep 600 & echo $! | tee pid; wait) & wait", timeout=2),
        bash("ps -o state= -p $(cat pid) | grep -v Z"),
    )
    assert re.match(r"\d+\n\[Timed out after 2 s", late)
    assert alive == "[Exit status 1]"


def test_floods_take_bounded_memory(answers):
    full = {"full_output": True}
    line, endless, noise = answers(
        bash("printf start; head -c 200000000 /dev/zero | tr '\\0' x; printf end", **full),
        bash("yes", timeout=1),
        bash("head -c 29000 /dev/zero | LC_ALL=C tr '\\0' '\\377'", **full),
        preexec_fn=capped(megabytes=150),
    )
    assert re.match(r"startx+\n\[\.\.\. 199,970,008 bytes left out \.\.\.]\nx+end\n", line)
    assert "Timed out" in endless
    assert max(map(len, (line, endless, noise))) < 31_000


def test_truncated_output_can_be_read_in_full(agent):
    def look(request):
        path = re.search(r"All of it is in (\S+);", request.results[0])[1]
        return calls("grep", pattern="^10000$", path=path)

    truncated, found = agent.results(bash("seq 20000"), look)
    assert "\n10000\n" not in truncated
    assert found.endswith(":10000:10000")


def test_a_long_test_run_is_reduced_to_its_failures_and_its_end(program, answers):
    lines = [f"{'ok' if n % 90 else 'not ok'} {n} - handles case {n}" for n in range(1, 1001)]
    log = program.write("log", "\n".join([*lines, "# 11 of 1000 failed\n"])).read_text()

    short, full = answers(bash("cat log; exit 1"), bash("cat log", full_output=True))

    assert [line for line in lines if "not ok" in line and f"\n{line}\n" not in short] == []
    assert re.search(r"failed\n\[The output was .* All of it is in .*\n\[Exit status 1]$", short)
    assert len(short) < 4000 < 25_000 < len(full) and full == log.rstrip()


def test_a_background_command_logs_and_ends_with_the_session(agent, model):
    def look(request):
        with open(re.search(r"goes to (\S+)\. ", request.results[0])[1]) as log:
            wait_for(lambda: log.read() == "up\n")
        return says("Done.")

    model.script(bash("echo up; sleep 600", run_in_background=True), look)
    assert agent.run().error is None
    assert not is_running(int(re.search(r"process (\d+)", model.requests[-1].results[0])[1]))


def test_the_providers_key_is_passed_only_on_request(answers):
    size = bash("echo ${#ANTHROPIC_API_KEY}")
    assert answers(size) == ["0"]
    assert answers(size, env={"AMPLIFIER_AGENT_PASS_ENV": "ANTHROPIC_API_KEY"}) == [str(len(KEY))]


def test_an_overlong_command_is_refused(answers):
    assert "under 120,000 bytes" in answers(bash("#" * 120_001))[0]
