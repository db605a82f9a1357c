"""Typing while the agent works, answering its questions, and interrupting it."""

import json
import os
import threading

import pytest

from tests.code.person import ESC, at_prompt
from tests.support.model import Raw, calls, events, says
from tests.support.program import wait_for


def after(gate, reply):
    return lambda request: gate.wait(60) and reply


def test_a_message_is_queued_visibly_and_reaches_the_next_step(program, model):
    gate = threading.Event()
    program.write("notes", "Be brief.")
    model.script(after(gate, calls("bash", command="true")), says("Done."))

    with at_prompt(program, "-y") as person:
        person.type("Go.\r")
        wait_for(lambda: model.requests)
        person.type("Mind @notes.\r")
        person.sees("Queued: Mind @notes.")
        person.type("/cost\r")
        person.sees("Queued: /cost")
        gate.set()
        person.sees("Since this program started")
        shown = person.ready()

    assert "Queued" not in shown
    assert shown.index("● bash") < shown.index("You> Mind @notes.") < shown.index("Done.")
    assert len(model.requests) == 2
    assert model.requests[1].user_texts[:2] == ["Go.", "Mind @notes."]
    assert "Be brief." in model.requests[1].user_texts[2]


def test_what_is_typed_around_a_question_reaches_the_model_and_never_answers(program, model):
    gate = threading.Event()
    model.script(after(gate, calls("bash", command="touch a")), says("Done."))

    with at_prompt(program) as person:
        person.type("Go.\r")
        wait_for(lambda: model.requests)
        person.type("y\r")
        person.sees("Queued: y")
        person.type("ye")
        person.sees("You> ye")
        gate.set()
        person.sees("first send your message")
        assert "Queued: yes" in person.is_asked("s")
        assert "Queued: also this" in person.is_asked("also this")
        person.says("n")

    assert not (program.project / "a").exists()
    assert model.requests[-1].user_texts == ["Go.", "y", "yes", "also this"]


def test_a_reason_for_declining_reaches_the_model_and_the_later_calls_are_dropped(program, model):
    program.write("secret", "Not for now.")
    reply = calls("bash", command="touch a") + calls("read_file", file_path="secret")
    model.script(reply + calls("bash", command="touch b"), calls("read_file", file_path="secret"))
    model.script(says("Done."))

    with at_prompt(program) as person:
        person.is_asked("Go.")
        person.says("No, use make")

    declined, *dropped, later = model.requests[-1].results
    assert declined.endswith("The user says: use make")
    assert [result.startswith("Not run") for result in dropped] == [True, True]
    assert "Not for now." in later
    assert os.listdir(program.project) == ["secret"]


def test_the_model_keeps_the_text_of_an_interrupted_reply(program, model):
    def pieces():
        for piece in events(says("What you read|and the rest."), {"output_tokens": 1}):
            if b"the rest" in piece:
                model.closing.wait()
            yield piece

    model.script(Raw(pieces()), says("Done."))

    with at_prompt(program) as person:
        person.type("Go.\r")
        person.sees("What you read")
        person.type(ESC)
        assert "What you read\nInterrupted." in person.ready()
        person.says("continue")

    (kept,) = model.requests[-1].blocks("text", "assistant")
    assert kept["text"] == "What you read\n\n[The user interrupted this reply.]"


def test_a_command_that_wants_the_terminal_fails_at_once(program, model):
    model.script(calls("bash", command="read -r password </dev/tty"), says("Done."))

    with at_prompt(program, "-y") as person:
        person.says("Go.")

    assert "/dev/tty" in model.requests[-1].results[0]
    assert model.requests[-1].results[0].endswith("[Exit status 1]")


def test_in_a_sandbox_only_guarded_commands_and_the_diff_are_asked_about(program, model):
    config = program.write("../config.json", json.dumps({"approval": {"patterns": ["rm "]}}))
    model.script(
        calls("bash", command="echo 1 >a"), calls("write_file", file_path="b", content="2")
    )
    model.script(calls("bash", command="rm a"), says("Done."), says("Noted."))

    with at_prompt(program, "--sandbox", "--config", config) as person:
        assert "Run a command\n    rm a\n" in person.is_asked("Go.")
        assert "Apply? " in person.is_asked("n")
        assert not os.listdir(program.project)
        person.is_asked("A late message.")
        assert "Noted." in person.says("y")

    assert sorted(os.listdir(program.project)) == ["a", "b"]
    assert model.requests[-1].user_texts[-1] == "A late message."


@pytest.mark.parametrize("flag", ["-n", "--network"])
def test_a_sandbox_approves_nothing_under_no_or_with_a_network(program, model, flag):
    model.script(calls("bash", command="touch a"), says("Done."))

    with at_prompt(program, "--sandbox", flag) as person:
        if flag == "-n":
            person.says("Go.")
        else:
            person.is_asked("Go.")
            person.says("n")

    assert "declined" in model.requests[-1].results[0]


def test_a_search_of_the_history_is_not_taken_for_an_answer(program, model):
    gate = threading.Event()
    model.script(after(gate, calls("bash", command="touch a")), says("Done."))

    with at_prompt(program) as person:
        person.type("y\r")
        wait_for(lambda: model.requests)
        person.type("\x12y")
        person.sees("Search history: y")
        gate.set()
        person.sees("first send your message")
        person.type("\r")
        person.waits(lambda text: "Search history" not in text)
        assert "Queued: y" in person.is_asked("")
        person.says("n")

    assert not (program.project / "a").exists()


def test_an_interrupt_at_a_question_says_what_did_not_happen(program, model):
    model.script(calls("bash", command="touch a"), says("Done."))

    with at_prompt(program) as person:
        person.is_asked("Go.")
        person.is_asked("also this")
        person.type(ESC)
        assert "goes with your next one" in person.ready()
        person.says("Continue.")

    assert "did not run" in model.requests[-1].results[0]
    assert model.requests[-1].user_texts[-2:] == ["also this", "Continue."]
