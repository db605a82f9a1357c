"""Which paths git ignores, by the project's own rules and not by any that a model wrote."""

import os
from collections.abc import Mapping
from functools import cached_property

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.gitignore import Rules, is_ignored, rules_in
from amplifier_agent.environments.patches.state import parent_of


class IgnoreRules:
    """The .gitignore files and .git/info/exclude. Each is read once, when it is first needed."""

    def __init__(self, project: str, env: Mapping[str, str]) -> None:
        self._project, self._env = project, env
        self._is_repository = os.path.lexists(f"{project}/.git")
        self._rules: dict[str, list[Rules] | None] = {}  # None for a folder that is excluded.

    def ignores(self, path: str, is_folder: bool) -> bool:
        if not (self._is_repository and self._matches(path, is_folder)):
            return False
        return self._tracked is not None and path not in self._tracked

    def _matches(self, path: str, is_folder: bool) -> bool:
        folder, _, name = path.rpartition("/")
        rules = self._rules[folder] if folder in self._rules else self._load(folder)
        if not rules:
            return rules is None
        return is_ignored(rules, f"{self._project}/{path}", name, is_folder)

    def _load(self, folder: str) -> list[Rules] | None:
        rules = None
        if not (folder and self._matches(folder, True)):
            outer = self._rules[parent_of(folder)] if folder else []
            absolute = os.path.join(self._project, folder, "")
            rules = rules_in(absolute, outer or [], os.path.lexists(f"{absolute}.git"))
        self._rules[folder] = rules
        return rules

    @cached_property
    def _tracked(self) -> set[str] | None:
        """The files in the index and their folders. None if git cannot tell."""
        from amplifier_agent.core.git import run_git

        try:
            arguments = ["ls-files", "-z", "--recurse-submodules"]
            listing = run_git(arguments, cwd=self._project, env=self._env).stdout.data()
        except AgentError:
            return None
        tracked = set()
        for path in os.fsdecode(listing).split("\0"):
            while path and path not in tracked:
                tracked.add(path)
                path = parent_of(path)
        return tracked
