"""The project files that `--hide` and `Read` rules keep out of the model's sandbox."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress

from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.git import run_git
from amplifier_agent.core.wildcards import Glob, TooManyAlternatives
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.patches.tree import Tree
from amplifier_agent.environments.sandbox.spec import SandboxSpec

_PATHS_PER_GIT_CALL = 200


class HiddenFiles:
    """A predicate on paths relative to the project. Other names of a hidden file are hidden too."""

    def __init__(self, project: str, spec: SandboxSpec, emit: Emit) -> None:
        self._project, self._env = project, spec.env
        self._globs = {text: list(self._compile(text, spec.cwd)) for text in spec.hide}
        self._denied = list(map(re.compile, spec.denied))
        self._paths: set[str] = set()
        with Tree(project) as tree:
            listing = dict(tree.scan(lambda path, _: path.endswith("/.git") or path == ".git"))
        for text, globs in self._globs.items():
            found = {path for path in listing if any(glob.matches(path) for glob in globs)}
            if not (found or self(".git", True)):
                emit(Warned("nothing_hidden", f"--hide {text} matches no file in the project."))
            self._paths |= found
        self._paths.update(filter(self._is_denied, listing))
        self.has_matches = bool(self._paths)
        self._add_other_names(listing)
        if not self(".git", True) and self._is_known_to_git(listing):
            self._paths.add(".git")
            problem = "Git has a copy of a hidden file, so the sandbox has no .git either."
            emit(Warned("git_hidden", problem))

    def __call__(self, path: str, is_folder: bool) -> bool:
        globs = (glob for globs in self._globs.values() for glob in globs)
        return path in self._paths or self._is_denied(path) or any(g.matches(path) for g in globs)

    def _is_denied(self, path: str) -> bool:
        return any(regex.fullmatch(f"{self._project}/{path}") for regex in self._denied)

    def _compile(self, text: str, cwd: str) -> Iterator[Glob]:
        """A pattern with a slash counts from the project's root, and from the working directory."""
        pattern = text.strip().removeprefix(f"{self._project}/").strip("/")
        folder = os.path.relpath(os.path.realpath(cwd), self._project)
        try:
            yield Glob(pattern, names_anywhere=True)
            if "/" in pattern and folder != ".":
                yield Glob(os.path.normpath(f"{folder}/{pattern}"))
        except TooManyAlternatives as error:
            raise AgentError("config_invalid_type", f"--hide {text}: {error}") from None

    def _add_other_names(self, listing: dict[str, os.stat_result]) -> None:
        for path in [path for path in self._paths if stat.S_ISLNK(listing[path].st_mode)]:
            target = os.path.realpath(f"{self._project}/{path}")
            if is_inside(target, self._project) and target != self._project:
                self._paths.add(os.path.relpath(target, self._project))
        folders = tuple(f"{path}/" for path in self._paths)
        linked = {
            path: (found.st_dev, found.st_ino)
            for path, found in listing.items()
            if found.st_nlink > 1 and stat.S_ISREG(found.st_mode)
        }
        hidden = {inode for path, inode in linked.items() if f"{path}/".startswith(folders)}
        self._paths.update(path for path, inode in linked.items() if inode in hidden)

    def _is_known_to_git(self, listing: dict[str, os.stat_result]) -> bool:
        """Whether the index, the history or the object store has one of the files."""
        if not os.path.lexists(f"{self._project}/.git"):
            return False
        paths = [f":(literal){path}" for path in sorted(self._paths)]
        history = ["rev-list", "--all", "--reflog", "--full-history", "-1"]
        with suppress(CommandError):
            if any(any(self._git(command, paths)) for command in (["ls-files"], history)):
                return True
            return self._has_stored_content(listing)
        return True  # Git could not say.

    def _has_stored_content(self, listing: dict[str, os.stat_result]) -> bool:
        """A file that was once staged stays among the objects, under no name."""
        prefixes = tuple(f"{path}/" for path in self._paths)
        files = [
            path
            for path, found in listing.items()
            if stat.S_ISREG(found.st_mode) and found.st_size and f"{path}/".startswith(prefixes)
            if os.access(f"{self._project}/{path}", os.R_OK)
        ]
        # Staging may have converted the line endings.
        commands = ["hash-object"], ["hash-object", "--no-filters"]
        ids = b"".join(output for command in commands for output in self._git(command, files))
        return bool(ids) and b" blob " in self._run_git(["cat-file", "--batch-check"], ids)

    def _git(self, command: list[str], paths: list[str]) -> Iterator[bytes]:
        for start in range(0, len(paths), _PATHS_PER_GIT_CALL):
            yield self._run_git([*command, "--", *paths[start : start + _PATHS_PER_GIT_CALL]])

    def _run_git(self, words: list[str], stdin: bytes = b"") -> bytes:
        config = {"safe.directory": self._project}
        result = run_git(words, cwd=self._project, env=self._env, config=config, stdin=stdin)
        return result.stdout.data()
