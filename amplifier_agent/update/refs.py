"""Versions, and the tags, branches and commits that name them."""

import re

_REF = re.compile(r"(?!.*\.\.)\w[\w./+-]*", re.ASCII)
_VERSION = re.compile(r"v?(\d+)\.(\d+)\.(\d+)(?:-?(dev|a|alpha|b|beta|rc)\.?(\d+))?", re.ASCII)
_STAGES = {"dev": 0, "a": 1, "alpha": 1, "b": 2, "beta": 2, "rc": 3, None: 4}


def as_ref(text: str) -> str | None:
    """`text` as a git ref, with `v` before a version. None if it is not a valid ref."""
    text = text.strip()
    if len(text) > 250 or not _REF.fullmatch(text):
        return None
    return f"v{version}" if (version := version_of(text)) else text


def version_of(ref: str) -> str | None:
    return ref.removeprefix("v") if _VERSION.fullmatch(ref) else None


def version_key(version: str) -> tuple[int, ...]:
    """Orders versions: 1.9.0, 1.10.0rc1, 1.10.0. Anything else sorts first."""
    if not (match := _VERSION.fullmatch(version)):
        return ()
    major, minor, patch, stage, count = match.groups()
    return int(major), int(minor), int(patch), _STAGES[stage], int(count or 0)
