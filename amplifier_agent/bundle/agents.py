"""Finding and reading the user's own sub-agents."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from amplifier_agent.bundle.front_matter import as_text, normalize_settings, read_markdown
from amplifier_agent.bundle.locations import user_agent_roots
from amplifier_agent.bundle.markdown_files import find_markdown
from amplifier_agent.core.events import Emit, Warned

_ROLE_OF_MODEL = {"haiku": "fast", "sonnet": "general", "opus": "reasoning"}


class AgentDefinition(NamedTuple):
    name: str
    description: str
    source: str
    body: str
    tools: tuple[str, ...] | None  # None: all of the parent's.
    disallowed_tools: tuple[str, ...]
    model_role: str


def find_agents(cwd: str, env: Mapping[str, str], warn: Emit) -> Iterator[AgentDefinition]:
    """In order of precedence. A name may occur more than once."""

    def skip(path: str, error: Exception) -> None:
        reason = getattr(error, "strerror", None) or error
        warn(Warned("agent_invalid", f"Skipped the agent at {path}: {reason}."))

    for _, path in find_markdown(user_agent_roots(cwd, env), skip):
        try:
            if os.path.basename(path).lower() != "readme.md":
                yield _read(path)
        except (OSError, ValueError) as error:
            skip(path, error)


def _read(path: str) -> AgentDefinition:
    settings, body = read_markdown(path)
    settings |= normalize_settings(settings.get("meta"), "meta")  # Amplifier's files nest these.
    if not (description := as_text(settings.get("description"))):
        raise ValueError("it needs front matter with a name and a description")
    name = as_text(settings.get("name")) or os.path.basename(path)[: -len(".md")]
    if not (name := "-".join(re.findall(r"[\w.-]+", name.lower()))[:64]) or name == "self":
        raise ValueError("it needs another name")
    role = settings.get("model-role")
    role = as_text(role[0] if isinstance(role, list) and role else role).lower()
    # A list under a similar key must not leave the agent with every tool.
    lists = {key.replace("-", "").removesuffix("s"): value for key, value in settings.items()}
    disallowed = lists.get("disallowedtool") or lists.get("deniedtool")
    return AgentDefinition(
        name,
        description,
        path,
        body or description,
        _tool_names(lists.get("tool", lists.get("allowedtool"))),
        _tool_names(disallowed) or (),
        role or _ROLE_OF_MODEL.get(as_text(settings.get("model")).lower(), ""),
    )


def _tool_names(value: Any) -> tuple[str, ...] | None:
    """A pattern in parentheses after a name is dropped: only permission rules have patterns."""
    if isinstance(value, dict):
        raise ValueError("tools must be a list of names")
    if value is None or (isinstance(value, list) and any(isinstance(v, dict) for v in value)):
        return None  # Amplifier lists modules here, which add to the parent's tools.
    text = " ".join(map(as_text, value)) if isinstance(value, list) else as_text(value)
    return tuple(re.findall(r"[\w*.-]+", re.sub(r"\([^()]*\)", " ", text)))
