"""The line editor: what keys send to the model, and what a terminal emulator shows."""

import re
import shlex
import subprocess
import tempfile
import threading

import pytest

from tests.code.person import at_prompt
from tests.support.model import Raw, calls, events, says
from tests.support.program import need, wait_for

LEFT, UP, DOWN, DELETE = "\x1b[D", "\x1b[A", "\x1b[B", "\x1b[3~"


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_keys_and_pastes(program, model):
    long = "é line\r" * 30_000 + "end"
    cases = {
        f"tst{LEFT}{LEFT}e": "test",
        f"xab\x01{DELETE}\x05cd\x7f": "abc",
        "one two three\x17\x1bb\x0bfour": "one four",
        "cut me\x15keep \x19": "keep cut me",
        "日本語\x7f\x1b[15~": "日本",
        f"one\x1b\rtwo{UP}!": "one!\ntwo",
        pasted("one\r\n\ttwo\r\r/exit\r") + "three": "one\n\ttwo\n\n/exit\nthree",
        "unmarked\r\tpaste": "unmarked\n\tpaste",
        pasted(long): long.replace("\r", "\n"),
    }
    model.always(says("Done."))

    with at_prompt(program) as person:
        for keys, message in cases.items():
            person.says(keys)
            assert model.requests[-1].user_texts[-1] == message
        person.type("one\\\r")
        person.sees("\n     ")
        person.says("two")
        person.type("/cos\t")
        person.sees("/cost ")
        assert "tokens in" in person.says("")

    assert model.requests[-1].user_texts[-1] == "one\ntwo"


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


def ends_with(rows, expected):
    """Each expected row is a text or a pattern."""
    return len(rows) >= len(expected) and all(
        row == wanted if isinstance(wanted, str) else wanted.fullmatch(row)
        for row, wanted in zip(rows[-len(expected) :], expected, strict=True)
    )


@pytest.fixture
def tmux(program, model):
    """`code` under a shell, in 30 columns and 8 rows. Sends keys, and waits for these last rows."""
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.

        def command(*words):
            argv = [need("tmux"), "-u", "-f", "/dev/null", "-S", f"{folder}/s", *words]
            options = {"env": program.env | {"PS1": "$ "}, "cwd": program.project}
            return subprocess.check_output(argv, encoding="utf-8", **options)

        def rows():
            return command("capture-pane", "-p").rstrip().split("\n")

        def press(keys, *expected):
            command("send-keys", *keys)
            try:
                wait_for(lambda: ends_with(rows(), expected))
            except AssertionError:
                assert rows() == expected

        command("new-session", "-d", "-x", "30", "-y", "8", "bash", "--norc")
        try:
            press([f"{shlex.quote(str(program.executable))} code -y", "Enter"], "You>")
            yield press
        finally:
            command("kill-server")


def test_long_lines_wrap_and_are_edited_in_a_narrow_terminal(tmux):
    tmux(["a" * 23 + "日本 end"], "", "You> " + "a" * 23, "日本 end")
    tmux(["Home", "DC"], "", "You> " + "a" * 22 + "日", "本 end")
    tmux(["End", "C-u", "short"], "", "You> short")
    tmux(["C-u", "b" * 24 + "c" * 29 * 9], *["c" * 29] * 7)
    tmux(["Home", "X"], "You> X" + "b" * 23, "b" + "c" * 28, *["c" * 29] * 5)


def test_calls_are_cut_to_the_width_and_the_spinner_leaves_nothing(tmux, model):
    command = "sleep 0.5; echo 日本語日本語日本語日本語日本語"
    model.script(says("Wait.") + calls("bash", command=command), says("Done."))

    tmux(
        ["Go.", "Enter"],
        "Wait.",
        "● bash sleep 0.5; echo 日本…",
        "  └ 日本語日本語日本語日本語…",
        "Done.",
        "20 tokens in, 10 out, $0.0001",
        "",
        "You>",
    )


def test_the_spinner_leaves_nothing_after_wide_text_that_has_wrapped(tmux, model):
    # A column is left over in each row, where the next character does not fit.
    rows = ["a" + "日" * 14, *["本a" + "日" * 13] * 4, "本" * 10]
    paused = threading.Event()

    def pieces():
        for piece in events(says("".join(rows)) + says("."), {"output_tokens": 1}):
            if b'"."' in piece:
                paused.wait(60)
            yield piece

    model.script(Raw(pieces()))

    tmux(["Go.", "Enter"], rows[-2], re.compile("本+ . Writi.*"))
    paused.set()
    tmux([], rows[-2], "本" * 10 + ".", re.compile(".* tokens in.*"), "", "You>")


def test_a_draft_survives_ctrl_z(tmux):
    tmux(["half"], "You> half")
    tmux(["C-z"], "$")
    tmux(["fg", "Enter"], "You> half")
    tmux(["Left", "X"], "You> halXf")
