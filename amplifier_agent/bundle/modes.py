"""Finding and reading modes."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from amplifier_agent.bundle.front_matter import as_text, normalize_settings, read_markdown
from amplifier_agent.bundle.locations import (
    MODE_TOOL,
    is_mode_file,
    listing,
    require_inside,
    user_mode_roots,
)
from amplifier_agent.bundle.manifest import built_in_source, built_in_text, manifest
from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.jsonio import Json

RULES = ("block", "confirm", "warn", "safe")  # A tool in two lists gets the stricter rule.
_SETTINGS_THAT_RESTRICT = {"tools", "default-action", "allow-clear", "allowed-transitions"}


class Mode(NamedTuple):
    name: str
    description: str
    source: str
    body: str
    aliases: tuple[str, ...]
    tools: Mapping[str, list[str]]
    default_rule: str
    # These two limit the `mode` tool, and not the user.
    allows_clear: bool
    next_modes: Sequence[str] | None  # None: any.

    @property
    def instructions(self) -> str:
        return f"# Mode: {self.name}\n\n{self.body}"

    def rule(self, tool: str) -> str:
        for rule in RULES:
            if any(fnmatchcase(tool.lower(), pattern) for pattern in self.tools[rule]):
                return rule
        return "safe" if tool == MODE_TOOL else self.default_rule


def find_mode(name: str, cwd: str, env: Mapping[str, str], warn: Emit) -> Mode:
    skipped: list[Warned] = []
    modes = load_modes(cwd, env, skipped.append)
    for warning in skipped:
        warn(warning)
    if found := match_mode(name, modes):
        return found
    names = ", ".join(sorted({mode.name for mode in modes}))
    message = " ".join([f"There is no mode {name!r}.", *(one.message for one in skipped[:5])])
    raise AgentError("argv_mode_unknown", message, f"Use one of: {names}.")


def match_mode(name: str, modes: Sequence[Mode]) -> Mode | None:
    wanted = name.strip().lower()
    matches = [mode for mode in modes if mode.name.lower() == wanted]
    return next(iter(matches or [mode for mode in modes if wanted in mode.aliases]), None)


def load_modes(cwd: str, env: Mapping[str, str], warn: Callable[[Warned], None]) -> list[Mode]:
    """Also those that an earlier one of the same name shadows."""
    return list(_by_precedence(cwd, env, warn))


def list_modes(cwd: str, env: Mapping[str, str], warn: Emit) -> list[Json]:
    return listing(_by_precedence(cwd, env, warn))


def _by_precedence(
    cwd: str, env: Mapping[str, str], warn: Callable[[Warned], None]
) -> Iterator[Mode]:
    for root, project in user_mode_roots(cwd, env):
        try:
            files = sorted(os.listdir(root))
        except OSError as error:
            message = f"Cannot list the modes. {describe_os_error(error)}"
            raise AgentError("modes_unavailable", message, "Check its permissions.") from error
        for file in files:
            if is_mode_file(file):
                try:
                    require_inside(f"{root}/{file}", project)
                    settings, body = read_markdown(f"{root}/{file}")
                    yield _mode(file[:-3], _mode_block(settings), body, f"{root}/{file}")
                except (OSError, ValueError) as error:
                    reason = getattr(error, "strerror", None) or error
                    warn(Warned("mode_invalid", f"Skipped the mode {root}/{file}: {reason}."))
    for name, settings in manifest()["modes"].items():
        file = f"modes/{name}.md"
        yield _mode(name, settings, built_in_text(file), built_in_source(file))


def _mode_block(settings: Json) -> Json:
    """A rule at the wrong depth would be ignored, so the mode would allow more than intended."""
    block = normalize_settings(settings.get("mode", settings), "mode")
    beside = settings.keys() & _SETTINGS_THAT_RESTRICT if "mode" in settings else set()
    if misplaced := sorted(beside - block.keys()):
        raise ValueError(f"{misplaced[0].replace('-', '_')} must be indented under mode")
    if misplaced := sorted((settings.keys() | block.keys()) & set(RULES)):
        raise ValueError(f"{misplaced[0]} must be indented under tools")
    return block


def _mode(file_name: str, block: Any, body: str, source: str) -> Mode:
    if not (settings := normalize_settings(block, "mode")):
        raise ValueError("it needs front matter with a `mode:` block")
    tools = normalize_settings(settings.get("tools"), "tools")
    if unknown := sorted(set(tools) - set(RULES)):
        raise ValueError(f"tools has no list {unknown[0]!r}; the lists are {', '.join(RULES)}")
    default = as_text(settings.get("default-action")).lower() or "block"
    if default not in ("block", "allow"):
        raise ValueError("default_action must be block or allow")
    others = (as_text(settings.get(key)).lower() for key in ("name", "shortcut"))
    clear, following = settings.get("allow-clear"), settings.get("allowed-transitions")
    return Mode(
        file_name,
        as_text(settings.get("description")),
        source,
        body,
        tuple(filter(None, others)),
        {rule: _names(tools.get(rule)) for rule in RULES},
        "safe" if default == "allow" else "block",
        clear is None or bool(parse_bool(clear)),
        None if following is None else _names(following),
    )


def _names(value: Any) -> list[str]:
    """Text may be a list that YAML could not read, such as `[*_file, bash]`."""
    names = value if isinstance(value, list) else re.findall(r"[\w*?.-]+", as_text(value))
    return [as_text(name).lower() for name in names]
