"""awm's git queries. Listings are NUL-separated, so that any file name works."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from amplifier_agent.awm.errors import INTERNAL_ERROR, INVALID_INPUT, AwmError
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError

ABSENT_MODE = "000000"

_DIFF = ("-z", "--no-renames", "--ignore-submodules=none")
# Running a check writes these, so they must not count even where no .gitignore names them.
_BYTECODE = re.compile(r"(^\? |/)__pycache__/[^/]+\.pyc$")


class GitError(AwmError):
    def __init__(self, message: str) -> None:
        super().__init__(INTERNAL_ERROR, message)


class Blob(NamedTuple):
    """What a commit holds at a path."""

    mode: str
    id: str = ""


class GitStatus(NamedTuple):
    head: str  # Empty before the first commit.
    branch: str
    # What may differ from HEAD, with what HEAD holds there; None where git did not say.
    candidates: dict[str, Blob | None]


class Git(NamedTuple):
    root: str
    env: Mapping[str, str]
    cancel: CancelToken | None = None

    def usable(self) -> bool:
        try:
            return self._run("rev-parse", "--is-inside-work-tree").strip() == b"true"
        except GitError:
            return False

    def status(self) -> GitStatus:
        listing = self._run(
            "status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uall", *_DIFF
        )
        headers = {}
        candidates: dict[str, Blob | None] = dict.fromkeys(self._hidden_from_status())
        for line in _split(listing):
            if line[0] == "#":
                name, _, headers[name] = line[2:].partition(" ")
            elif line[0] == "1":
                _, _, _, mode, _, _, blob, _, path = line.split(" ", 8)
                candidates[path] = Blob(mode, blob)
            elif line[0] == "u":
                candidates[line.split(" ", 10)[10]] = None
            elif not _BYTECODE.search(line):  # Untracked. A nested repository comes with a slash.
                candidates.setdefault(line[2:].rstrip("/"), Blob(ABSENT_MODE))
        head, branch = headers["branch.oid"], headers["branch.head"]
        return GitStatus(
            "" if head == "(initial)" else head,
            "" if branch == "(detached)" else branch,
            candidates,
        )

    def between(self, old: str, new: str) -> dict[str, Blob]:
        """The paths that differ between two commits, with what the old one holds there."""
        if old == new:
            return {}
        ends = [commit or self._empty_tree() for commit in (old, new)]
        try:
            listing = self._run("diff-tree", "-r", "--raw", "--no-abbrev", *_DIFF, *ends, "--")
        except GitError as error:
            raise GitError(
                f"The work began at commit {old[:12]}, which cannot be compared with HEAD "
                f"({error.message}). Fetch that commit, or open a new receipt with `context`."
            ) from error
        fields = _split(listing)
        rows = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
        return {path: Blob(row[0][1:], row[2]) for row, path in rows}

    def changed_in(self, revisions: str) -> list[str]:
        if revisions.startswith("-"):
            raise AwmError(INVALID_INPUT, f"{revisions} is not a range such as main..HEAD.")
        return _split(self._run("diff", "--name-only", *_DIFF, revisions, "--"))

    def last_commit_files(self) -> list[str]:
        options = ("-r", "--root", "--no-commit-id", "--name-only", "--diff-merges=first-parent")
        return _split(self._run("diff-tree", *options, *_DIFF, "HEAD", "--"))

    def committed_files(self) -> list[str]:
        return _split(self._run("ls-tree", "-r", "-z", "--name-only", "HEAD"))

    def first_parents(self) -> list[tuple[int, str]]:
        """The time and id of each commit that HEAD descends from, newest first."""
        listing = self._run("rev-list", "--first-parent", "--timestamp", "--ignore-missing", "HEAD")
        rows = map(str.split, listing.decode().splitlines())
        return [(int(seconds), commit) for seconds, commit in rows]

    def visible_files(self) -> list[str]:
        """Tracked files, and untracked ones that are not ignored."""
        return _split(self._run("ls-files", "-z", "--cached", "--others", "--exclude-standard"))

    def _hidden_from_status(self) -> list[str]:
        """Files marked assume-unchanged or skip-worktree, whose edits `git status` hides."""
        marked = re.findall(rb"\0([a-zS]) ([^\0]+)", b"\0" + self._run("ls-files", "-v", "-z"))
        # A sparse checkout marks as skipped all that it leaves out.
        paths = ((tag in b"Ss", os.fsdecode(path)) for tag, path in marked)
        return [p for skipped, p in paths if not skipped or os.path.lexists(f"{self.root}/{p}")]

    def _empty_tree(self) -> str:
        return self._run("hash-object", "-t", "tree", "--stdin").decode().strip()

    def _run(self, *arguments: str) -> bytes:
        from amplifier_agent.core.git import run_git

        try:
            return run_git(arguments, cwd=self.root, env=self.env, cancel=self.cancel).stdout.data()
        except AgentError as error:
            raise GitError(error.message) from error


def _split(listing: bytes) -> list[str]:
    return os.fsdecode(listing).split("\0")[:-1]
