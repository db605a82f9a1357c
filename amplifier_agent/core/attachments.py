"""Files that a user attaches to a message."""

import os
from collections.abc import Mapping

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import Image, Text
from amplifier_agent.core.paths import expand_user

MAX_ATTACHED_BYTES = 100_000
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def attach(name: str, path: str, env: Mapping[str, str]) -> Text | Image:
    """An image, a text file or a folder's listing. Raises `AgentError`."""
    if name.lower().endswith(IMAGE_SUFFIXES) and os.path.isfile(path):
        return read_image(path, env)
    try:
        return attached_text(name, _read_text(path))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AgentError("runtime", f"Cannot attach {name}: {reason}.") from error


def attached_text(name: str, content: str) -> Text:
    content = content.removesuffix("\n")
    return Text(f"\n\n[The user attached {name}:]\n{content}\n[End of {name}]")


def read_image(path: str, env: Mapping[str, str]) -> Image:
    from amplifier_agent.core.images import MAX_IMAGE_BYTES, to_image

    try:
        with open(expand_user(path, env), "rb") as file:
            return to_image(file.read(MAX_IMAGE_BYTES + 1))
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise AgentError("argv_image_unreadable", f"Cannot attach {path}: {reason}.") from error


def _read_text(path: str) -> str:
    if os.path.isdir(path):
        data = os.fsencode("\n".join(sorted(os.listdir(path))))
    elif os.path.isfile(path):
        with open(path, "rb") as file:
            data = file.read(MAX_ATTACHED_BYTES + 1)
    else:
        raise ValueError("it is not a regular file" if os.path.exists(path) else "it is missing")
    if b"\0" in data:
        raise ValueError("it is binary, or saved as UTF-16")
    if len(data) > MAX_ATTACHED_BYTES:
        raise ValueError(f"it is over {MAX_ATTACHED_BYTES:,} bytes. The model can read it in parts")
    return data.decode("utf-8-sig", "backslashreplace")
