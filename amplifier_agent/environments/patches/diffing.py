"""A patch as text, in git's format."""

import os
from collections.abc import Iterator
from contextlib import suppress

from amplifier_agent.core.diff import hunks
from amplifier_agent.core.files import write_atomic
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import UNKNOWN, Change, State

MAX_SHOWN_BYTES = 2 << 20


def as_diff(patch: Patch) -> bytes:
    return b"".join(line for change in patch.changes for line in _lines(change, patch))


def write_diff(patch: Patch) -> None:
    """A copy for other tools. The patch is whole without it."""
    with suppress(OSError):
        write_atomic(f"{patch.folder}/changes.patch", as_diff(patch))


def _lines(change: Change, patch: Patch) -> Iterator[bytes]:
    path = change.path
    before, after = (s if s and s.kind in ("file", "link") else None for s in change[1:])
    if before == after and change.before != UNKNOWN:
        return
    if before and after and before.kind != after.kind:
        yield from _lines(Change(path, before, None), patch)
        before = None
    if change.before == UNKNOWN:
        yield b"# The original of the next file was changed during the run, and is not known.\n"
    yield b"diff --git %s %s\n" % (_quoted(f"a/{path}"), _quoted(f"b/{path}"))
    if not before or not after:
        yield b"%s file mode %s\n" % (b"new" if after else b"deleted", _mode(before or after))
    elif _mode(before) != _mode(after):
        yield b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))
    if before and after and before.content == after.content:
        return
    old, new = _text(before, patch), _text(after, patch)
    old_name = _quoted(f"a/{path}") if before else b"/dev/null"
    new_name = _quoted(f"b/{path}") if after else b"/dev/null"
    if old is None or new is None:
        yield b"Binary files %s and %s differ\n" % (old_name, new_name)
    elif old != new:
        yield b"--- %s\n+++ %s\n" % (old_name, new_name)
        for line in hunks(old, new):
            ending = "" if line.endswith("\n") else "\n\\ No newline at end of file\n"
            yield (f"{line}\n" if line[0] == "@" else line + ending).encode("latin-1")


def _text(state: State | None, patch: Patch) -> list[str] | None:
    """The lines with their endings, a character for each byte. None if it cannot be shown."""
    if not state or state.kind == "link":
        data = os.fsencode(state.content) if state else b""
    else:
        try:
            with open(patch.blobs.path(state.content), "rb") as file:
                data = file.read(MAX_SHOWN_BYTES + 1)
        except FileNotFoundError:
            return None
    if len(data) > MAX_SHOWN_BYTES or b"\0" in data:
        return None
    *whole, rest = data.decode("latin-1").split("\n")
    return [f"{line}\n" for line in whole] + [rest] * bool(rest)


def _mode(state: State | None) -> bytes:
    if state and state.kind == "link":
        return b"120000"
    return b"100755" if state and state.mode & 0o100 else b"100644"


def _quoted(name: str) -> bytes:
    if name.isprintable() and not set(name) & set('"\\ '):
        return name.encode()
    plain = set(range(32, 127)) - set(b'"\\')
    return b'"%s"' % b"".join(b"%c" % b if b in plain else b"\\%03o" % b for b in os.fsencode(name))
