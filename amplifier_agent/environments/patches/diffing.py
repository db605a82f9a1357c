"""A patch as text, in git's format."""

import hashlib
import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from amplifier_agent.core.diff import hunks
from amplifier_agent.core.events import FileChange
from amplifier_agent.core.files import write_atomic
from amplifier_agent.environments.patches.merging import split_lines
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import UNKNOWN, Change, State, is_file

MAX_DIFF_FILE_BYTES = 32 << 20


def as_diff(patch: Patch, binary: bool = False, without: Collection[str] = ()) -> bytes:
    """With `binary`, it includes the content of binary files, which `git apply` needs."""
    notes = [_comment(f"Not shown: {line}") for line in patch.ignored_summary()]
    shown = (c for c in patch.changes if c.path not in patch.ignored and c.path not in without)
    return b"".join((*notes, *(line for c in shown for line in _file_diff(c, patch, binary))))


def content_changes(patch: Patch) -> Iterator[FileChange]:
    """The changes that two versions of a file describe in full, unlike a new mode or a link."""
    for path, before, after in patch.changes:
        states = [state for state in (before, after) if state]
        is_plain = _mode(before) == _mode(after) and all(map(is_file, states))
        if is_plain and path not in patch.ignored:
            old, new = _content(before, patch), _content(after, patch)
            if old is not None and new is not None and old != new:
                yield FileChange(path, old if before else None, new if after else None)


def write_diff(patch: Patch) -> None:
    """A copy for other tools. The patch is complete without it."""
    with suppress(OSError):
        write_atomic(f"{patch.folder}/changes.patch", as_diff(patch, binary=True))


def _file_diff(change: Change, patch: Patch, binary: bool) -> Iterator[bytes]:
    path = change.path
    before, after = (s if s and s.kind in ("file", "link") else None for s in change[1:])
    if change.before == UNKNOWN:
        yield _comment(f"The original of {path} was changed during the run, and is not known.")
    if before == after:
        return
    if before and after and before.kind != after.kind:
        yield from _file_diff(Change(path, before, None), patch, binary)
        before = None
    header = b"diff --git %s %s\n" % (_quoted(f"a/{path}"), _quoted(f"b/{path}"))
    modes = b""
    if not before or not after:
        modes = b"%s file mode %s\n" % (b"new" if after else b"deleted", _mode(before or after))
    elif _mode(before) != _mode(after):
        modes = b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))
    if before and after and before.content == after.content:
        # Git records only the executable bit, and rejects an entry that changes nothing.
        yield header + modes if modes else _comment(f"The mode of {path} is now {after.mode:o}.")
        return
    old, new = _content(before, patch), _content(after, patch)
    if old is None or new is None:
        yield _comment(f"Not shown: {path} (over {MAX_DIFF_FILE_BYTES >> 20} MiB)")
        return
    yield header + modes
    old_lines, new_lines = split_lines(old), split_lines(new)
    is_text = old_lines is not None and new_lines is not None
    if patch.version > 1 or not is_text:  # `git apply --3way` finds the original by this line.
        ids = _object_id(old if before else None), _object_id(new if after else None)
        yield b"index %s..%s%s\n" % (*ids, b"" if modes else b" " + _mode(after))
    old_name = _quoted(f"a/{path}") if before else b"/dev/null"
    new_name = _quoted(f"b/{path}") if after else b"/dev/null"
    if not is_text and binary:
        yield from _binary_hunk(new)
    elif not is_text:
        yield b"Binary files %s and %s differ\n" % (old_name, new_name)
    elif old != new:
        yield b"--- %s\n+++ %s\n" % (old_name, new_name)
        for line in hunks(old_lines or [], new_lines or []):
            ending = "" if line.endswith("\n") else "\n\\ No newline at end of file\n"
            yield (f"{line}\n" if line[0] == "@" else line + ending).encode("latin-1")


def _binary_hunk(data: bytes) -> Iterator[bytes]:
    import base64
    import zlib

    yield b"GIT binary patch\nliteral %d\n" % len(data)
    packed = zlib.compress(data, 1)
    # 52 bytes become 65 characters, after a letter that gives their number.
    text = base64.b85encode(packed, pad=True)
    for row, start in enumerate(range(0, len(packed), 52)):
        count = min(52, len(packed) - start)
        letter = ord("A") + count - 1 if count <= 26 else ord("a") + count - 27
        yield b"%c%s\n" % (letter, text[row * 65 : row * 65 + 65])
    yield b"\n"


def _content(state: State | None, patch: Patch) -> bytes | None:
    if not state or state.kind == "link":
        return os.fsencode(state.content) if state else b""
    return patch.blobs.read(state.content, MAX_DIFF_FILE_BYTES)


def _object_id(data: bytes | None) -> bytes:
    if data is None:
        return b"0" * 40
    return (
        hashlib.sha1(b"blob %d\0%s" % (len(data), data), usedforsecurity=False).hexdigest().encode()
    )


def _mode(state: State | None) -> bytes:
    if state and state.kind == "link":
        return b"120000"
    return b"100755" if state and state.mode & 0o100 else b"100644"


def _comment(text: str) -> bytes:
    """On one line, so that a file's name cannot pass for a part of the diff."""
    return b"# %s\n" % os.fsencode(text.replace("\n", r"\n"))


def _quoted(name: str) -> bytes:
    if name.isprintable() and not set(name) & set('"\\ '):
        return name.encode()
    plain = set(range(32, 127)) - set(b'"\\')
    return b'"%s"' % b"".join(b"%c" % b if b in plain else b"\\%03o" % b for b in os.fsencode(name))
