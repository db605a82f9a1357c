"""`read_file`, `todo`, and what holds for every tool."""

import os
import sys

import pytest

from tests.support.caps import capped
from tests.support.model import calls, says


def read(path, **more):
    return calls("read_file", file_path=path, **more)


def test_pages(program, answers):
    program.write("a", "\ufeff" + "".join(f"line {n}\r\n" for n in range(1, 200_001)))
    first, middle, last, beyond = answers(
        read("a"),
        read("a", offset="150000", limit=2.0),
        read("a", offset=200_000),
        read("a", offset=200_001),
    )
    assert first.startswith("1\tline 1\n2\tline 2\n")
    assert first.endswith("2000\tline 2000\n[More follows. Continue with offset=2001.]")
    assert middle.startswith("150000\tline 150000\n150001\tline 150001\n[More")
    assert last == "200000\tline 200000"
    assert "fewer than 200001 lines" in beyond


def test_unchanged_lines_are_not_sent_twice(agent, program):
    program.write("a", "".join(f"line {n}\n" for n in range(1, 301)))
    edit = calls("edit_file", file_path="a", old_string="line 250\n", new_string="changed\n")
    shorten = calls("bash", command="sed -i '$d' a")
    start, end = read("a", limit=100), read("a", offset=201)

    results = agent.results(
        read("a"), start, start, edit, start, end, end, shorten, read("a", offset=202)
    )

    _, repeated, insisted, _, still, edited, same, _, shorter = results
    assert repeated == still and repeated.startswith("[Lines 1-100 of a are unchanged")
    assert insisted.startswith("1\tline 1\n") and "250\tchanged" in edited
    assert same.startswith("[Lines 201 to the end") and shorter.endswith("299\tline 299")


def test_lines_that_compaction_removed_are_sent_again(agent, program):
    for name in "abcdefghijkl":
        program.write(name, f"{name} sheep\n" * 1000)
    config = {"provider": {"config": {"context_window": 30_000}}}

    results = agent.results(*map(read, "abcdefghijkla"), config=config)

    assert "left out" in results[0] and results[-1].endswith("1000\ta sheep")


def test_whatever_is_at_the_path_gets_a_short_answer(program, answers):
    program.write("folder/empty", "")
    program.write("binary", b"\x7fELF\0")
    program.write("line", "x" * 5_000_000 + "\nend")
    program.write("wide", ("x" * 1000 + "\n") * 100)
    program.write("big.png", b"\x89PNG\r\n\x1a\n".ljust(3_750_001))
    os.truncate(program.write("gigabyte", "text\n" * 3000), 1 << 30)
    os.mkfifo(program.project / "pipe")
    cases = {
        "folder": "folder is a folder:\nempty",
        "folder/empty": "is empty",
        "binary": "is binary",
        "line": "line truncated; read the rest with bash]\n2\tend",
        "wide": "Continue with offset=51",
        "big.png": "scale it down",
        "gigabyte": "offset=2001",
        "pipe": "device, pipe or socket",
        "/dev/zero": "device, pipe or socket",
        "missing": "no file missing",
        "nul\0": "NUL",
    }
    results = answers(*map(read, cases), preexec_fn=capped())
    for words, answer in zip(cases.values(), results, strict=True):
        assert words in answer
        assert len(answer) < 52_000


def test_an_image_is_shown(program, model, answers):
    program.write("a.gif", b"GIF89a\0")
    answers(read("a.gif"))
    (result,) = model.requests[-1].blocks("tool_result")
    (source,) = (block["source"] for block in result["content"] if block["type"] == "image")
    assert (source["media_type"], source["data"]) == ("image/gif", "R0lGODlhAA==")


@pytest.mark.skipif(sys.platform == "darwin", reason="APFS takes only UTF-8 names")
def test_a_name_that_is_not_utf8_can_be_named_back(program, answers):
    path = program.write(os.fsdecode(b"d\xe9/caf\xe9"), "one\n")
    program.write(r"real\xe9", "backslash")
    name = r"d\xe9/caf\xe9"
    results = answers(
        calls("glob", pattern=r"d\xe9/*"),
        calls("grep", pattern="one", path=r"d\xe9"),
        calls("bash", command="ls d*/*"),
        read(r"d\xe9"),
        read(name),
        read(r"real\xe9"),
        calls("edit_file", file_path=name, old_string="one", new_string="two"),
    )
    assert results[:3] == [name, f"{name}:1:one", name]
    assert results[3:6] == ["d\\xe9 is a folder:\ncaf\\xe9", "1\tone", "1\tbackslash"]
    assert path.read_text() == "two\n"


def test_arguments_are_read_as_they_were_meant(program, answers):
    program.write("a", "text")
    meant, wrong = answers(
        calls("read_file", path="a", offset=None, limit="", why="to see"), read("a", limit="all")
    )
    assert meant == "1\ttext\n[Ignored, as read_file has no such argument: why]"
    assert "limit must be of type integer" in wrong


def test_a_missing_path_names_the_nearest_ones(program, answers):
    program.write("Shot 9.41\u202fAM.txt", "")
    program.write("src/parser.py", "")
    program.write("src/deep/[id].ts", "")
    program.write(program.home / "private/secret.txt", "")
    (program.project / "outside").symlink_to(program.home / "private")
    cases = [
        (read("Shot 9.41 AM.txt"), "Did you mean Shot 9.41\u202fAM.txt (it contains U+202F)?"),
        (read("src/Parser.py"), "Did you mean src/parser.py?"),
        (read("srcs/parser.py"), "Did you mean src/parser.py?"),
        (read("lib/[id].ts"), "Did you mean src/deep/[id].ts?"),
        (calls("grep", pattern="a", path="src/deeep"), "Did you mean src/deep?"),
        (read("unrelated"), "Use glob to look for it."),
        (read("outsid/secret.txt"), "Use glob to look for it."),
    ]
    edit = calls("edit_file", file_path="src/parsr.py", old_string="a", new_string="b")

    results = answers(*(call for call, _ in cases), approval="-n")

    for result, (_, ending) in zip(results, cases, strict=True):
        assert result.startswith("There is no file") and result.endswith(ending)
    assert answers(edit)[0].endswith("Did you mean src/parser.py?")


def test_todo(answers):
    items = [
        {"content": "a", "status": "completed"},
        {"content": "b", "status": "In Progress"},
        "c",
    ]
    empty, made, bad, listed = answers(
        calls("todo", action="list"),
        calls("todo", action="create", todos=items),
        calls("todo", action="update", todos=[{"content": "a", "status": "soon"}]),
        calls("todo", action="list"),
    )
    assert empty == "The list is empty."
    assert made == listed == "[x] a\n[>] b\n[ ] c"
    assert "pending, in_progress, completed" in bad


def test_the_first_request_is_small(agent, model):
    model.script(says("Hello."))
    agent.run()
    assert {"apply_patch", "grep", "glob"} < set(model.requests[0].tools)
    assert len(model.requests[0].raw) < 6000


def test_a_large_folder_is_listed_in_part(agent, program):
    for number in range(501):
        program.write(f"many/{number:03}", "")

    (text,) = agent.results(read("many"))

    assert text.endswith("\n498\n499\n[1 more; use glob.]")
