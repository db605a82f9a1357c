"""Suggesting what a model meant by a path that does not exist."""

import posixpath
import re
from contextlib import suppress

from amplifier_agent.environments.base import is_inside
from amplifier_agent.tools.base import ToolContext, ToolError

_MAX_SUGGESTIONS = 3
_MAX_COMPARED = 5000
_SEARCH_SECONDS = 2


def missing_path_error(path: str, context: ToolContext, what: str = "file") -> ToolError:
    found: list[str] = []
    with suppress(OSError):
        target = context.environment.resolve(path)
        found = _similar_names(target, context) or _same_name_elsewhere(target, context)
    if not found:
        return ToolError(f"There is no {what} {path}. Use glob to look for it.")
    prefix = posixpath.join(context.environment.cwd, "")
    choices = " or ".join(_quoted(one.removeprefix(prefix)) for one in found)
    return ToolError(f"There is no {what} {path}. Did you mean {choices}?")


def _similar_names(target: str, context: ToolContext) -> list[str]:
    """Corrects the first part of the path that is missing."""
    from difflib import get_close_matches

    environment = context.environment
    parts = target.split("/")
    depth = 1
    if is_inside(target, environment.cwd):  # Nothing outside it may be listed without approval.
        depth = environment.cwd.rstrip("/").count("/") + 1
    if depth >= len(parts):
        return []
    while depth < len(parts) - 1 and environment.info("/".join(parts[: depth + 1])):
        depth += 1
    folder, wanted, rest = "/".join(parts[:depth]), _folded(parts[depth]), parts[depth + 1 :]
    names: dict[str, list[str]] = {}
    for name in environment.names(f"{folder}/"):
        names.setdefault(_folded(name.rstrip("/")), []).append(name.rstrip("/"))
    if wanted in names:
        close = [wanted]
    else:
        close = get_close_matches(wanted, list(names)[:_MAX_COMPARED], _MAX_SUGGESTIONS, 0.75)
    paths = ("/".join([folder, name, *rest]) for key in close for name in names[key])
    # A folder that links out of the project must not reveal what exists there.
    found = (p for p in paths if not rest or (environment.resolve(p) == p and environment.info(p)))
    return [path for path in found if not _is_restricted(path, context)][:_MAX_SUGGESTIONS]


def _is_restricted(path: str, context: ToolContext) -> bool:
    return any(re.fullmatch(regex, path) for regex in context.unsearchable)


def _same_name_elsewhere(target: str, context: ToolContext) -> list[str]:
    cwd = context.environment.cwd
    if not is_inside(target, cwd):
        return []
    name = posixpath.basename(target)
    escaped = re.sub(r"[*?[\]{}\\]", r"\\\g<0>", name)
    query = {"mode": "names", "glob": f"**/{escaped}", "limit": _MAX_SUGGESTIONS}
    scope = {"root": cwd, "cwd": cwd, "seconds": _SEARCH_SECONDS}
    query["unsearchable"] = context.unsearchable
    rows = context.environment.search(query | scope, context.cancel)["text"].split("\n")
    return [row for row in rows if posixpath.basename(row) == name and " **/" not in row]


def _folded(name: str) -> str:
    """Ignores letter case, accent composition and special spaces."""
    import unicodedata

    return unicodedata.normalize("NFKC", name).casefold()


def _quoted(path: str) -> str:
    """Names characters that a model cannot tell from a space, so that it can type them."""
    import unicodedata

    hidden = dict.fromkeys(c for c in path if unicodedata.category(c) in ("Zs", "Cf") and c != " ")
    codes = ", ".join(f"U+{ord(character):04X}" for character in hidden)
    return f"{path} (it contains {codes})" if codes else path
