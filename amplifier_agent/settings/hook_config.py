"""The `hooks` block of a settings file."""

import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from amplifier_agent.core.jsonio import Json, normalize_keys
from amplifier_agent.core.text import one_line
from amplifier_agent.settings.rules import Folders, Rule, parse_rule
from amplifier_agent.settings.tool_names import CLAUDE_NAMES, is_named, names_of

# Each supported event, with its default timeout in seconds.
EVENTS = {
    "SessionStart": 600,
    "UserPromptSubmit": 30,
    "PreToolUse": 600,
    "PermissionRequest": 600,
    "Notification": 600,
    "PostToolUse": 600,
    "PostToolUseFailure": 600,
    "SubagentStop": 600,
    "Stop": 600,
    "SessionEnd": 1.5,
}
_TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse", "PostToolUseFailure")
_NAME_LIST = re.compile(r"[\w ,|-]+", re.ASCII)
MAX_TIMEOUT = 86_400
_FIELDS = ("type", "command", "args", "timeout", "async", "if", "statusMessage")


class HookCommand(NamedTuple):
    event: str
    matcher: str
    command: str  # For `sh -c`.
    timeout: float
    is_async: bool
    condition: Rule | None
    status_message: str
    project: str  # For CLAUDE_PROJECT_DIR.
    is_from_project: bool

    @property
    def label(self) -> str:
        return f"{self.event} hook `{one_line(self.command, 100)}`"

    def matches(self, names: Sequence[str]) -> bool:
        """Without `names`, the event has nothing to match on."""
        if self.matcher in ("", "*") or not names:
            return True
        if _NAME_LIST.fullmatch(self.matcher):
            return is_named(map(str.strip, re.split("[,|]", self.matcher)), names)
        return any(re.search(self.matcher, name) for name in names)

    def matcher_problems(self, extra_tools: Sequence[str]) -> Iterator[str]:
        """The parts that no tool can match. MCP tools are not known yet, so theirs pass."""
        known = [*extra_tools, *(name for tool in CLAUDE_NAMES for name in names_of(tool))]
        is_list = _NAME_LIST.fullmatch(self.matcher)
        parts = re.split(r"\s*[,|]\s*", self.matcher) if is_list else [self.matcher]
        known += ["NotebookEdit"] if len(parts) > 1 else []  # Usual beside Edit and Write.
        for part in parts if self.event in _TOOL_EVENTS else ():
            is_for_mcp = "mcp" in part.lower() or "__" in part
            if not (is_for_mcp or self._replace(matcher=part).matches(known)):
                advice = '; a rule belongs in the hook\'s "if"' if "(" in part else ""
                yield f"the {self.event} matcher {part!r} names no known tool{advice}"


def read_hooks(
    block: Any, folders: Folders, is_from_project: bool, warn: Callable[[str], None]
) -> Iterator[HookCommand]:
    """What cannot be used is left out, with a warning."""
    if not isinstance(block, dict):
        warn("hooks must be an object with a list for each event, and was ignored")
        return
    for event, groups in normalize_keys(block, EVENTS).items():
        if event not in EVENTS:
            if groups:
                warn(f"{event} hooks are not supported")
            continue
        for group in groups if isinstance(groups, list) else [groups]:
            group = normalize_keys(group, ("matcher", "hooks")) if isinstance(group, dict) else {}
            if not isinstance(handlers := group.get("hooks"), list):
                warn(f'an entry of {event} was ignored: write it as {{"hooks": [...]}}')
                continue
            for handler in handlers:
                try:
                    yield _hook(event, group.get("matcher"), handler, folders, is_from_project)
                except ValueError as error:
                    warn(f"a {event} hook was ignored: {error}")


def _hook(
    event: str, matcher: Any, handler: Any, folders: Folders, is_from_project: bool
) -> HookCommand:
    if not isinstance(handler, dict):
        raise ValueError('write it as {"type": "command", "command": "..."}')
    fields = normalize_keys(handler, _FIELDS)
    if (kind := str(fields.get("type", "command")).strip().lower()) != "command":
        raise ValueError(f"the type {kind!r} is not supported")
    if not isinstance(matcher, str | None):
        raise ValueError('its matcher must be a string, such as "Edit|Write"')
    try:
        re.compile("" if (matcher := (matcher or "").strip()) == "*" else matcher)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"its matcher {matcher!r} is no regular expression: {error}") from None
    timeout = fields.get("timeout") or EVENTS[event]
    if not re.fullmatch(r"\d{1,15}(\.\d+)?", str(timeout), re.ASCII):
        raise ValueError("its timeout must be a number of seconds")
    return HookCommand(
        event,
        matcher,
        _command(fields),
        min(float(timeout), MAX_TIMEOUT),
        fields.get("async") is True,
        parse_rule(str(fields["if"]), folders, "ask") if fields.get("if") else None,
        str(fields.get("statusMessage") or ""),
        folders.project,
        is_from_project,
    )


def _command(fields: Json) -> str:
    command, arguments = fields.get("command"), fields.get("args")
    if not isinstance(command, str) or not command.strip():
        raise ValueError("it needs a command")
    if arguments is not None:
        if not isinstance(arguments, list):
            raise ValueError("its args must be a list")
        # The words are passed as they are, except for the project's folder.
        words = (str(word).split("${CLAUDE_PROJECT_DIR}") for word in (command, *arguments))
        command = " ".join('"$CLAUDE_PROJECT_DIR"'.join(map(shlex.quote, w)) for w in words)
    if re.search("[\0\ud800-\udfff]", command):
        raise ValueError("its command holds a character that no shell accepts")
    return command
