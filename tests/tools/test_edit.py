"""`edit_file` and `write_file`."""

import os
import random

import pytest

from tests.support.caps import capped
from tests.support.model import KEY, calls

BOM = b"\xef\xbb\xbf"


def edit(path, old, new, **more):
    return calls("edit_file", file_path=path, old_string=old, new_string=new, **more)


def write(path, content):
    return calls("write_file", file_path=path, content=content)


KEPT = {
    "crlf": (b"a\r\nb\r\nc\r\n", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc\r\n"),
    "crlf, one line to two": (b"a\r\nb", "b", "b\nc", b"a\r\nb\r\nc"),
    "crlf, from a line's end": (b"a\r\nb\r\n", "\nb", "", b"a\r\n"),
    "crlf quoted": (b"a\r\nb\r\n", "a\r\nb", "x\r\ny", b"x\r\ny\r\n"),
    "mixed": (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "x\na\nB\nc\n", b"x\r\na\r\nB\nc\r\nd\n"),
    "bom": (BOM + b"a\nb\n", "a\nb", "x", BOM + b"x\n"),
    "latin-1": (b"caf\xe9\r\nb\r\nc\r\n", "b\nc", "x", b"caf\xe9\r\nx\r\n"),
    "latin-1 quoted": (b"caf\xe9 = 1\n", r"caf\xe9 = 1", r"caf\xe9 = \xfc", b"caf\xe9 = \xfc\n"),
    "an escape in the source": (b'\xe9 "\\xff" a', r'"\xff" a', r'"\xff" b', b'\xe9 "\\xff" b'),
    "an escape in UTF-8": (b"a", "a", r"\xe9", rb"\xe9"),
    "other breaks": ("a\rb\f\u2028c\n".encode(), "c", "d", "a\rb\f\u2028d\n".encode()),
    "empty": (b"", "", "a\n", b"a\n"),
}


def test_an_edit_keeps_every_other_byte(program, answers):
    for name, case in KEPT.items():
        program.write(name, case[0])
    answers(*(edit(name, old, new) for name, (_, old, new, _) in KEPT.items()))
    found = {name: (program.project / name).read_bytes() for name in KEPT}
    assert found == {name: case[3] for name, case in KEPT.items()}


def test_random_edits_and_patches_keep_every_other_byte(program, answers):
    rng = random.Random(7)
    expected, changes = {}, []
    for name in map(str, range(150)):
        styles = rng.choice([[b"\n"], [b"\r\n"], [b"\n", b"\r\n"]])
        words = rng.choice([[b"", b"\xe9", b"\xff\xfe"], [b"", "é\u2028".encode(), b"\r.", b"\f"]])
        lines = [b"<%d>%s" % (n, rng.choice(words)) for n in range(rng.randint(1, 12))]
        endings = [*rng.choices(styles, k=len(lines) - 1), rng.choice([*styles, b""])]
        bom = rng.choice([b"", BOM])
        program.write(name, bom + b"".join(map(bytes.__add__, lines, endings)))
        at = rng.randrange(len(lines))
        shown = [line.decode(errors="backslashreplace") for line in lines]
        before, after = shown[max(at - 2, 0) : at], shown[at + 1 : at + 3]
        old, new = shown[at], shown[at] + "!"
        if rng.random() < 0.5:
            quoted = ("\n".join([*before, line, *after]) for line in (old, new))
            changes.append(edit(name, *quoted))
        else:
            rows = [*(f" {x}" for x in before), f"-{old}", f"+{new}", *(f" {x}" for x in after)]
            changes.append(
                calls("apply_patch", type="update_file", path=name, diff="\n".join(rows))
            )
        lines[at] += b"!"
        expected[name] = bom + b"".join(map(bytes.__add__, lines, endings))
    answers(*changes)
    assert {name: (program.project / name).read_bytes() for name in expected} == expected


def test_a_second_encoding_is_not_mixed_in(program, answers):
    path = program.write("a", b"caf\xe9\nb\n")
    shown, refusal = answers(calls("read_file", file_path="a"), edit("a", "b", "ü"))
    assert shown == "1\tcaf\\xe9\n2\tb"
    assert "not UTF-8" in refusal
    assert path.read_bytes() == b"caf\xe9\nb\n"


def test_links_and_modes_stay(program, answers):
    script = program.write("run.sh", "echo a\n")
    script.chmod(0o755)
    (program.project / "link").symlink_to("run.sh")
    os.link(program.write("one", "a"), program.project / "two")
    answers(edit("link", "a", "b"), write("link", "echo c\n"), edit("one", "a", "longer"))
    assert (program.project / "link").is_symlink()
    assert (script.read_text(), script.stat().st_mode & 0o777) == ("echo c\n", 0o755)
    assert (program.project / "two").read_text() == "longer"


def test_two_edits_in_one_reply_land_in_order(program, answers):
    path = program.write("a", "one\n")
    answers(edit("a", "one", "two"), edit("a", "two", "three"))
    assert path.read_text() == "three\n"


def test_several_matches_are_named_or_all_replaced(program, answers):
    path = program.write("a", "x = 1\r\ny\r\nx = 1\r\n")
    program.write("overlap", "a\na\na\n")
    refusal, overlap, done = answers(
        edit("a", "x = 1", "z"),
        edit("overlap", "a\na\n", "b"),
        edit("a", "x = 1", "z\nz", replace_all="True"),
    )
    assert "2 times, at lines 1, 3" in refusal
    assert "lines 1, 2" in overlap
    assert done == "Updated a. Replaced 2 occurrences, at lines 1, 3."
    assert path.read_bytes() == b"z\r\nz\r\ny\r\nz\r\nz\r\n"


def test_a_failed_edit_shows_the_nearest_text(program, answers):
    source = "".join(f"def f{n}(x):\n\treturn x + {n}\n\n" for n in range(400))
    path = program.write("a", source + "def total(items):\n\treturn sum(items)\n" + source)
    spaces, typo, numbered, done, foreign = answers(
        edit("a", "def total(items):\n    return sum(items)", "x"),
        edit("a", "def totals(item):\n\treturn sum(item)", "x"),
        edit("a", "1201\tdef total(items):", "x"),
        edit("a", "def sum_up(items):", "def total(items):"),
        edit("a", "QQQQQQ", "x"),
    )
    rows = "\n1201\tdef total(items):\n1202\t\treturn sum(items)"
    assert f"differs only in whitespace:{rows}" in spaces
    assert f"The nearest text:{rows}" in typo
    assert "Leave out the line numbers" in numbered
    assert "there already, at line 1201" in done
    assert "Nothing in the file is like it" in foreign
    assert path.read_text().count("total") == 1


@pytest.mark.parametrize("filler", ["a = a\n", "a = a;"])
def test_the_nearest_text_in_a_huge_file_is_found_quickly(program, answers, filler):
    program.write("a", filler * 3_000_000 + "rare_name = 1\n")
    short, long = answers(
        edit("a", "rare_name = 2", "x"),
        edit("a", filler * 5000 + "b", "x"),
        preexec_fn=capped(cpu_seconds=15),
    )
    assert "rare_name = 1" in short
    assert max(len(short), len(long)) < 12_000


def test_edits_that_cannot_be_made_say_why(program, answers):
    program.write("a", "text")
    program.write("wide", "text".encode("utf-16"))
    program.write("many", "a" * 100_001)
    os.truncate(program.write("huge", ""), (20 << 20) + 1)
    cases = {
        "no file missing": edit("missing", "a", "b"),
        "are the same": edit("a", "text", "text"),
        "is empty": edit("a", "", "b"),
        "UTF-16": edit("wide", "t", "b"),
        "not a regular file": edit(".", "a", "b"),
        "not the name of a file": write("new/", "a"),
        "100,000 occurrences": edit("many", "a", "b", replace_all=True),
        "add 20 MiB": edit("many", "aa", "b" * 422, replace_all=True),
        "over 20 MiB": edit("huge", "a", "b"),
        "needs the argument new_string": calls("edit_file", file_path="a", old_string="text"),
    }
    for words, answer in zip(cases, answers(*cases.values(), preexec_fn=capped()), strict=True):
        assert words in answer
    assert (program.project / "a").read_text() == "text"


def test_write_file_keeps_what_the_model_could_not_see(program, answers):
    cases = {
        "windows": (BOM + b"a\r\nb\r\n", "x\ny\n", BOM + b"x\r\ny\r\n"),
        "mixed": (b"a\r\nb\nc\r\n", "a\nb\nc\nd\n", b"a\r\nb\nc\r\nd\r\n"),
        "asked for": (b"a\n", "x\r\n", b"x\r\n"),
        "latin-1": (b"\xe9\n", "\\xe9!\n", b"\xe9!\n"),
        "binary": (b"\0\r\n", "x\n", b"x\n"),
        "emptied": (BOM + b"a", "", b""),
    }
    for name, case in cases.items():
        program.write(name, case[0])
    results = answers(*(write(name, case[1]) for name, case in cases.items()))
    assert "keeps its line endings" in results[0]
    for name, case in cases.items():
        assert (program.project / name).read_bytes() == case[2], name


def test_write_file_makes_folders(program, answers):
    results = answers(write("a/b/c", "é\ud83d"), write("a/b/c", "é\ud83d"))
    assert results == ["Created a/b/c.", "a/b/c already had this content."]
    assert (program.project / "a/b/c").read_text() == "é\ufffd"


def test_a_way_through_a_missing_folder_does_not_make_a_file_look_new(program, answers):
    path = program.write("notes", "mine\n")

    created, emptied, edited = answers(
        calls("apply_patch", type="create_file", path="missing/../notes", diff="+lost"),
        calls("edit_file", file_path="missing/../notes", old_string="", new_string="lost"),
        calls("edit_file", file_path="missing/../notes", old_string="mine", new_string="ours"),
    )

    assert "exists" in created and "old_string is empty" in emptied and "Updated" in edited
    assert path.read_text() == "ours\n"


def test_a_key_that_was_hidden_from_the_model_is_not_written_over(agent, program):
    path = program.write(".env", f"KEY={KEY}\n")

    def write_back(request):
        line = request.results[0].partition("\t")[2]
        return calls("write_file", file_path=".env", content=f"{line}\nDEBUG=1\n")

    shown, refused = agent.results(calls("read_file", file_path=".env"), write_back)

    assert KEY not in shown and "edit_file" in refused
    assert path.read_text() == f"KEY={KEY}\n"
