"""`grep` gives the same results with any `rg`, with a broken one and with none."""

import os
import random
import re
import sys

import pytest

from tests.support.model import calls
from tests.support.program import ROOT, need

PATTERNS = r"""^alpha (?i)init|key a\.b$ (?i:alpha)12 é字(?!a) -x (12)*alpha \d\s (a.b|12)+
\bkey ^$ ^.{3}$ (12|)-x (\w)\1 [^\x00-\x7f]12 (?<=12)alpha [j-l]ey 12\B É ^\W+$ 12.-x
AlPhA \balpha\b b\Z $^ ^.{12,}$ \w{9,30} key* \u03c312 \u017f É+a""".split()  # noqa: SIM905
WORDS = ["alpha", "ALPHA", "\u0130nit", "in\u0131t", "\u212aey", "é字", "a.b", "12", " ", "\0"]
WORDS += ["\n", "\r\n", "\ufeff", "\udce9", "-x", "key", "é", "\u0663", "\u03c2"]
BROKEN = {"error": "exit 2", "no match": "exit 1", "silent": "exit 0", "killed": "kill -9 $$"}


def grep(pattern, **more):
    return calls("grep", pattern=pattern, **more)


@pytest.fixture(params=["installed", "newest"])
def rg(request):
    if request.param == "installed":
        return need("rg")
    if not (newest := ROOT / ".build/tools/ripgrep-newest/bin/rg").exists():
        pytest.skip("the newest rg is not installed; .ci/setup/tools.sh gets it")
    return newest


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


def write_random_files(program, rng):
    names = ["-", "--help", "new\nline/a", "3/new\nline", "3.txt", "3 /x", "\udce9/\udce9"]
    names += (f"{n % 7}/{n % 3}/{n}" if n % 2 else f"{n % 7}/{n + 10}" for n in range(1500))
    texts = {name: "".join(rng.choices(WORDS, k=rng.randint(0, 6))) for name in names}
    texts |= dict.fromkeys(names[:7], "alpha 12\n")
    texts["late-nul"] = "alpha\n" + "." * 300_000 + "\n\0\nalpha\n"
    texts[".gitignore"] = "{1,2}\n[[:digit:]]0\n"  # rg reads both lines differently from git.
    texts[".ignore"] = texts[".rgignore"] = "4\n"
    for name, text in texts.items():
        program.write(name, text.encode(errors="surrogateescape"))
    return texts


def expected_counts(texts, pattern, flags):
    rows = []
    for name in sorted(texts, key=lambda name: name.split("/")):
        text = texts[name].removeprefix("\ufeff").replace("\r\n", "\n")
        lines = text.removesuffix("\n").split("\n") if text else []
        count = sum(bool(re.search(pattern, line, flags)) for line in lines)
        if count and "\0" not in text and not re.search(r"/\d0$", name):
            rows.append(f"{name}:{count}".replace("\udce9", r"\xe9"))
    return "\n".join(rows)


def check_counts(answers, texts, patterns, flags, env):
    options = {"-i": bool(flags), "output_mode": "count", "head_limit": 2000}
    results = answers(*(grep(pattern, **options) for pattern in patterns), env=env)
    for pattern, result in zip(patterns, results, strict=True):
        found = "" if result.startswith("No matches.") else result
        assert found == expected_counts(texts, pattern, flags), pattern


@pytest.mark.parametrize("flags", [0, re.IGNORECASE])
def test_rg_changes_no_result(program, answers, tmp_path, path_with, rg, flags):
    texts = write_random_files(program, random.Random(int(flags)))
    log = tmp_path / "log"
    env = path_with("real", f'{rg} "$@" 2>>{log}; status=$?; echo ran >>{log}; exit $status')

    check_counts(answers, texts, PATTERNS, flags, env)

    # Twice for each pattern, as the files are too many for one run, and with no complaint.
    assert log.read_text().split() == ["ran"] * 2 * len(PATTERNS)


def test_a_missing_or_broken_rg_changes_no_result(program, answers, path_with):
    texts = write_random_files(program, random.Random(0))

    check_counts(answers, texts, PATTERNS[:5], 0, path_with("none"))
    for name, script in BROKEN.items():
        check_counts(answers, texts, PATTERNS[:1], 0, path_with(name, script))


def test_rg_changes_no_line_or_context(program, answers, path_with, rg):
    rng = random.Random(1)
    for n, share in enumerate([0.01, 0.05, 0.2, 0.9]):
        lines = (rng.choice(["hit", "hit!"]) if rng.random() < share else "." for _ in range(200))
        program.write(f"{n}", rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join(lines))
    program.write("ends", "\ufeffhit\n.\n.\n.\n.\n.\n.\nhit")
    searches = [
        grep(pattern, head_limit=1000, **options)
        for pattern in ("^hit$", "hit(?!!)")  # rg also finds the lines that the second rejects.
        for options in ({}, {"-A": 2}, {"-B": 3}, {"-C": 1}, {"-A": 1, "-B": 5})
    ]
    searches.append(grep(r"hit\n\.", multiline=True))

    with_rg = answers(*searches, env=path_with("real", f'exec {rg} "$@"'))

    assert with_rg == answers(*searches, env=path_with("none"))
    assert with_rg[0].endswith("ends:1:hit\nends:8:hit")


def test_a_file_that_rg_rules_out_is_not_read_again(program, answers, path_with, rg):
    program.write("a", "other")
    program.write("b", "word")
    env = path_with("real", f'{rg} "$@" && echo word >a')

    assert answers(grep("word"), env=env) == ["b:1:word"]
    assert (program.project / "a").read_text() == "word\n"


def test_rg_reads_nothing_large_that_is_ignored(program, answers, tmp_path, path_with, rg):
    program.write(".gitignore", "*.log\nbuild/\ndata/*\n")
    for name in ("src/large.log", "build/a", "data/a"):
        program.write(name, "word\n" * 100_000)
    for n in range(9):
        program.write(f"src/{n}", "word" if n == 7 else "")
    env = path_with("real", f'{rg} "$@" >{tmp_path}/seen; exec {rg} "$@"')

    assert answers(grep("word"), env=env) == ["src/7:1:word"]
    assert re.findall(r"(.*)\0", (tmp_path / "seen").read_text()) == ["./src/7"]


def test_rg_does_not_open_a_gitignore_that_is_a_pipe(program, answers, path_with, rg):
    program.write("z/file", "word")
    os.mkfifo(program.project / "pipe")
    (program.project / "z/.gitignore").symlink_to("../pipe")

    assert answers(grep("word"), env=path_with("real", f'exec {rg} "$@"')) == ["z/file:1:word"]
