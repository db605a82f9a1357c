"""Diffing, merging and applying, with no sandbox."""

import hashlib
import os
import random
import subprocess
import sys

import pytest

from amplifier_agent.core.diff import hunks, line_edits, merge_lines
from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches import applying, blobs
from amplifier_agent.environments.patches.patch import KEPT, PARTIAL, new_patch
from amplifier_agent.environments.patches.state import Change, State
from amplifier_agent.environments.patches.tree import Tree
from tests.support.caps import capped
from tests.support.program import ROOT


@pytest.fixture
def patch_of(program):
    """A patch that gives these files these contents."""

    def make(**contents):
        patch = new_patch(str(program.agent_home / "s"), str(program.project))
        with Tree(patch.project) as tree:
            for path, text in contents.items():
                after = State("file", 0o644, patch.blobs.add_bytes(text.encode()))
                patch.changes.append(Change(path, tree.state(path, patch.blobs), after))
        patch.save(KEPT)
        return patch

    return make


@pytest.mark.parametrize("words", [2, 30, 10_000])
def test_git_turns_the_old_text_into_the_new_by_our_diff(tmp_path, words):
    chance = random.Random(words)
    for size in (0, 1, 7, 60, 3000):
        old = [str(chance.randrange(words)) for _ in range(size)]
        new = old.copy()
        for _ in range(size // 6 + 1):
            at = chance.randrange(len(new) + 1)
            new[at : at + chance.randrange(3)] = ["new", *chance.sample(old, min(size, 1))]
        (tmp_path / "f").write_text("".join(f"{line}\n" for line in old))
        diff = "\n".join(["--- a/f", "+++ b/f", *hunks(old, new), ""])

        subprocess.run(["git", "apply"], input=diff, text=True, cwd=tmp_path, check=True)

        assert (tmp_path / "f").read_text().splitlines() == new


def test_a_diff_stays_small_past_the_work_limit():
    old = [str(number) for number in range(6000)]
    new = [old[n + 1 - 2 * (n % 2)] if n % 6 < 2 else old[n] for n in range(6000)]

    assert sum(len(edit.lines) for edit in line_edits(old, new)) == 1000


def test_a_large_repetitive_file_is_diffed_in_little_time():
    code = """import random
from amplifier_agent.core.diff import hunks
for pair in ([random.choices("ab", k=100_000) for _ in "12"], (["a", "b"] * 9000, ["b"] * 9000)):
    assert hunks(*pair)"""

    subprocess.run([sys.executable, "-c", code], cwd=ROOT, preexec_fn=capped(), check=True)


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ("Xbcd", "aYcd", "XYcd"),
        ("acd", "abd", "ad"),
        ("aXcd", "aXcY", "aXcY"),
        ("aXbcd", "aYcd", "aXYcd"),
        ("aXcd", "aYcd", None),
        ("aXbcd", "aYbcd", None),
        ("ad", "abXcd", None),
        ("acd", "aXcd", None),
    ],
)
def test_only_overlapping_edits_conflict(first, second, merged):
    for sides in ((first, second), (second, first)):
        result = merge_lines("abcd", *sides)

        assert ("".join(result) if all(isinstance(x, str) for x in result) else None) == merged


def test_crlf_and_a_missing_last_newline_survive_a_merge(program, patch_of):
    file = program.write("f", "a\r\nb\r\nc")
    patch = patch_of(f="A\r\nb\r\nc")
    file.write_bytes(b"a\r\nb\r\nC")

    applying.apply(patch, program.env)

    assert file.read_bytes() == b"A\r\nb\r\nC"


def test_a_file_saved_in_the_middle_of_an_apply_is_kept(program, patch_of):
    files = program.write("a", "old"), program.write("z", "old")
    patch = patch_of(a="new a", z="new z")

    with pytest.raises(AgentError, match="changed meanwhile: z"):
        applying.apply(patch, program.env, only_if=lambda: bool(files[1].write_text("mine")))

    assert ([file.read_text() for file in files], patch.status) == (["old", "mine"], KEPT)


def test_a_hard_linked_file_that_a_kill_left_half_written_is_finished(program, patch_of):
    os.link(file := program.write("a", "old text"), other := program.home / "other")
    patch = patch_of(a="new text")
    patch.save(PARTIAL)
    file.write_text("new t")

    applying.apply(patch, program.env)

    assert other.read_text() == "new text"


@pytest.mark.parametrize("at", [0, 70_000, 999_999])
def test_a_sparse_file_has_the_digest_of_its_bytes(tmp_path, at):
    with open(tmp_path / "f", "w+b") as file:
        file.truncate(1_000_000)
        os.pwrite(file.fileno(), b"x", at)

        assert hashlib.sha256(file.read()).hexdigest() == blobs.digest_of(file.fileno(), 1_000_000)


def test_changes_past_the_size_limit_are_refused(program, monkeypatch):
    monkeypatch.setattr(blobs, "MAX_BYTES", 150_000)
    program.write("a", "a" * 100_000), program.write("b", "b" * 100_000)
    store = blobs.Blobs(str(program.home / "blobs"))

    with Tree(str(program.project)) as tree, pytest.raises(AgentError, match="past the limit"):
        tree.state("a", store), tree.state("b", store)
