import os
import re

from tests.code.person import ESC, at_prompt
from tests.support.model import calls, says
from tests.support.program import is_running


def write(name, content):
    return calls("write_file", file_path=name, content=content)


def test_help_skills_and_commands_that_do_not_exist(program, model):
    program.write(
        ".amplifier/skills/greet/SKILL.md",
        "---\nname: greet\ndescription: Says hello.\n---\nGreet $ARGUMENTS.",
    )
    model.always(says("Done."))

    with at_prompt(program) as person:
        listed = person.says("/HELP")
        assert "no command /gret" in person.says("/gret the room")
        assert "takes nothing" in person.says("/exit now")
        person.says("/greet the room")
        person.says("/etc/hosts is odd")
        person.says("/tmp is full")
        person.says("/no-such-volume is gone")

    names = "/help /model /mode /compact /cost /undo /exit /code-review /greet"
    assert all(f"  {name} " in listed for name in names.split())
    assert model.requests[-1].user_texts == [
        "Greet the room.",
        "/etc/hosts is odd",
        "/tmp is full",
        "/no-such-volume is gone",
    ]


def test_model_and_mode_apply_to_later_turns(program, model):
    model.always(says("Done."))

    with at_prompt(program, env={"CHAT_COMPLETIONS_BASE_URL": model.url}) as person:
        assert "anthropic/claude-sonnet-5-5" in person.says("/model")
        person.says("/model claude-opus-5-5")
        assert "OPENAI_API_KEY" in person.says("/model openai some-model")
        assert "brainstorm" in person.says("/mode")
        person.says("/mode Plan")
        assert "no mode 'nope'" in person.says("/mode nope")
        person.says("One.")
        person.says("/mode off")
        person.says("Two.")
        assert "chat-completions/local" in person.says("/model chat-completions local")

    assert [request.body["model"] for request in model.requests] == ["claude-opus-5-5"] * 2
    assert ["write_file" in request.tools for request in model.requests] == [False, True]


def test_the_model_asks_before_it_leaves_the_users_mode_or_its_successor(program, model):
    model.script(calls("mode", operation="set", name="brainstorm"), says("Done."))
    model.script(calls("mode", operation="clear"), says("Done."))

    with at_prompt(program, "--mode", "plan") as person:
        assert "Leave plan mode for brainstorm mode" in person.is_asked("One.")
        person.says("y")
        assert "The mode is brainstorm." in person.says("/mode")
        assert "Leave brainstorm mode" in person.is_asked("Two.")
        person.says("y")
        assert "No mode is on." in person.says("/mode")


def test_compact_shortens_what_the_model_is_sent_and_leaves_undo_alone(program, model):
    model.script(write("a", "x"), says("word " * 2000), says("In short."), says("Done."))

    with at_prompt(program, "-y") as person:
        assert "no stored conversation" in person.says("/compact")
        person.says("One.")
        assert "Compacted the conversation" in person.says("/compact")
        assert "Undid" in person.says("/undo")
        person.says("Two.")

    assert b"In short." in model.requests[-1].raw
    assert b"word word" not in model.requests[-1].raw


def test_undo_takes_back_the_last_turn_only_and_tells_the_model(program, model):
    script = program.write("script", b"\xff old\r\n")
    script.chmod(0o755)
    program.write("doomed", "keep me").chmod(0o700)
    model.script(write("earlier", "x"), says("Done."))
    model.script(write("script", "one"), write("script", "two"))
    model.script(calls("apply_patch", type="delete_file", path="doomed"))
    model.script(calls("delegate", instruction="Write."), write("new", "x"), says("Written."))
    model.always(says("Done."))

    with at_prompt(program, "-y") as person:
        person.says("One.")
        person.says("Two.")
        assert person.says("/undo").count("Undid") == 3
        assert "nothing to undo" in person.says("/undo")
        person.says("Three.")

    assert sorted(os.listdir(program.project)) == ["doomed", "earlier", "script"]
    assert (script.read_bytes(), os.access(script, os.X_OK)) == (b"\xff old\r\n", True)
    assert (program.project / "doomed").read_text() == "keep me"
    assert (program.project / "doomed").stat().st_mode & 0o777 == 0o700
    assert b"undid your last changes to script" in model.requests[-1].raw


def test_undo_refuses_each_file_that_has_changed_since(program, model):
    other = program.write("../other", "agent")
    model.script(*(write(name, "agent") for name in ("edited", "linked", "tangled", "plain")))
    model.script(
        calls("bash", command="echo shell > tangled"),
        calls("read_file", file_path="tangled") + write("tangled", "again"),
    )
    model.script(says("Done."))

    with at_prompt(program, "-y") as person:
        person.says("Go.")
        program.write("edited", "agent and person")
        (program.project / "linked").unlink()
        (program.project / "linked").symlink_to(other)
        shown = person.says("/undo")

    assert shown.count("has changed since") == 3
    contents = {path.name: path.read_text() for path in program.project.iterdir()}
    assert contents == {"edited": "agent and person", "linked": "agent", "tangled": "again"}


def test_undo_does_not_claim_to_reach_into_a_sandbox(program, model):
    model.script(write("a", "x"), says("Done."))

    with at_prompt(program, "--sandbox", "-y") as person:
        assert "Apply? " in person.is_asked("Go.")
        assert "Kept 1 change" in person.says("")
        shown = person.says("/undo")

    assert "Undid" not in shown
    assert "--undo" in shown


def test_new_and_resume_switch_conversations_and_keep_the_cost(program, model):
    model.always(says("Done."))

    with at_prompt(program) as person:
        assert "no other conversation" in person.says("/resume")
        for topic in ("Apples.", "Pears.", "Plums."):
            person.says(topic)
            assert model.requests[-1].user_texts == [topic]
            person.says("/clear")
        listed = person.is_asked("/resume")
        assert "You: Apples." in person.says("appl")
        person.says("More.")
        assert "40 tokens in" in person.says("/cost")

    assert listed.index("Plums.") < listed.index("Pears.") < listed.index("Apples.")
    assert model.requests[-1].user_texts == ["Apples.", "More."]


def test_status_context_effort_and_init(program, model):
    program.write("big", "word " * 200 + "\n")
    model.script(calls("read_file", file_path="big"), says("Done.", usage={"input_tokens": 3000}))

    with at_prompt(program) as person:
        assert "is empty" in person.says("/context")
        assert "The levels are" in person.says("/effort extreme")
        person.says("/effort LOW")
        person.says("/init")
        status, context = person.says("/status"), person.says("/context")

    assert "AGENTS.md" in model.requests[0].user_texts[0]
    assert model.requests[0].body["output_config"]["effort"] == "low"
    assert "Effort:    low" in status
    assert f"Folder:    {program.project}" in status
    assert "3,005 of " in context
    assert re.search(r"2\d\d  Results of read_file", context)


def test_a_shell_command_and_a_failed_check_are_shared_with_the_model(program, model):
    model.always(says("Done."))

    with at_prompt(program, "-n", "--check", "test -e made") as person:
        assert "Check failed: test -e made" in person.says("/check")
        assert "    42\n  └ [Exit status 3]" in person.says("!touch made; echo $((6*7)); exit 3")
        assert "Check passed: test -e made" in person.says("/check")
        person.type("!echo started; sleep 600\r")
        person.sees("    started\n")
        person.type(ESC)
        assert "    started\nInterrupted" in person.ready()
        person.says("Well?")

    typed, check, command = model.requests[0].user_texts
    assert typed == "Well?"
    assert check.endswith("$ test -e made\n[Exit status 1]")
    assert command.endswith("42\n[Exit status 3]")


def test_diff(program, model):
    program.write("tracked", "old\n")

    with at_prompt(program) as person:
        assert "needs a git repository" in person.says("/diff")
        person.says("!git init -q; git add .")
        assert "+old" in person.says("/diff")
        person.says("!git -c user.name=t -c user.email=t@t commit -qm First")
        assert "Nothing has changed" in person.says("/diff")
        person.says("!echo new | tee tracked >other")
        assert "-old\n+new\nUntracked: other" in person.says("/diff")


def test_jobs_outlive_a_turn_and_the_model_hears_of_their_end(program, model):
    start = calls("bash", command="echo up; touch up; sleep 600", run_in_background=True)
    model.script(start, calls("bash", command="until [ -e up ]; do sleep .05; done"))
    model.always(says("Done."))

    with at_prompt(program, "-y") as person:
        person.says("One.")
        pid = re.search(r"(\d+) is running: echo up", person.says("/jobs"))[1]
        assert "\n    up" in person.says(f"/jobs {pid}")
        assert "was stopped" in person.says(f"/jobs stop {pid}")
        assert not is_running(pid)
        person.says("Two.")

    assert model.requests[-1].user_texts[-1].endswith("sleep 600) was stopped]")
