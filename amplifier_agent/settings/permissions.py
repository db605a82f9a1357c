"""What the rules in force say of a call."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from amplifier_agent.core.messages import ToolCall
from amplifier_agent.environments.base import is_inside
from amplifier_agent.settings import commands
from amplifier_agent.settings.command_paths import TooManyPaths, possible_paths
from amplifier_agent.settings.rules import (
    ACTIONS,
    EDITING_TOOLS,
    READING_TOOLS,
    SUBJECTS,
    Action,
    Folders,
    Rule,
    parse_rule,
)
from amplifier_agent.settings.shell import Word, split_command_line
from amplifier_agent.settings.tool_names import is_named, names_of
from amplifier_agent.tools.base import ToolContext
from amplifier_agent.tools.registry import named_paths, read_arguments

MAX_SUGGESTED_CHARACTERS = 200
EDIT_IN_CWD = "Edit(./**)"
# What is written there is run later, unasked, by git or an agent.
_PROTECTED_NAMES = {
    *(".git", ".gitconfig", ".githooks", ".husky", ".awm", ".mcp.json", ".agents", ".amplifier"),
    *(".amplifier-agent", ".claude", ".claude.json", ".codex", ".cursor", ".gemini", ".opencode"),
}


class Ruling(NamedTuple):
    action: Action
    rule: str  # Empty for "ask": the command cannot be compared with the rules.


class Permissions:
    """Deny takes precedence over ask, and ask over allow."""

    def __init__(self, folders: Folders, rules: Iterable[tuple[Action, Rule]] = ()) -> None:
        self.folders = folders
        self.by_action: dict[Action, list[Rule]] = {action: [] for action in ACTIONS}
        for action, rule in rules:
            self.by_action[action].append(rule)
        self._restrictions = self.by_action["deny"] + self.by_action["ask"]
        self.read_denials = [r for r in self.by_action["deny"] if r.folder and r.is_for_reading]
        # A search of a folder leaves these out, since it could not ask about each file.
        self.unsearchable = [
            r.path_regex for r in self._restrictions if r.folder and r.is_for_reading
        ]

    def allow(self, rules: Iterable[Rule]) -> None:
        self.by_action["allow"] += rules

    def removes_tool(self, tool: str, alias: str) -> bool:
        return any(not r.pattern and r.covers_tool(tool, alias) for r in self.by_action["deny"])

    def denies_reading(self, path: str) -> bool:
        ends = (path, os.path.realpath(path))
        return any(rule.matches_path(end) for rule in self.read_denials for end in ends)

    def judge(self, call: ToolCall, context: ToolContext) -> Ruling | None:
        facts = CallFacts(call, context, self.folders)
        action: Action
        for action in ("deny", "ask"):
            if rule := next(filter(facts.may_match, self.by_action[action]), None):
                return Ruling(action, rule.text)
        restricts_commands = any(r.is_for_commands for r in self._restrictions)
        if facts.has_too_many_paths or (restricts_commands and facts.may_hide_commands):
            return Ruling("ask", "")
        return Ruling("allow", "") if facts.is_allowed_by(self.by_action["allow"]) else None

    def judge_server(self, name: str, argv: Sequence[str]) -> Ruling | None:
        """For starting a project's MCP server: rules for all its tools, and for its command."""
        effects = commands.possible_effects(shlex.join(argv))
        any_tool = f"mcp__{re.sub(r'[^A-Za-z0-9_-]', '_', name)}__"

        def matches(rule: Rule) -> bool:
            if not rule.is_for_commands:
                return not rule.pattern and is_named([rule.tool], [any_tool])
            pattern = rule.pattern or "*"
            return bool(argv) and any(
                commands.matches_command(pattern, c) for c in effects.commands
            )

        action: Action
        for action in ("deny", "ask"):
            rules = self.by_action[action]
            # An `ask` rule for its tools is applied to each call.
            rules = [rule for rule in rules if action == "deny" or rule.is_for_commands]
            if rule := next(filter(matches, rules), None):
                return Ruling(action, rule.text)
        restricts_commands = any(rule.is_for_commands for rule in self._restrictions)
        return Ruling("ask", "") if restricts_commands and not effects.is_complete else None

    def suggest(self, call: ToolCall, context: ToolContext) -> list[Rule]:
        """Narrow rules that would allow this call, or none."""
        facts, allowed = CallFacts(call, context, self.folders), self.by_action["allow"]
        texts = list(dict.fromkeys(facts.suggestions(allowed)))
        if sum(map(len, texts)) > MAX_SUGGESTED_CHARACTERS:
            return []
        rules = [parse_rule(text, self.folders) for text in texts]
        return rules if facts.is_allowed_by([*allowed, *rules]) else []


class CallFacts:
    """The parts of one call that rules are compared with, each worked out once."""

    def __init__(self, call: ToolCall, context: ToolContext, folders: Folders) -> None:
        self._call, self._context, self._folders = call, context, folders
        self._arguments = read_arguments(call, context)
        self._command = str(self._arguments.get("command", ""))
        self.has_too_many_paths = False  # Known once a rule for paths was compared.

    @cached_property
    def effects(self) -> commands.PossibleEffects:
        return commands.possible_effects(self._command)

    @property
    def may_hide_commands(self) -> bool:
        return self._call.name == "bash" and not self.effects.is_complete

    @cached_property
    def _paths(self) -> list[str]:
        return self._both_ends(named_paths(self._call, self._context))

    @cached_property
    def _written_by_command(self) -> list[str]:
        return self._named_by(self.effects.writes)

    @cached_property
    def _read_by_command(self) -> list[str]:
        return self._named_by(self.effects.reads)

    def _named_by(self, words: Sequence[Word]) -> list[str]:
        as_written = self._both_ends(word.text for word in words)
        try:
            expanded = possible_paths(words, self.effects.entered, self._folders)
        except TooManyPaths:
            self.has_too_many_paths, expanded = True, []
        return [*as_written, *expanded, *map(os.path.realpath, expanded)]

    @cached_property
    def _subject(self) -> str:
        """A page's host, a sub-agent or a skill."""
        if self._call.name == "web_fetch":
            from amplifier_agent.tools.web_fetch import host_of

            return host_of(self._arguments)
        key, default = SUBJECTS.get(self._call.name, ("", ""))
        return str(self._arguments.get(key) or default).strip().lower()

    def _both_ends(self, paths: Iterable[str]) -> list[str]:
        """Each path as it was named and with links resolved, as this machine would spell it."""
        environment, folders = self._context.environment, self._folders
        # A twin may hold the project in another folder.
        project = os.path.normpath(
            os.path.join(environment.cwd, os.path.relpath(folders.project, folders.cwd))
        )
        ends = []
        for path in dict.fromkeys(paths):
            expanded = folders.home + path[1:] if path.partition("/")[0] == "~" else path
            named = os.path.normpath(os.path.join(environment.cwd, expanded))
            for end in ("/" + named.lstrip("/"), environment.resolve(path)):
                is_moved = project != folders.project and is_inside(end, project)
                ends.append(folders.project + end[len(project) :] if is_moved else end)
        return ends

    def may_match(self, rule: Rule) -> bool:
        """For `deny` and `ask`: one matching part or path is enough."""
        tool = self._call.name
        if rule.path_regex:
            return any(map(rule.matches_path, self._paths_under(rule)))
        if not rule.covers_tool(tool, self._context.tool_alias):
            return False
        if rule.pattern and tool == "bash":
            return any(commands.matches_command(rule.pattern, one) for one in self.effects.commands)
        return not rule.pattern or commands.matches_command(rule.pattern.lower(), self._subject)

    def may_meet(self, condition: Rule) -> bool:
        """For a hook's `if`: the hook also gets a command that cannot be compared."""
        is_unknown = condition.is_for_commands and self.may_hide_commands
        return is_unknown or self.may_match(condition) or self.has_too_many_paths

    def _paths_under(self, rule: Rule) -> list[str]:
        """What may not be read may not be edited either, since an edit shows the file's text."""
        if (tool := self._call.name) == "bash":
            return self._written_by_command + (self._read_by_command if rule.is_for_reading else [])
        is_covered = tool in EDITING_TOOLS or (tool in READING_TOOLS and rule.is_for_reading)
        return self._paths if is_covered else []

    def is_allowed_by(self, rules: Sequence[Rule]) -> bool:
        """Every part and every path needs a rule."""
        tool, alias = self._call.name, self._context.tool_alias
        if any(not rule.pattern and rule.covers_tool(tool, alias) for rule in rules):
            return tool not in EDITING_TOOLS or self._cover(rules, self._paths, is_edit=True)
        if tool == "bash":
            return self._is_command_allowed_by(rules)
        if tool in (*READING_TOOLS, *EDITING_TOOLS):
            return bool(self._paths) and self._cover(rules, self._paths, tool in EDITING_TOOLS)
        return any(self.may_match(rule) for rule in rules if not rule.path_regex)

    def _is_command_allowed_by(self, rules: Sequence[Rule]) -> bool:
        patterns = [rule.pattern for rule in rules if rule.is_for_commands]
        if "*" not in self._command and self._command.strip() in filter(None, patterns):
            return True
        line = split_command_line(self._command)
        parts = commands.plain_commands(line)
        if not parts or not all(_is_part_allowed(words, rules) for words in parts):
            return False
        targets = [word for word in line.reads + line.writes if word.text != "/dev/null"]
        # bash opens /dev/tcp/HOST/PORT as a connection, and expands a tilde only if unquoted.
        if any(word.text.startswith(("/dev/", "~")) for word in targets):
            return False
        reads = self._both_ends(word.text for word in line.reads if word in targets)
        writes = self._both_ends(word.text for word in line.writes if word in targets)
        outside = [path for path in reads if not is_inside(path, self._folders.cwd)]
        may_read = self._cover(rules, outside, is_edit=False)
        return may_read and self._cover(rules, writes, is_edit=True)

    def _cover(self, rules: Sequence[Rule], paths: Iterable[str], is_edit: bool) -> bool:
        """An edit of a protected path needs a rule that spells out the protected name."""
        tools = ["edit_file"] if is_edit else ["read_file"]
        tools += [self._call.name] if self._call.name in EDITING_TOOLS else []
        relevant = [
            (rule, set(rule.text.lower().rstrip(")").replace("(", "/").split("/")))
            for rule in rules
            if any(map(rule.covers_tool, tools))
            or (rule.path_regex and (rule.is_for_editing if is_edit else rule.is_for_reading))
        ]
        for path in paths:
            protected = self._protected_names(path) if is_edit else set()
            if not any(rule.matches_path(path) and protected <= named for rule, named in relevant):
                return False
        return True

    def _protected_names(self, path: str) -> set[str]:
        # The project itself may lie in such a folder, as a worktree in .claude does.
        project = self._folders.project
        below = path[len(project) :] if is_inside(path, project) else path
        return _PROTECTED_NAMES.intersection(below.lower().split("/"))

    def suggestions(self, allowed: Sequence[Rule]) -> Iterator[str]:
        tool = self._call.name
        if tool == "bash":
            for words in commands.plain_commands(split_command_line(self._command)) or ():
                pattern = commands.suggested_pattern(words)
                if pattern and not _is_part_allowed(words, allowed):
                    yield f"Bash({pattern})"
        elif tool in (*READING_TOOLS, *EDITING_TOOLS):
            name = "Edit" if tool in EDITING_TOOLS else "Read"
            for path in self._paths:
                escaped = re.sub(r"[*?[\\]", r"\\\g<0>", path)
                is_local = name == "Edit" and is_inside(path, self._folders.cwd)
                is_local = is_local and not self._protected_names(path)
                yield EDIT_IN_CWD if is_local else f"{name}(/{escaped})"
        elif tool == "web_fetch":
            yield from [f"WebFetch(domain:{self._subject})"] if "*" not in self._subject else []
        else:
            name = names_of(tool, self._context.tool_alias)[0]
            yield name if re.fullmatch(r"[\w.-]+", name) else tool


def _is_part_allowed(words: Sequence[Word], rules: Sequence[Rule]) -> bool:
    patterns = (rule.pattern for rule in rules if rule.is_for_commands)
    spellings = commands.spellings(words)
    return any(commands.matches_command(one, text) for one in patterns for text in spellings)
