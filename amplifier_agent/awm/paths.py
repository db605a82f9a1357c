"""Paths inside a project: normalization, scopes, globs, and the files that awm itself manages."""

import posixpath
import re
from collections.abc import Container

DATABASE = ".awm/context.db"
CANDIDATES = ".awm/init_candidates.json"

# Where each kind of definition is looked for, in order.
SOURCES = {
    "rules": (".awm/awm-rules.yaml", "awm-rules.yaml"),
    "tags": (".awm/awm-tags.yaml",),
    "tests": (".awm/awm-tests.yaml", "awm-tests.yaml"),
    "workflows": (".awm/awm-workflows.yaml", "awm-workflows.yaml"),
}

# In every task's scope, and watched even where git ignores them.
MANAGED = frozenset(
    {"AGENTS.md", "CLAUDE.md", ".gitignore", ".env.example", "awm-tags.yaml", CANDIDATES}
).union(*SOURCES.values())

_GLOB_PARTS = re.compile(r"(?:^|(?<=/))(?:\*\*/)+|\*\*+|[*?]|[^*?]+")
_WILDCARDS = {"*": "[^/]*", "?": "[^/]"}


def imported_database(original: str) -> str:
    """Where `awm import` puts our database when the original awm's is in its place."""
    return f"{original.removesuffix('.db')}.agent.db"


def normalize_path(path: str) -> str:
    return posixpath.normpath(path.strip().replace("\\", "/"))


def clean_folder(path: str) -> str:
    """A path from the project's root, which may be the root itself."""
    cleaned = normalize_path(path)
    if re.match(r"/|[A-Za-z]:/|\.\.(/|$)", cleaned):
        raise ValueError("must be a relative path that stays inside the project")
    return cleaned


def clean_path(path: str) -> str:
    if (cleaned := clean_folder(path)) == ".":
        raise ValueError("must name a file or folder inside the project, not the whole project")
    return cleaned


def in_scope(path: str, scope: Container[str]) -> bool:
    """Whether `scope` holds the path or a folder above it."""
    while path and path not in scope:
        path = path.rpartition("/")[0]
    return bool(path)


def compile_glob(glob: str) -> re.Pattern[str]:
    def translate(part: str) -> str:
        if part.startswith("**"):
            return "(?:.*/)?" if part.endswith("/") else ".*"
        return _WILDCARDS.get(part) or re.escape(part)

    return re.compile("".join(map(translate, _GLOB_PARTS.findall(normalize_path(glob)))), re.DOTALL)
