"""Permission rules, such as `Bash(git diff:*)` and `Read(.env)`."""

import os
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from amplifier_agent.bundle.locations import project_root
from amplifier_agent.core.paths import user_home
from amplifier_agent.core.wildcards import translate
from amplifier_agent.settings.tool_names import CLAUDE_NAMES, is_named, names_of

Action = Literal["allow", "ask", "deny"]
ACTIONS: tuple[Action, ...] = ("deny", "ask", "allow")  # In order of precedence.

READING_TOOLS = ("read_file", "grep", "glob")
EDITING_TOOLS = ("write_file", "edit_file", "apply_patch")
# For other tools: the argument that a pattern is compared with, and its default.
SUBJECTS = {"delegate": ("agent", "self"), "load_skill": ("skill_name", "")}
_RULE = re.compile(r"([\w*.:@/-]+) ?(?:\((.*)\))?", re.DOTALL)
_LIST_TOKEN = re.compile(r"""\\.|"[^"]*"|'[^']*'|[(),]|(?<=\))\s""", re.DOTALL)


class Folders(NamedTuple):
    """What the paths in a rule start from."""

    cwd: str  # For `a` and `./a`.
    project: str  # For `/a`.
    home: str

    @staticmethod
    def of(cwd: str, env: Mapping[str, str]) -> "Folders":
        return Folders(os.path.realpath(cwd), project_root(cwd, env), user_home(env))


class Rule(NamedTuple):
    text: str
    tool: str
    pattern: str  # Empty: every call of the tool.
    is_for_reading: bool
    is_for_editing: bool
    folder: str = ""  # For a path: where the gitignore pattern starts.
    path_regex: str = ""  # For a path: matches absolute paths.

    @property
    def is_for_commands(self) -> bool:
        return self.tool.lower() == "bash"

    @property
    def names_known_tool(self) -> bool:
        known = (name for tool in CLAUDE_NAMES for name in names_of(tool))
        return self.tool.lower().startswith("mcp_") or is_named([self.tool], known)

    @property
    def looks_like_list(self) -> bool:
        """As `Bash(rm:*, mv:*)` and `Read(a, b)`, which match nothing that was meant."""
        return bool(re.search(r":\* ?[,|]" if self.is_for_commands else ", ", self.pattern))

    def covers_tool(self, tool: str, alias: str = "") -> bool:
        """`Read` stands for all the reading tools, and `Edit` for all the editing ones."""
        group = ["Read"] if tool in READING_TOOLS else ["Edit"] if tool in EDITING_TOOLS else []
        return is_named([self.tool], [*names_of(tool, alias), *group])

    def matches_path(self, path: str) -> bool:
        return not self.pattern or bool(re.fullmatch(self.path_regex, path))


def split_rules(text: str) -> list[str]:
    """The rules of a list such as `Read(.env), Bash(rm:*)`."""
    parts, start, depth = [], 0, 0
    for token in _LIST_TOKEN.finditer(text):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth < 0:
            return [text]
        if not depth and not token[0].strip(", \t\r\n"):
            parts.append(text[start : token.start()])
            start = token.end()
    return [part for part in (*parts, text[start:]) if part.strip()]


def parse_rule(text: str, folders: Folders, action: Action = "allow") -> Rule:
    """Raises `ValueError` with what is wrong."""
    if not (found := _RULE.fullmatch(text := text.strip())):
        raise ValueError("write it as Tool or Tool(pattern)")
    pattern = (found[2] or "").strip()
    reads, edits = (
        is_named([found[1]], [name for tool in tools for name in names_of(tool)])
        for tools in (READING_TOOLS, EDITING_TOOLS)
    )
    tool = re.sub("[.:@/]", "_", found[1])  # As in the names of MCP tools.
    rule = Rule(text, tool, "" if pattern == "*" else pattern, reads, edits)
    if not rule.pattern:
        return rule
    if rule.is_for_commands:
        pattern = re.sub(r"\\([()])", r"\1", pattern)  # Claude Code saves them escaped.
        return rule._replace(pattern=pattern if "\n" in pattern else " ".join(pattern.split()))
    if reads or edits:
        folder, rest = _split_path(pattern, folders)
        if action != "allow" and rest in (pattern.rstrip("/"), f"**/{pattern.rstrip('/')}"):
            # A name that is guarded at any depth stays guarded when work starts in a subfolder.
            folder = folders.project if rest.startswith("**/") else folder
        return rule._replace(folder=folder, pattern=rest or "**", path_regex=_regex(folder, rest))
    if rule.covers_tool("web_fetch"):
        if not pattern.lower().startswith("domain:"):
            raise ValueError("write it as WebFetch(domain:example.com)")
        return rule._replace(pattern=pattern[len("domain:") :].strip().lower().rstrip(".") or "*")
    if rule.names_known_tool and not any(map(rule.covers_tool, SUBJECTS)):
        raise ValueError(f"{rule.tool} takes no pattern")
    return rule


def _split_path(pattern: str, folders: Folders) -> tuple[str, str]:
    """The folder that it starts from, and the gitignore pattern below that."""
    starts = {"//": "/", "~/": folders.home, "/": folders.project, "./": folders.cwd}
    start = next((start for start in starts if pattern.startswith(start)), "")
    folder, rest = starts.get(start, folders.cwd), pattern[len(start) :].rstrip("/")
    if not start and "/" not in rest and rest not in (".", ".."):
        return folder, f"**/{rest}"
    while (first := rest.partition("/")[0]) in (".", ".."):
        folder, rest = os.path.normpath(os.path.join(folder, first)), rest.partition("/")[2]
    return folder, rest


def _regex(folder: str, rest: str) -> str:
    starts = (re.escape(one.rstrip("/")) for one in sorted({folder, os.path.realpath(folder)}))
    # A folder stands for its contents, and `a/**` for a search of `a` too.
    below = f"/{translate(rest.removesuffix('/**'), True)}" if rest not in ("", "**") else ""
    return f"(?s:(?:{'|'.join(starts)}){below}(?:/.*)?)"
