"""Changed paths that need attention: protected ones, and those that a reviewer should see first."""

import os
import re
import stat
from collections.abc import Container, Iterable, Sequence

from amplifier_agent.core.gitignore import Rules
from amplifier_agent.environments.patches.tree import Tree

_TESTS = """
test/ tests/ spec/ specs/ __tests__/ __snapshots__/ testdata/ e2e/
test_*.* test-*.* test.* tests.* *_test.* *_tests.* *.test.* *.spec.* *_spec.* *Test.*
*Tests.* *.snap conftest.py pytest.ini tox.ini noxfile.py
jest.config.* vitest.config.* .mocharc* phpunit.xml*
"""
_RUNS_LATER = """
.github/ .gitlab-ci.yml .circleci/ .buildkite/ .ci/ Jenkinsfile azure-pipelines.yml .travis.yml
.husky/ .githooks/ .pre-commit-config.yaml lefthook.yml .gitattributes .gitmodules .gitignore
.awm/ .amplifier/ .agents/ .claude/ .codex/ .cursor/ .gemini/ .opencode/ .mcp.json
AGENTS.md CLAUDE.md CLAUDE.local.md GEMINI.md
.vscode/ .idea/ .devcontainer/ .envrc .env .env.* .npmrc .yarnrc* .cargo/ sitecustomize.py *.pth
"""
# The files from which a check's program takes the commands that it runs.
_READ_BY = {
    "make": "Makefile makefile GNUmakefile *.mk",
    "just": "justfile Justfile",
    **dict.fromkeys(("npm", "npx", "yarn", "pnpm", "bun"), "package.json"),
    **dict.fromkeys(("pytest", "tox", "uv", "ruff", "mypy"), "pyproject.toml setup.cfg"),
    "cargo": "Cargo.toml build.rs",
    "mvn": "pom.xml",
    "gradlew": "build.gradle build.gradle.kts",
    **dict.fromkeys(("cmake", "ctest"), "CMakeLists.txt"),
}


class PathPatterns:
    """In gitignore's syntax, relative to the project's root. A folder's match covers its files."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._rules = Rules("\n".join(patterns), "/")

    def matches(self, path: str) -> bool:
        """A folder's path ends with a slash."""
        names = path.removesuffix("/").split("/")
        for depth, name in enumerate(names, 1):
            is_folder = depth < len(names) or path.endswith("/")
            if self._rules.excludes("/" + "/".join(names[:depth]), name, is_folder):
                return True
        return False

    def link_targets(self, project: str) -> tuple[str, ...]:
        """Where the project's matching links lead inside it, each with a final slash."""
        with Tree(project) as tree:
            found = tree.scan(lambda path, is_folder: os.path.basename(path) == ".git")
            links = [path for path, entry in found if stat.S_ISLNK(entry.st_mode)]
        targets = set()
        for link in links:
            full = f"{project}/{link}"
            if self.matches(link) or (os.path.isdir(full) and self.matches(f"{link}/")):
                first_hop = os.path.join(os.path.dirname(full), os.readlink(full))
                targets |= {os.path.normpath(first_hop), os.path.realpath(full)}
        return tuple(f"{os.path.relpath(target, project)}/" for target in targets)


def notable_paths(
    paths: Iterable[str], ignored: Container[str], commands: Sequence[str], cwd: str
) -> dict[str, str]:
    """The reason for each path that has one. `cwd`, where `commands` run, is relative too."""
    words = {word for command in commands for word in re.findall(r"[^\s'\"`;&|<>()=]+", command)}
    named = {os.path.normpath(os.path.join(cwd, word)) for word in words}
    read = (_READ_BY.get(os.path.basename(word), "") for word in words)
    kinds = {
        "used by a check": PathPatterns(" ".join(read).split()),
        "test": PathPatterns(_TESTS.split()),
        "steers later runs, or runs on this machine": PathPatterns(_RUNS_LATER.split()),
    }
    reasons = {}
    for path in paths:
        if path.rstrip("/") in ignored and path.count("/") > 1 and path not in named:
            continue  # Dependencies are full of tests and settings.
        matching = (reason for reason, patterns in kinds.items() if patterns.matches(path))
        if reason := next(matching, "used by a check" if path in named else ""):
            reasons[path] = reason
    return reasons
