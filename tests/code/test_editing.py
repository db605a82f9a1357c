"""The input: what keys send to the model, and what the screen shows of a draft."""

import shlex
import subprocess

from tests.code.person import DOWN, LEFT, UP, Tmux, at_prompt, pasted
from tests.support.model import says

DELETE = "\x1b[3~"


def test_keys_and_pastes(program, model):
    long = "é line\r" * 30_000 + "end"
    cases = {
        f"tst{LEFT}{LEFT}e": "test",
        f"xab\x01{DELETE}\x05cd\x7f": "abc",
        "one two three\x17\x1bb\x0bfour": "one four",
        "cut me\x15keep \x19": "keep cut me",
        "日本語\x7f\x1b[15~": "日本",
        "a🇫🇷👩‍💻e\u0301\x7f\x7f\x7fb": "ab",
        f"a🇫🇷🇩🇪{LEFT}{LEFT}{DELETE}": "a🇩🇪",
        "half-written\x03whole": "whole",
        f"one\x1b\rtwo{UP}!": "one!\ntwo",
        "shift\x1b[13;2uenter\x1b[27;2;13~twice": "shift\nenter\ntwice",
        pasted("one\r\n\ttwo\r\r/exit\r") + "three": "one\n\ttwo\n\n/exit\nthree",
        pasted("C:\\temp\\"): "C:\\temp\\",
        "unmarked\r\tpaste": "unmarked\n\tpaste",
        pasted(long): long.replace("\r", "\n"),
    }
    model.always(says("Done."))

    with at_prompt(program) as person:
        for keys, message in cases.items():
            person.says(keys)
            assert model.requests[-1].user_texts[-1] == message
        person.type("first\\\r")
        person.sees("You> first\n\n")
        person.says("second")
        person.type("/cos\t")
        person.sees("You> /cost")
        assert "tokens in" in person.says("")

    assert model.requests[-1].user_texts[-1] == "first\nsecond"


def test_what_is_typed_while_the_program_starts_is_kept(program, model):
    model.always(says("Done."))
    script = f"read -rn1; exec {shlex.quote(str(program.executable))} code"

    with Tmux(script, program.env, program.project, (80, 24)) as tmux:
        tmux.type(".Early.\r")
        assert tmux.sees("tokens in").count("You> Early.") == 1

    assert model.requests[0].user_texts == ["Early."]


def test_history_is_private_and_outlives_the_program(program, model):
    model.always(says("Done."))
    with at_prompt(program) as person:
        person.says("One.")
        person.says("Two.")

    with at_prompt(program) as person:
        person.says(f"{UP}{UP}{UP}")
        person.says(f"Draft.{UP}{DOWN}")

    assert model.requests[-1].user_texts == ["One.", "Draft."]
    assert (program.agent_home / "state/prompt-history.jsonl").stat().st_mode & 0o077 == 0


def test_history_forgets_past_its_limits(program, model):
    lines = "".join(f'{{"format":1,"text":"old {n}"}}\n' for n in range(2001))
    path = program.write(program.agent_home / "state/prompt-history.jsonl", lines)
    model.always(says("Done."))

    with at_prompt(program) as person:
        person.says(pasted("x" * 10_001))

    assert path.read_text().splitlines() == lines.splitlines()[-1000:]


def test_ctrl_r_searches_the_history_and_ctrl_g_opens_an_editor(program, model):
    editor = program.write("../editor", '#!/bin/sh\nsed -i s/draft/edited/ "$1"\n')
    editor.chmod(0o755)
    model.always(says("Done."))

    with at_prompt(program, env={"EDITOR": editor}) as person:
        person.says("Find the needle.")
        person.says("Other.")
        person.type("\x12NEED")
        person.sees("Search history: NEED")
        person.type("\r")
        person.waits(lambda text: "Search history" not in text)
        person.says("")
        person.type("My draft.\x07")
        person.sees("You> My edited.")
        person.says("")

    assert model.requests[-1].user_texts[2:] == ["Find the needle.", "My edited."]


def test_narrowing_the_window_leaves_one_draft_and_all_of_the_conversation(program, model):
    model.always(says("The answer."))

    with at_prompt(program, size=(80, 24)) as person:
        person.says("Ask.")
        person.type("START " + "word " * 30 + "END")
        person.sees("END")
        for columns in (50, 30, 70):
            person("resize-window", "-x", str(columns))
            first_row = ("You> START " + "word " * 30)[:columns].rstrip() + "\n     "
            text = person.sees(first_row)
            assert [text.count(part) for part in ("START", "The answer.", "$0.0001")] == [1, 1, 1]
        person.type("\x03")


def test_a_draft_survives_ctrl_z(program, model):
    with Tmux("PS1='$ ' exec bash --norc", program.env, program.project, (60, 12)) as tmux:
        tmux.type(f"{shlex.quote(str(program.executable))} code\r")
        tmux.sees("You>\nanthropic")
        tmux.type("half\x1a")
        tmux.sees("Stopped")
        tmux.type("fg\r")
        tmux.sees("You> half\nanthropic")
        tmux.type(f"{LEFT}X")
        tmux.sees("You> halXf")


def test_mentions_complete_and_attach_and_a_dragged_image_is_attached(program, model):
    program.write("src/deep/my notes.txt", b"\xef\xbb\xbfFrom the file.\n")
    program.write("big", "x" * 100_001)
    image = program.write("../Screen Shot.png", b"\x89PNG\r\n\x1a\n" + bytes(20))
    subprocess.run(["git", "init", "-q"], cwd=program.project, check=True)
    model.always(says("Done."))

    with at_prompt(program) as person:
        person.type("See @notes\t")
        person.sees('You> See @"src/deep/my notes.txt"')
        shown = person.says("and @big, me@src or @nobody")
        texts = model.requests[-1].user_texts
        person.says("Look:" + pasted(str(image).replace(" ", "\\ ") + " "))

    assert "Cannot attach big: it is over 100,000 bytes" in shown
    assert texts[-2].endswith("@nobody")
    assert "my notes.txt:]\nFrom the file.\n[" in texts[-1]
    assert len(model.requests[-1].blocks("image")) == 1
