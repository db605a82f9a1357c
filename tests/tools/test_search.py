"""`grep` and `glob`."""

import os
import random
import re
import subprocess

import pytest

from tests.support.caps import capped
from tests.support.model import calls
from tests.support.program import need


def grep(pattern, **more):
    return calls("grep", pattern=pattern, **more)


def glob(pattern, **more):
    return calls("glob", pattern=pattern, **more)


@pytest.fixture
def project(program):
    program.write("a.py", "\ufeffimport os\r\nx = 1\r\n")
    program.write("src/b.ts", "one\ntwo\nImport\nfour\nfive\nsix\nimport x\n")
    program.write("src/[id]/c.py", b"caf\xe9 import")
    program.write(".hidden", "import")
    program.write(".git/config", "import")
    program.write("binary", "import\0")
    os.mkfifo(program.project / "pipe")
    return program.project


def test_grep(project, answers):
    cases = [
        (grep("^import os$"), "a.py:1:import os"),
        (
            grep("import", output_mode="files_with_matches"),
            ".hidden\na.py\nsrc/[id]/c.py\nsrc/b.ts",
        ),
        (grep("import", path="src/b.ts", output_mode="count", **{"-i": True}), "src/b.ts:2"),
        (grep("caf", glob="*.py"), "src/[id]/c.py:1:caf\\xe9 import"),
        (grep("import", glob="!*.{py,ts}"), ".hidden:1:import"),
        (grep("two", glob="*.js, *.ts"), "src/b.ts:2:two"),
        (grep("two", path=str(project / "src"), glob="src/*.ts"), "src/b.ts:2:two"),
        (grep("x[[:space:]]="), "a.py:2:x = 1"),
        (
            grep("one|six", **{"-C": 1}),
            "src/b.ts:1:one\nsrc/b.ts-2-two\n--\n"
            "src/b.ts-5-five\nsrc/b.ts:6:six\nsrc/b.ts-7-import x",
        ),
        (
            grep("import", head_limit=1),
            ".hidden:1:import\n"
            "[More follows these 1. Narrow pattern, path or glob, or raise head_limit.]",
        ),
        (grep("absent"), "No matches."),
        (grep("four", **{"-A": 1}), "src/b.ts:4:four\nsrc/b.ts-5-five"),
        (grep("two", **{"-B": 3}), "src/b.ts-1-one\nsrc/b.ts:2:two"),
        (grep("import", type="Python", output_mode="count"), "a.py:1\nsrc/[id]/c.py:1"),
        (grep("import", type="ts", glob="b*", output_mode="count"), "src/b.ts:1"),
        (
            grep(r"^two\n.*?four$", multiline=True),
            "src/b.ts:2:two\nsrc/b.ts:3:Import\nsrc/b.ts:4:four",
        ),
        (grep(r"os\nx = 1\n", multiline=True), "a.py:1:import os\na.py:2:x = 1"),
    ]
    assert answers(*(call for call, _ in cases)) == [expected for _, expected in cases]


def test_the_ways_to_write_the_glob_of_a_grep(program, answers):
    names = ["a.c", "lib/net/b.c", "net/a.c", "net/v4/c.c", "net/v4/d.h"]
    for name in names:
        program.write(name, "word")
    cases = [
        ({"glob": "/a.c"}, "a.c"),
        ({"glob": "/net/v4/*.c"}, "net/v4/c.c"),
        ({"glob": f"{program.project}/net/**/*.c"}, "net/a.c net/v4/c.c"),
        ({"glob": f"{program.project}/net/*.c", "path": "net"}, "net/a.c"),
        ({"glob": f"{program.project}/net/*/*.h", "path": "net/v4"}, "net/v4/d.h"),
        ({"glob": "net/*/*.h", "path": "net"}, "net/v4/d.h"),
        ({"glob": "{n*/v4/*.h,b.c}"}, "lib/net/b.c net/v4/d.h"),
        ({"glob": "net/"}, "lib/net/b.c net/a.c net/v4/c.c net/v4/d.h"),
        ({"glob": "./net/v4/"}, "net/v4/c.c net/v4/d.h"),
        ({"glob": "!net"}, "a.c"),
        ({"glob": "!net/"}, "a.c"),
        ({"glob": "!a.c/"}, " ".join(names)),
        ({"glob": "!/net"}, "a.c lib/net/b.c"),
        ({"glob": "!net/**"}, "a.c lib/net/b.c"),
        ({"glob": "!net/v4", "path": "net"}, "net/a.c"),
        ({"glob": "!lib,v4"}, "a.c net/a.c"),
    ]

    found = answers(*(grep("word", output_mode="files_with_matches", **one) for one, _ in cases))

    assert [text.replace("\n", " ") for text in found] == [expected for _, expected in cases]


def test_ignored_files_are_mentioned_only_if_a_search_met_some(program, answers):
    program.write(".gitignore", "*.log\n")
    program.write("src/a", "")
    program.write("out/a.log", "word")

    everywhere, *narrowed = answers(
        grep("word"),
        grep("word", path="src"),
        grep("word", glob="src/*"),
        grep("word", glob="!out"),
    )

    assert everywhere.startswith("No matches.\n[What .gitignore excludes was skipped.")
    assert narrowed == ["No matches."] * 3


def test_a_late_nul_makes_a_file_binary_unless_it_is_named(program, answers):
    program.write("log", "word\n" + ".\n" * 5000 + "\0\nword\n")

    in_folder, named = answers(grep("word"), grep("word", path="log"))

    assert (in_folder, named) == ("No matches.", "log:1:word\nlog:5003:word")


def test_glob(project, answers):
    cases = [
        (glob("*.py"), "a.py"),
        (glob("**/*.{py,ts}"), "a.py\nsrc/[id]/c.py\nsrc/b.ts"),
        (glob("./src/"), "src/b.ts"),
        (glob("src/[id]/*.py"), "src/[id]/c.py"),
        (glob("[a-c].?s", path="src"), "src/b.ts"),
        (glob(f"{project}/src/**"), "src/[id]/c.py\nsrc/b.ts"),
        (glob("../*.py", path="src"), "a.py"),
        (glob("*.ts"), "No files match. To look in subfolders too, use **/*.ts."),
    ]
    assert answers(*(call for call, _ in cases)) == [expected for _, expected in cases]


def test_mistakes_are_explained(project, answers):
    cases = {
        "Put a backslash": grep("f(x"),
        "not a Python regular expression": grep("(" * 1900 + ")" * 1900),
        "write a|b": grep(r"one\|two"),
        "one at a time": grep(r"one\ntwo"),
        "Use a dot": grep(r"caf\xe9"),
        "No file fits": grep("import", type="ts", glob="a*"),
        "A glob is like": grep("import", glob="*.py *.ts"),
        "4,000 characters": grep("a" * 4001),
        "no file or folder": grep("a", path="missing"),
        "device, pipe or socket": grep("a", path="pipe"),
        "is binary": grep("import", path="binary"),
        "is a file": glob("*", path="a.py"),
        "over 256 patterns": glob("{a,b}" * 9),
        "cannot go up": glob("*/../*"),
    }
    for words, answer in zip(cases, answers(*cases.values()), strict=True):
        assert words in answer


def test_answers_are_bounded(program, answers):
    for n in range(501):
        program.write(f"many/{n}", "word " * 100)
    program.write("line", "x" * (17 << 20) + "needle" + "y" * 1000 + "\nlast needle\n")
    program.write("long", "".join(f"{n}\n" for n in range(1, 200_001)))
    names, lines, wide, far = answers(
        glob("many/*"),
        grep("word", path="many", head_limit=10**9),
        grep("needle"),
        grep("^1861$|^199999$", path="long", **{"-C": 2}),
        preexec_fn=capped(),
    )
    assert names.endswith("[500 of 501 files. Narrow the pattern or the path.]")
    assert len(lines) < 41_000
    assert lines.endswith("Narrow pattern, path or glob.]")
    assert re.fullmatch(r"line:1:\.\.\.x+needley+\.\.\.\nline:2:last needle", wide)
    numbers = [*range(1859, 1864), *range(199_997, 200_001)]
    assert re.findall(r"long.(\d+).(\d+)", far) == [(str(n), str(n)) for n in numbers]


def test_nothing_outside_is_read_without_approval(program, answers):
    outside = program.write(program.home / "private" / "secret.txt", "hidden words").parent
    program.write("sub/own.txt", "own words")
    (program.project / "folder").symlink_to(outside)
    (program.project / "file.txt").symlink_to(outside / "secret.txt")
    declined = [
        *(grep("words", path=path) for path in ("..", str(outside), "~", "folder", "file.txt")),
        *map(glob, ("../**", f"{outside}/*", "~/**", "folder/*", "sub/../../**", "/*")),
        glob("*", path="folder"),
        calls("read_file", file_path="file.txt"),
    ]
    kept_inside = [
        *(grep("words", glob=pattern) for pattern in ("../**", f"{outside}/*", "folder/*")),
        *map(glob, ("**", "f*/*", "{..,sub}/**", f"{{{outside},x}}/*", r"\.\./**")),
    ]
    *results, own = answers(*declined, *kept_inside, grep("words"), approval="-n")
    assert all("declined" in answer for answer in results[: len(declined)])
    assert not re.search("secret|hidden", "".join(results))
    assert own == "sub/own.txt:1:own words"
    assert answers(grep("words", path="folder")) == [f"{outside}/secret.txt:1:hidden words"]


def test_context_is_right_across_the_blocks_of_a_large_file(program, answers):
    rng = random.Random(5)
    lines = [f"{'hit' if rng.random() < 0.1 else 'no'} {'.' * 20_000}" for _ in range(100)]
    program.write("big", "\n".join(lines))
    argv = [need("grep"), "-Hn", "-B3", "-A2", "hit", "big"]
    theirs = subprocess.check_output(argv, cwd=program.project, text=True)

    (ours,) = answers(grep("hit", **{"-B": 3, "-A": 2}))

    assert ours.replace(".", "") == theirs.replace(".", "").rstrip("\n")


def test_no_program_from_the_project_is_run(program, answers):
    for n in range(200):
        program.write(f"{n}", "word")
    program.write("rg", "#!/bin/sh\n: >ran\n").chmod(0o755)
    (answer,) = answers(grep("word"), approval="-n", env={"PATH": f".:{program.env['PATH']}"})
    assert answer.startswith("0:1:word")
    assert not (program.project / "ran").exists()


def test_lines_around_a_match_are_limited(agent, program):
    program.write("long", "hay\n" * 101 + "needle\n" + "hay\n" * 101)

    (text,) = agent.results(grep("needle", path="long", **{"-C": 101}))

    assert (text.count("hay"), text.count("needle")) == (200, 1)
