"""Files that a message names with `@`, and images whose path is pasted."""

import os
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from urllib.parse import unquote

from amplifier_agent.core.attachments import IMAGE_SUFFIXES, attach
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Image, Text
from amplifier_agent.core.paths import expand_user

_MENTION = re.compile(r'(?<!\S)@(?:"([^"\n]+)"|(\S+))')


def as_mention(path: str) -> str:
    return f'@"{path}"' if re.search(r"\s", path) else f"@{path}"


def pasted_image(text: str) -> str | None:
    """A mention, if `text` is the path of an image as a terminal writes it for a dragged file."""
    text = text.strip()
    if len(text) > 4096 or not text.rstrip("'\"").lower().endswith(IMAGE_SUFFIXES):
        return None
    candidates = [text, unquote(text.removeprefix("file://"))]
    with suppress(ValueError):
        candidates += words if len(words := shlex.split(text)) == 1 else ()
    files = (path for path in candidates if os.path.isfile(os.path.expanduser(path)))
    return next(map(as_mention, files), None)


def attachments(
    message: str, cwd: str, env: Mapping[str, str], report: Callable[[str, str], None]
) -> list[Text | Image]:
    """A mention of nothing on disk is only text. `report` gets a line and a style for each file."""
    parts: list[Text | Image] = []
    paths = {}
    for quoted, bare in _MENTION.findall(pasted_image(message) or message):
        for name in (quoted or bare, bare.rstrip(".,;:!?)'\"")):
            if name and os.path.exists(path := os.path.join(cwd, expand_user(name, env))):
                paths[name] = path
                break
    for name, path in paths.items():
        try:
            parts.append(attach(name, path, env))
            report(f"  Attached {name}", "dim")
        except AgentError as error:
            report(f"  {error.message}", "yellow")
    return parts
