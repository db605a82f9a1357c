"""`grep` and `glob`."""

import json
import os
import random
import re
import signal
import subprocess
import sys

import pytest

from tests.support.caps import capped
from tests.support.model import calls
from tests.support.program import is_running, need, wait_for

RUNAWAY = "(a+)+$"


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
        (grep("import", type="ts", glob="a*"), "No matches."),
        (
            grep(r"^two\n.*?four$", multiline=True),
            "src/b.ts:2:two\nsrc/b.ts:3:Import\nsrc/b.ts:4:four",
        ),
        (grep(r"os\nx = 1\n", multiline=True), "a.py:1:import os\na.py:2:x = 1"),
    ]
    assert answers(*(call for call, _ in cases)) == [expected for _, expected in cases]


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


PATTERNS = r"""^alpha (?i)init|key a\.b$ (?i:alpha)12 é字(?!a) -x (12)*alpha \d\s (a.b|12)+
\bkey ^$ ^.{3}$ (12|)-x (\w)\1 [^\x00-\x7f]12 (?<=12)alpha [j-l]ey 12\B É ^\W+$ 12.-x
AlPhA \balpha\b b\Z $^""".split()  # noqa: SIM905


@pytest.fixture
def path_with(program, tmp_path):
    """A PATH whose only programs are Python and, if given, this script as `rg`."""

    def make(name, script=None):
        folder = tmp_path / name
        folder.mkdir()
        (folder / "python3").symlink_to(sys.executable)
        if script:
            program.write(folder / "rg", f"#!/bin/sh\n{script}\n").chmod(0o755)
        return {"PATH": str(folder)}

    return make


@pytest.mark.parametrize("seed", range(2))
def test_rg_and_workers_change_no_result(program, answers, tmp_path, path_with, seed):
    rng = random.Random(seed)
    words = ["alpha", "ALPHA", "\u0130nit", "in\u0131t", "\u212aey", "é字", "a.b", "12", " ", "\0"]
    words += ["\n", "\r\n", "\ufeff", "\udce9", "-x", "key", "é", "\u0663"]
    texts = {}
    for name in ["-", "--help", "new\nline", *(f"{n % 7}/{n}" for n in range(700))]:
        texts[name] = "".join(rng.choices(words, k=rng.randint(0, 6)))
    texts["late-nul"] = "." * 9000 + "\n\0\nalpha\n"
    texts[".gitignore"] = "{1,2}\n[[:digit:]]0\n"  # rg reads both lines differently from git.
    for name, text in texts.items():
        program.write(name, text.encode(errors="surrogateescape"))
    flags = re.IGNORECASE if seed else 0
    options = {"-i": bool(seed), "output_mode": "files_with_matches", "head_limit": 1000}

    def expected(pattern):
        for name in sorted(texts, key=lambda name: name.split("/")):
            text = texts[name].removeprefix("\ufeff").replace("\r\n", "\n")
            lines = text.removesuffix("\n").split("\n") if text else []
            is_skipped = "\0" in text[:8192] or re.search(r"/\d0$", name)
            if not is_skipped and any(re.search(pattern, line, flags) for line in lines):
                yield name

    log = tmp_path / "log"
    real = f'{need("rg")} "$@" 2>>{log}; echo ran >>{log}'
    for name, script, patterns in [
        ("real", real, PATTERNS),
        ("none", None, PATTERNS[:5]),
        ("broken", "exit 2", PATTERNS[:2]),
    ]:
        searches = [grep(pattern, **options) for pattern in patterns]
        results = answers(*searches, env=path_with(name, script))
        for pattern, result in zip(patterns, results, strict=True):
            assert result.startswith("\n".join(expected(pattern)) or "No matches."), pattern
            assert "No matches." in result or result == "\n".join(expected(pattern)), pattern
    assert log.read_text().split() == ["ran"] * len(PATTERNS)


def test_rg_is_stopped_at_a_gitignore_that_is_not_a_file(program, answers, path_with):
    for n in range(300):
        program.write(f"a/{n}", "word" if n == 7 else "")
    program.write("z/file", "")
    os.mkfifo(program.project / "pipe")
    (program.project / "z/.gitignore").symlink_to("../pipe")

    assert answers(grep("word"), env=path_with("real", f'exec {need("rg")} "$@"')) == ["a/7:1:word"]


def test_context_is_right_across_the_blocks_of_a_large_file(program, answers):
    rng = random.Random(5)
    lines = [f"{'hit' if rng.random() < 0.1 else 'no'} {'.' * 20_000}" for _ in range(100)]
    program.write("big", "\n".join(lines))
    argv = [need("grep"), "-Hn", "-B3", "-A2", "hit", "big"]
    theirs = subprocess.check_output(argv, cwd=program.project, text=True)

    (ours,) = answers(grep("hit", **{"-B": 3, "-A": 2}))

    assert ours.replace(".", "") == theirs.replace(".", "").rstrip("\n")


def test_a_runaway_pattern_stops_with_what_was_found(program):
    program.write("a", "aa\n" + "a" * 60 + "!")
    place = {"root": str(program.project), "cwd": str(program.project), "seconds": 2}
    query = {"mode": "content", "pattern": RUNAWAY, "glob": "", "limit": 9, "context": 0}
    query |= {"ignore_case": False, **place}
    answer = json.loads(program("--internal-helper", "tools.search", json.dumps(query)).stdout)
    assert answer["failed"]
    assert answer["text"].startswith("a:1:aa\n[Stopped after 2 s")


def test_a_runaway_pattern_can_be_interrupted(program, agent, model):
    def searches():
        argv = ["ps", "-Aww", "-o", "pid=,args="]
        rows = subprocess.run(argv, capture_output=True).stdout.decode(errors="replace").split("\n")
        return [row for row in rows if "tools.search" in row and str(program.project) in row]

    program.write("a", "a" * 60 + "!")
    model.script(grep(RUNAWAY))
    turn = agent.start()
    pid = int(wait_for(searches)[0].split()[0])
    turn.send_signal(signal.SIGINT)
    turn.communicate(timeout=20)
    assert not is_running(pid)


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
