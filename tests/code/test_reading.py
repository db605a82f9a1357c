"""What the screen shows of replies, commands and edits."""

import threading

import pytest

from amplifier_agent.cli.code.markdown import MarkdownStream, render
from tests.code.person import at_prompt
from tests.support.model import KEY, Raw, calls, events, says
from tests.support.terminal import OnTerminal

REPLY = """# Plan

Some **bold** words, `code` and [a link](http://localhost/x) that need more than one row.

1. First item, which is long enough to be wrapped
   - nested
2. 日本語日本語日本語日本語日本語日本語日本語

> Quoted

```c
#include <stdio.h>

int *p, *q;
```

| Name | Meaning | Size |
|---|---|--:|
| a | A cell that is too long for its column | 1 |
| b | Short | 200 |
"""
AT_40_COLUMNS = """Plan

Some bold words, code and a link
(http://localhost/x) that need more
than one row.

1. First item, which is long enough to
   be wrapped
   • nested
2. 日本語日本語日本語日本語日本語日本語
   日本語

│ Quoted

  #include <stdio.h>

  int *p, *q;

Name  Meaning                      Size
────  ───────────────────────────  ────
a     A cell that is too long for     1
      its column
b     Short                         200
"""


def as_text(rows):
    return "".join("".join(text for text, _ in row).rstrip() + "\n" for row in rows)


def test_a_reply_is_rendered_and_wrapped_at_words(program, model):
    model.script(says(REPLY))

    with at_prompt(program, size=(40, 12)) as person:
        assert AT_40_COLUMNS in person.says("Go.")


@pytest.mark.parametrize("step", [1, 7, 100])
@pytest.mark.parametrize(
    "source",
    [
        REPLY,
        REPLY.replace("\n", "\r\n"),
        "Title\n===\ntext\n#hashtag\n\n\n- a\n\n  more\n\n- b\n  ```\n  x\n\n  y\n  ```\nend",
        "~~~~\n```\none\n\n\ntwo\n~~~~\n\n    indented\n\n    code\n\n```\nnever closed\nat all",
        "word " * 1000 + "\n\n|a|b|\n|-|-|\n" + "|1|2|\n" * 400,
    ],
    ids=["mixed", "crlf", "lists", "code", "long"],
)
def test_streaming_gives_the_same_rows_as_rendering_at_once(source, step):
    stream, rows = MarkdownStream(), []
    for start in range(0, len(source), step):
        rows += stream.feed(source[start : start + step], 39)
    rows += stream.finish(39)

    assert as_text(rows) == as_text(render(source, 39))


@pytest.mark.parametrize(
    "source",
    ["**" * 2000 + "word" + "**" * 2000, "> " * 30 + "word", "- " * 30 + "word"],
    ids=list("*>-"),
)
def test_deep_nesting_loses_no_text(source):
    assert "word" in "".join(filter(str.isalpha, as_text(render(source, 39))))


def test_a_table_with_too_many_columns_becomes_a_list():
    table = "|Alpha|Beta|Gamma|\n|-|-|-|\n|first cell|second cell|third cell|"

    assert as_text(render(table, 20)) == "Alpha: first cell\nBeta: second cell\nGamma: third cell\n"


def test_a_code_block_reaches_the_scrollback_before_it_ends(program, model):
    gate, code = threading.Event(), "".join(f"line {n}\n" for n in range(40))

    def pieces():
        for piece in events(says(f"```\n{code}") + says("```"), {"output_tokens": 1}):
            if b'"`"' in piece:
                gate.wait(60)
            yield piece

    model.script(Raw(pieces()))
    with at_prompt(program, size=(40, 10)) as person:
        person.type("Go.\r")
        assert "  line 0\n" in person.sees("line 39")
        gate.set()
        assert person.ready().count("line") == 40


def test_a_command_shows_its_end_live_and_after_a_failure_and_all_on_ctrl_o(program, model):
    program.write("key", KEY)
    command = (
        "seq 5000; cat key; printf '\\n1%%\\r9%%\\n'; until [ -e go ]; do sleep .05; done; false"
    )
    model.script(calls("bash", command=command), says("Done."))

    with at_prompt(program, "-y") as person:
        person.type("Go.\r")
        live = person.sees("    4998\n    4999\n    5000\n    [key hidden]\n    9%\n")
        program.write("go", "")
        shown = person.ready()
        person.type("\x0f")
        whole = person.ready()

    assert "4997" not in live
    assert "4,992 more lines (Ctrl-O)\n    4993\n" in shown
    assert "    9%\n  └ [Exit status 1]" in shown
    assert "\n".join(map(str, range(1, 5001))) in whole


def test_the_checklist_and_the_status_line(program, model):
    states = {"Read": "completed", "Fix": "in_progress", "Test": "pending"}
    todos = [{"content": content, "status": status} for content, status in states.items()]
    server = calls("bash", command="sleep 600", run_in_background=True)
    model.script(calls("todo", action="create", todos=todos) + server)
    model.script(says("Done.", usage={"input_tokens": 100_000}))

    with at_prompt(program, "-y") as person:
        assert "● todo\n  ✓ Read\n  ▸ Fix\n  ☐ Test\n" in person.says("Go.")
        person.says("/mode plan")
        status = person.text().split("\n")[-1]

    assert status == "anthropic/claude-sonnet-5-5 · plan · 10% context · $0.20 · 1 job"


def test_the_bell_rings_for_a_question_and_not_for_a_short_turn(program, model):
    model.script(says("Done."), calls("bash", command="true"), says("Done."))

    with OnTerminal(program, "code") as terminal:
        terminal.type("One.\r")
        terminal.read_until("tokens in")
        terminal.type("Two.\r")
        before, asking = terminal.read_until("Two."), terminal.read_until("Allow?")
        terminal.type("y\r")
        terminal.read_until("tokens in")
        terminal.type("\x04")

    assert (before.count("\a"), asking.count("\a")) == (0, 1)


def test_a_table_that_would_lose_cells_is_shown_as_written():
    table = "| a | b |\n|---|---|\n| `x || y` | third |\n"

    assert as_text(render(table, 40)) == table
