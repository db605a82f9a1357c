"""The search leaves out what git does."""

import os
import random
import subprocess

import pytest

from tests.support.caps import capped
from tests.support.model import calls
from tests.support.program import need

NAMES = ["a", "b", "ab", "a.o", "b.c", "a b", "#a", "!a", "[a]", "a ", "-", "A"]
PARTS = [*NAMES, "*", "**", "***", "?", "*.o", "a*", "*a*b*", "[ab]", "[!a]", "[a-c]*", "[c-a]"]
PARTS += [r"\#a", r"\!a", r"\[a]", "a\\ ", "a\\", "[", "[]a]", "[a-]", "[[:upper:]]", "[[:no:]]"]
PARTS += ["*.[oc]", "[ab].[co]", "?.o", "*b.c", r"*\.o", "a.*", "[ab]*[!c]"]
EVERYTHING = calls("glob", pattern="**")


@pytest.fixture
def git(program):
    def run(*words, cwd=program.project):
        argv = [need("git"), "-c", "user.name=a", "-c", "user.email=a@b", *words]
        return subprocess.check_output(argv, cwd=cwd, env=program.env, text=True)

    run("init", "-q")
    return run


def random_rules(rng):
    def rule():
        path = "/".join(rng.choices(PARTS, k=rng.choice([1, 1, 2, 3])))
        return rng.choice(["", "", "", "!", "/", "!/"]) + path + rng.choice(["", "", "/", "  "])

    ending = rng.choice(["\n", "\r\n"])
    return rng.choice(["", "\ufeff"]) + "".join(rule() + ending for _ in range(rng.randint(1, 6)))


def grow(rng, folder, depth):
    folder.mkdir()
    if depth == 0 or rng.random() < 0.3:
        (folder / ".gitignore").write_bytes(random_rules(rng).encode())
    for name in rng.sample(NAMES, 5):
        if depth < 3 and rng.random() < 0.4:
            grow(rng, folder / name, depth + 1)
        else:
            (folder / name).touch()


def test_random_trees_are_listed_as_git_lists_them(program, answers, git):
    rng = random.Random(5)
    program.write(".gitignore", "b.c\n/*/a/b\n")
    program.write(".git/info/exclude", "-\n!b.c\n")
    trees = [f"tree{n}" for n in range(120)]
    for name in trees:
        grow(rng, program.project / name, 0)
    expected = git("ls-files", "-z", "--others", "--exclude-standard", *trees).split("\0")[:-1]
    results = answers(*(calls("glob", pattern=f"tree*{digit}/**") for digit in range(10)))
    assert sorted("\n".join(results).split("\n")) == sorted(expected)


def test_rules_from_above_hold_in_a_subfolder_and_a_worktree(program, answers, git, tmp_path):
    program.write(".gitignore", "*.log\n/sub/out\n")
    program.write(".git/info/exclude", "mine\n")
    git("add", ".")
    git("commit", "-qm", "Start")
    git("worktree", "add", "-q", tmp_path / "tree")
    for top in (program.project, tmp_path / "tree"):
        for name in ("a.log", "out", "mine", "kept"):
            program.write(top / "sub" / name, "")
        assert answers(EVERYTHING, cwd=top / "sub") == ["kept"]


def test_an_ignored_folder_is_searched_when_named(program, answers):
    program.write(".gitignore", "build/\n*.js\n")
    program.write("build/a.js", "word")
    skipped, named = answers(calls("grep", pattern="word"), calls("glob", pattern="build/*"))
    assert ".gitignore excludes was skipped" in skipped
    assert named == "build/a.js"


def test_a_repository_inside_another_has_its_own_rules(program, answers, git):
    program.write(".gitignore", "*.log\n")
    git("init", "-q", "inner")
    program.write("inner/a.log", "")
    assert answers(EVERYTHING) == [".gitignore\ninner/a.log"]


def test_odd_ignore_files_do_no_harm(program, answers):
    deep = "slow/" + "a/" * 30 + "a" * 100
    for name in (deep, "pipe/a", "huge/a"):
        program.write(name, "")
    program.write("slow/.gitignore", "*a" * 30 + "b\n" + "**/a/" * 15 + "b\n")
    program.write("huge/.gitignore", "a\n".ljust((1 << 20) + 1, "#"))
    os.mkfifo(program.project / "pipe/.gitignore")
    (answer,) = answers(calls("glob", pattern="**/a*"), preexec_fn=capped(cpu_seconds=10))
    assert answer.split("\n") == ["huge/a", "pipe/a", deep]
