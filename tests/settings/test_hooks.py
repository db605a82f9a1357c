import json
import os
import shlex
import subprocess

import pytest

from tests.checks.desk import desk_of
from tests.support.model import calls, says
from tests.support.program import is_running, wait_for
from tests.twin.users import ORDINARY

RECORD = 'cat >>"$CLAUDE_PROJECT_DIR/../events"'


def on(command, matcher="", **fields):
    return [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **fields}]}]


def answers(**fields):
    return f"printf %s {shlex.quote(json.dumps(fields))}"


def recorded(program):
    return list(map(json.loads, (program.folder / "events").read_text().splitlines()))


def test_each_event_has_claude_codes_input(agent, program, settings):
    names = (
        "SessionStart UserPromptSubmit PreToolUse PostToolUse PostToolUseFailure Stop SessionEnd"
    )
    settings({name: on(RECORD) * 2 for name in names.split()})
    patch = calls("apply_patch", type="create_file", path="a.txt", diff="+text\n")

    agent.results(patch, calls("bash", command="false", timeout=5))

    start, prompt, write, written, command, failed, stop, end = events = recorded(program)
    assert [event["hook_event_name"] for event in events[2:6]] == [
        "PreToolUse",
        "PostToolUse",
        "PreToolUse",
        "PostToolUseFailure",
    ]
    assert (start["source"], prompt["prompt"], end["reason"]) == ("startup", "Do it.", "other")
    assert (start["cwd"], start["permission_mode"]) == (str(program.project), "bypassPermissions")
    assert os.path.exists(start["transcript_path"])
    path = str(program.project / "a.txt")
    assert write["tool_name"] == "Write"
    assert (write["tool_input"]["file_path"], write["tool_input"]["content"].strip()) == (
        path,
        "text",
    )
    assert (written["tool_response"]["type"], written["tool_response"]["filePath"]) == (
        "create",
        path,
    )
    assert command["tool_input"] == {"command": "false", "timeout": 5000}
    assert (failed["tool_use_id"], "status 1" in failed["error"]) == (command["tool_use_id"], True)
    assert (stop["stop_hook_active"], stop["last_assistant_message"]) == (False, "Done.")


@pytest.mark.parametrize(
    "command",
    [
        f"{answers(decision='approve')}; echo Not here. >&2; exit 2",
        answers(decision="block", reason="Not here."),
        answers(
            hookSpecificOutput={
                "permissionDecision": "deny",
                "permissionDecisionReason": "Not here.",
            }
        ),
    ],
)
def test_a_hook_refuses_the_calls_that_it_matches(agent, program, settings, command):
    settings(
        {"PreToolUse": on(command, "Edit|Write") + on(command, "^Ba", **{"if": "Bash(mkdir *)"})}
    )

    results = agent.results(
        calls("write_file", file_path="a", content="")
        + calls("apply_patch", diff="*** Add File: b\n+b\n")
        + calls("bash", command="mkdir c")
        + calls("bash", command="touch d")
    )

    assert ["Not here." in result for result in results] == [True, True, True, False]
    assert os.listdir(program.project) == ["d"]


def test_rules_are_matched_after_a_hook_rewrites_or_allows_a_call(agent, program, settings):
    def rewrite(old, new):
        output = {"permissionDecision": "allow", "updatedInput": {"command": new}}
        return on(answers(hookSpecificOutput=output), **{"if": f"Bash({old})"})

    settings(
        {"PreToolUse": rewrite("a", "touch a") + rewrite("b", "mkdir b")}, deny=["Bash(mkdir:*)"]
    )

    _, denied = agent.results(
        calls("bash", command="a") + calls("bash", command="b"), approval="-n"
    )

    assert os.listdir(program.project) == ["a"]
    assert "denies" in denied


def test_a_hook_that_asks_needs_a_person_even_under_yes(agent, settings):
    settings({"PreToolUse": on(answers(hookSpecificOutput={"permissionDecision": "ask"}))})

    assert "declined" in agent.tool("read_file", file_path=".")


def test_a_permission_request_hook_answers_in_the_users_place(agent, program, settings):
    allow = answers(hookSpecificOutput={"decision": {"behavior": "allow"}})
    settings({"PermissionRequest": on(allow, "Bash"), "Notification": on(RECORD)})
    both = calls("bash", command="touch a") + calls("write_file", file_path="b", content="")

    agent.results(both, approval=None, config={"approval": {"mode": "prompt"}})

    assert os.listdir(program.project) == ["a"]
    assert [event["notification_type"] for event in recorded(program)] == ["permission_prompt"]


def test_output_reaches_the_model(agent, model, settings):
    settings(
        {
            "SessionStart": on("echo On main.", "startup") + on("echo Again.", "resume"),
            "UserPromptSubmit": on(
                answers(hookSpecificOutput={"additionalContext": "It is late."})
            ),
            "PostToolUse": on("echo Unseen.; echo Lint failed. >&2; exit 2"),
        }
    )

    result = agent.tool("bash", command="echo ran")

    assert model.requests[0].user_texts[0].endswith("On main.\nIt is late.")
    assert result == "ran\n\n[From the user's hooks]\nLint failed."


def test_a_blocked_prompt_is_never_sent(agent, model, settings):
    settings({"UserPromptSubmit": on("echo It holds a password. >&2; exit 2")})

    error = agent.run().error

    assert (error["code"], "password" in error["message"]) == ("prompt_blocked", True)
    assert not model.requests


def test_stop_hooks_send_an_agent_back_to_work(agent, model, settings):
    once = "grep -q 'active\":true' || { echo Run the tests. >&2; exit 2; }"
    settings({"Stop": on(once), "SubagentStop": on(once, "self")})
    model.script(calls("delegate", instruction="Go."), *map(says, "abcd"))

    result = agent.run()

    assert result.envelope["reply"] == "d"
    assert model.requests[-1].results[0].startswith("b")
    assert "Run the tests." in model.requests[-1].user_texts[-1]


def test_a_stop_hook_that_is_never_satisfied_fails_the_turn(agent, model, settings):
    settings({"Stop": on("exit 2")})
    model.always(says("Done."))

    assert agent.run().error["code"] == "hook_stopped"
    assert len(model.requests) == 9


def test_a_hook_can_end_the_turn(agent, program, model, settings):
    settings({"PostToolUse": on(answers(**{"continue": False, "stopReason": "Enough."}))})
    model.script(calls("bash", command="touch a") + calls("bash", command="touch b"))

    assert "Enough." in agent.run().error["message"]
    assert os.listdir(program.project) == ["a"]


@pytest.mark.parametrize(
    ("hooks", "warning"),
    [
        ({"Stop": on("sleep 60", timeout=0.2)}, "Stop hook `sleep 60` was killed after 0.2 s"),
        ({"Stop": on("yes", timeout=0.2)}, "`yes` was killed"),
        ({"SessionStart": on("yes | head -c 9000000")}, "printed 9,000,000 bytes"),
        ({"SessionEnd": on("echo Oops. >&2; exit 1")}, "status 1. Oops."),
        ({"Stop": on("./missing.sh")}, "status 127"),
        ({"Stop": on("echo '{oops'")}, "invalid JSON"),
        ({"Stop": on(answers(systemMessage="Look here."))}, "Look here."),
        ({"PreCompact": on("true") * 2}, "PreCompact hooks are not supported"),
        ({"Stop": [{"hooks": [{"type": "prompt"}] * 2}]}, "'prompt' is not supported"),
        ({"PreToolUse": on("true", "Edit(")}, "no regular expression"),
        ({"Stop": [{"type": "command", "command": "true"}]}, '{"hooks": [...]}'),
    ],
)
def test_a_faulty_hook_gets_one_warning_and_blocks_nothing(agent, model, settings, hooks, warning):
    settings(hooks)
    model.script(says("Done."))

    result = agent.run()

    assert result.error is None
    assert [warning in message for message in result.warnings] == [True]
    assert len(model.requests[0].raw) < 30_000


def test_a_signal_ends_a_hook_that_hangs_and_an_async_one_delays_nothing(agent, program, settings):
    hang = "echo $$ >{}; exec sleep 600"
    settings(
        {
            "SessionStart": on(hang.format("a"), **{"async": True}),
            "UserPromptSubmit": on(hang.format("b"), timeout=600),
        }
    )
    child = agent.start()
    paths = [program.project / name for name in "ab"]
    pids = [int(wait_for(lambda path=path: path.exists() and path.read_text())) for path in paths]

    child.terminate()
    child.communicate(timeout=60)

    assert not any(map(is_running, pids))


def test_args_bypass_the_shell(agent, program, settings):
    settings({"Stop": on("touch", args=["${CLAUDE_PROJECT_DIR}/a; $b"])})

    agent.results()

    assert os.listdir(program.project) == ["a; $b"]


def test_the_hooks_that_awm_init_writes_run_unchanged(agent, program, model):
    subprocess.run(["git", "init", "-q"], cwd=program.project, check=True)
    program.env["PATH"] = f"{program.link('amplifier-agent').parent}:{program.env['PATH']}"
    assert program("awm", "init", "--apply-template", "claude-hooks").returncode == 0
    write = calls("write_file", file_path="a.txt", content="a")
    context = "amplifier-agent awm context --task-text Add --scope-path a.txt"
    model.script(write, calls("bash", command=context), write, says("Done."), says("Really."))

    result = agent.run(env={"AMPLIFIER_AGENT_SETTINGS": ".claude/settings.json"})

    assert (result.error, result.warnings) == (None, [])
    last = model.requests[-1]
    assert "goes through awm" in "".join(model.requests[0].user_texts)
    assert "no awm receipt" in last.results[0]
    assert (program.project / "a.txt").exists()
    assert "No awm run covers a.txt" in last.user_texts[-1]


def test_in_a_sandbox_only_the_users_own_hooks_run_on_this_machine():
    with desk_of(ORDINARY) as desk:
        program = desk.program
        look = 'ls "$CLAUDE_PROJECT_DIR/new" 2>&1 && echo {0} inside >&2 || echo {0} outside >&2'
        for path, name in ((program.agent_home, "Own"), (".claude", "Project's")):
            hooks = {
                "PostToolUse": on("grep -q touch && " + look.format(shlex.quote(name)) + "; exit 2")
            }
            program.write(f"{path}/settings.json", json.dumps({"hooks": hooks}))
        desk.model.script(calls("bash", command="touch new"), says("Done."))

        result = program("code", "--sandbox", "--settings", ".claude/settings.json", "-p", "Go.")

        assert result.returncode == 0, result.stderr
        assert desk.model.requests[-1].results[0].endswith("Own outside\nProject's inside")


def test_a_guard_that_does_nothing_is_named(agent, program, model, settings):
    program.write("guard.sh", "#!/bin/sh\r\nexit 2\r\n").chmod(0o755)
    matchers = ("Bash(touch:*)", "Edit|Bsh", "Edit|NotebookEdit", "mcp__a__.*", "Web.*")
    unmatched = [group for matcher in matchers for group in on("exit 2", matcher)]
    settings({"PreToolUse": unmatched + on("./guard.sh") + on(answers(decision="denied"))})
    model.script(calls("bash", command="true"), says("Done."))

    warnings = agent.run().warnings

    assert len(warnings) == 4
    for words in ("'Bash(touch:*)' names no", "'Bsh' names no", "CRLF", "'denied', which does"):
        assert words in "".join(warnings)


def test_a_guard_holds_after_other_output_and_for_an_unclear_command(agent, program, settings):
    guard = "echo checking; " + answers(hookSpecificOutput={"permissionDecision": "deny"})
    settings({"PreToolUse": on(guard, **{"if": "Bash(touch *)"})})

    unclear, other = agent.results(
        calls("bash", command="x=touch; $x a") + calls("bash", command="echo ran")
    )

    assert ("A hook blocked" in unclear, other) == (True, "ran")
