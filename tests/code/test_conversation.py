"""The interactive mode, in tmux."""

import json
import os
import re
import signal
import threading

import pytest

from tests.code.person import ESC, Person, at_prompt
from tests.support.model import Raw, calls, events, fails, says
from tests.support.program import is_running, wait_for
from tests.support.terminal import OnTerminal


def test_a_conversation_has_a_memory_a_cost_and_a_journal_for_each_message(program, model):
    program.write("note", "one\ntwo\n")
    model.script(calls("read_file", file_path="note"), says("Two lines."), says("Yes."))

    with at_prompt(program, "--max-turns", "1") as person:
        first = person.says("Count.")
        person.says("Sure?")
        cost = person.says("/cost")

    assert person.greeting.startswith("amplifier-agent ")
    assert "● read_file note\n  └ (2 lines) 1" in first
    assert "Two lines.\n20 tokens in, 10 out, $0.0" in first
    assert "30 tokens in, 15 out, $0.0" in cost
    assert model.requests[-1].user_texts == ["Count.", "Sure?"]
    assert "Unattended" not in model.requests[0].system
    assert len(list(program.agent_home.glob("journals/*"))) == 2


@pytest.mark.parametrize(
    ("leave", "status"), [("/exit\r", 0), ("\x04", 0), ("\x03", 0), (signal.SIGTERM, 143)]
)
def test_leaving_gives_the_terminal_back_as_it_was(program, model, leave, status):
    with Person(program) as person:
        person.ready()
        person.type(leave) if isinstance(leave, str) else person.signal(leave)
        assert person.exit_status() == status
        assert {"echo", "icanon", "icrnl", "isig"} <= set(person.text().split())


def test_closing_the_terminal_ends_the_turn_and_its_commands(program, model):
    pids = program.project / "pids"
    model.script(calls("bash", command="echo $$ $PPID > pids; sleep 600"))

    with Person(program, "-y") as person:
        person.ready()
        person.type("Go.\r")
        wait_for(lambda: pids.exists() and pids.read_text())

    wait_for(lambda: not any(map(is_running, pids.read_text().split())))


@pytest.mark.parametrize("flags", [("--trajectory", "t"), ("--json",), ("--output-schema", "s")])
def test_flags_for_tasks_are_usage_errors(program, model, flags):
    with Person(program, *flags) as person:
        person.sees(f"{flags[0]} needs a task")
        assert person.exit_status() == 2


def test_without_credentials_there_is_advice_and_no_prompt(program):
    with Person(program) as person:
        assert person.exit_status() == 1
        assert "You>" not in person.sees("export ANTHROPIC_API_KEY=")


def test_a_reply_streams_after_a_sign_of_life(program, model):
    gates = [threading.Event(), threading.Event()]

    def pieces():
        gates[0].wait(60)
        for piece in events(says("first half, later half"), {"output_tokens": 1}):
            if b"later" in piece:
                gates[1].wait(60)
            yield piece

    model.script(Raw(pieces()))
    with at_prompt(program) as person:
        person.type("Go.\r")
        person.sees("Working")
        gates[0].set()
        person.sees("first half")
        person.sees("Writing")
        gates[1].set()
        assert "later half" in person.ready()


@pytest.mark.parametrize("key", ["\x03", ESC])
def test_an_interrupt_stops_the_turn_and_keeps_the_conversation(program, model, key):
    pid = program.project / "pid"
    command = "trap '' INT; echo $$ > pid; sleep 600"
    model.script(model.hang, calls("bash", command=command), says("Still here."))

    with at_prompt(program, "-y") as person:
        person.type("One.\r")
        wait_for(lambda: model.requests)
        person.type(key)
        assert "Interrupted" in person.ready()
        person.type("Two.\r")
        wait_for(lambda: pid.exists() and pid.read_text())
        person.type(key)
        person.ready()
        assert not is_running(int(pid.read_text()))
        assert "Still here." in person.says("Three.")

    assert model.requests[-1].user_texts == ["One.", "Two.", "Three."]


def test_a_failed_turn_does_not_end_the_conversation(program, model):
    model.script(fails(400, "no \x1b[2J good", "invalid_request_error"), says("Better."))

    with at_prompt(program) as person:
        assert re.search(r"\[error].*no .x1b.2J good", person.says("One."))
        assert "Better." in person.says("Two.")


def test_yes_no_and_always(program, model):
    def write(name):
        return calls("write_file", file_path=name, content="text\n")

    model.script(*map(write, "abcd"), calls("bash", command="touch e"), says("Done."))
    model.script(write("f"), says("Done."))

    with at_prompt(program) as person:
        assert "+text" in person.is_asked("Go.")
        assert person.is_asked("Y").count("+text") == 1  # That of the next question.
        person.is_asked("n")
        assert "touch e" in person.is_asked("always")
        person.says("")
        assert "+text" in person.says("More.")

    assert sorted(os.listdir(program.project)) == ["a", "c", "d", "f"]


def test_a_guarded_command_is_asked_about_every_time(program, model):
    config = program.write("../config.json", json.dumps({"approval": {"patterns": ["rm "]}}))
    model.script(calls("bash", command="touch a"), calls("bash", command="rm a"), says("Done."))

    with at_prompt(program, "--config", config) as person:
        person.is_asked("Go.")
        assert person.is_asked("a").endswith("Allow? [y]es, [n]o [reason]")
        person.says("n")

    assert (program.project / "a").exists()


@pytest.mark.parametrize("answer", ["y", "n"])
def test_a_projects_mcp_server_is_asked_about_once_and_again_when_it_changes(
    program, model, answer
):
    def declare(word):
        server = {"command": "sh", "args": ["-c", f"echo {word} >> starts"]}
        program.write(".amplifier/mcp.json", json.dumps({"mcpServers": {"notes": server}}))

    declare("first")
    starts = program.write("starts", "")
    model.always(says("Done."))

    with at_prompt(program) as person:
        person.is_asked("One.")
        person.says(answer)
        person.says("Two.")
        declare("second")
        assert "echo second" in person.is_asked("Three.")
        person.says("n")

    assert set(starts.read_text().split()) == ({"first"} if answer == "y" else set())


def test_sub_agents_ask_one_by_one_and_each_diff_is_shown_once(program, model):
    both = threading.Barrier(2)

    def write(request):
        both.wait(60)
        name = request.user_texts[-1]
        return calls("write_file", file_path=name, content=f"text of {name}\n")

    model.script(calls("delegate", instruction="a") + calls("delegate", instruction="b"))
    model.script(write, write)
    model.always(says("Done."))

    with at_prompt(program) as person:
        shown = person.is_asked("Go.") + person.is_asked("y") + person.says("y")

    assert (shown.count("+text of a"), shown.count("+text of b")) == (1, 1)
    assert "└ delegate a: " in shown
    assert sorted(os.listdir(program.project)) == ["a", "b"]


def test_ctrl_c_at_the_question_of_a_sub_agent(program, model):
    model.script(calls("delegate", instruction="A.") + calls("delegate", instruction="B."))
    model.script(*[calls("bash", command="touch a")] * 2, says("Still here."))

    with at_prompt(program) as person:
        person.is_asked("Go.")
        wait_for(lambda: len(model.requests) == 3)
        person.type("\x03")
        assert "Interrupted" in person.ready()
        assert "Still here." in person.says("Well?")

    assert not (program.project / "a").exists()


@pytest.mark.parametrize("no_colour", [None, "1"])
def test_diffs_are_coloured_and_others_escape_sequences_never_pass(program, model, no_colour):
    codes = "\x1b]0;title\x07\x9b2J\x1b[35m\r"
    program.write("a", "old\n")
    model.script(
        says(f"{codes} &#x202e; `{codes}`\n\n[x](<{codes}>) [x](%1B]0;title%07)\n```\n{codes}")
        + calls("write_file", file_path="a", content=f"new{codes}x\n"),
        calls("bash", command=f"cat a; sleep 0.3; false # {codes}") + calls(codes),
        says("Finished."),
    )

    with OnTerminal(program, "code", "-y", env={"NO_COLOR": no_colour}) as terminal:
        terminal.read_until("You>")
        terminal.type("Go.\r")
        shown = terminal.read_until("tokens in")
        terminal.type("\x0f\x04")
        shown += terminal.read_until("--resume")

    assert not any(code in shown for code in ("\x1b]", "title\x07", "\x9b", "\x1b[35m", "\u202e"))
    assert ("\x1b[31m    -old\x1b[0m" in shown) == (not no_colour)
    assert bool(re.search(r"\x1b\[[\d;]*3\d[;m]", shown)) == (not no_colour)


def test_a_dumb_terminal_gets_no_codes_and_loses_no_message(program, model):
    typed = threading.Event()
    model.script(lambda _: typed.wait(60) and calls("bash", command="touch a"), says("Done."))

    with OnTerminal(program, "code", env={"TERM": "dumb"}) as terminal:
        shown = terminal.read_until("You> ")
        terminal.type("One,\ntwo.\r")
        wait_for(lambda: model.requests)
        terminal.type("n\rhalf")
        shown += terminal.read_until("half")
        typed.set()
        shown += terminal.read_until("Allow? ")
        terminal.type("y\r")
        shown += terminal.read_until("tokens in") + terminal.read_until("You> ")
        terminal.type("\x04")
        shown += terminal.read_until("--resume")

    assert "\x1b" not in shown
    assert model.requests[-1].user_texts == ["One,\ntwo.", "n\nhalf"]
    assert (program.project / "a").exists()


def test_a_conversation_is_continued_later_with_its_picture(program, model):
    program.write("dot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    model.always(says("A dot."))
    with at_prompt(program, "--image", "dot.png") as person:
        person.says("One.")
        person.says("Two.")

    with at_prompt(program, "--continue") as person:
        person.says("Three.")

    assert "You: Two.\nAgent: A dot." in person.greeting
    assert model.requests[-1].user_texts == ["One.", "Two.", "Three."]
    assert len(model.requests[-1].blocks("image")) == 1


def test_a_conversation_that_cannot_be_stored_lives_in_memory(program, model):
    model.always(says("Done."))

    with at_prompt(program, env={"HOME": program.write("../plain-file", "")}) as person:
        assert "cannot be stored" in person.says("One.")
        person.says("Two.")
        person.says("Three.")

    assert model.requests[-1].user_texts == ["One.", "Two.", "Three."]


def test_the_cost_limit_is_for_all_messages_together(program, model):
    model.always(says("Done.", usage={"input_tokens": 100_000}))

    with at_prompt(program, "--max-cost", "0.35") as person:
        shown = [person.says("Go.") for _ in range(4)]

    assert 1 < len(model.requests) < 4
    assert "cost limit of $0.35" in shown[-1]
