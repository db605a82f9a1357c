"""Moving data out of the two storage layouts that came before ours."""

import errno
import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.store.workspaces import workspaces_folder

_LOCK = ".migration.lock"
_STAGE = ".migrating"
_SENTINEL = ".migrated_from_xdg"
_XDG_DEFAULTS = {"state": ".local/state", "cache": ".cache", "config": ".config"}


class LockingUnsupported(OSError):
    """The file system has no `flock`."""


class Move(NamedTuple):
    source: str
    target: str


class Migration(NamedTuple):
    moved: tuple[Move, ...] = ()
    collided: tuple[Move, ...] = ()
    skipped: bool = False


def migrate_xdg(env: Mapping[str, str]) -> Migration:
    """Move our folder under each XDG root into the home."""
    home = agent_home(env)
    sentinel = f"{home}/{_SENTINEL}"
    if os.path.exists(sentinel):
        return Migration(skipped=True)
    with _locked_staging(home) as stage:
        if os.path.exists(sentinel):
            return Migration(skipped=True)
        moves = [Move(_xdg_folder(kind, env), f"{home}/{kind}") for kind in _XDG_DEFAULTS]
        migration = _move_all(moves, stage)
        # The next call tries again for what was left behind, unless that is only a cache.
        if all(move.target == f"{home}/cache" for move in migration.collided):
            write_atomic(sentinel, b"")
        return migration


def migrate_sessions(env: Mapping[str, str]) -> Migration:
    """Move sessions that belong to no workspace into the workspace `_legacy`."""
    state = f"{agent_home(env)}/state"
    flat, legacy = f"{state}/sessions", f"{workspaces_folder(env)}/_legacy/sessions"
    if not os.path.isdir(flat):
        return Migration(skipped=True)
    with _locked_staging(state) as stage:
        names = sorted(os.listdir(flat)) if os.path.isdir(flat) else []
        moves = [Move(f"{flat}/{name}", f"{legacy}/{name}") for name in names]
        migration = _move_all(moves, stage)
        with suppress(OSError):  # Not empty.
            os.rmdir(flat)
        return migration._replace(skipped=not (migration.moved or migration.collided))


def _xdg_folder(kind: str, env: Mapping[str, str]) -> str:
    root = env.get(f"XDG_{kind.upper()}_HOME", "")
    if not os.path.isabs(root):  # The XDG specification says to ignore a relative path.
        root = f"{user_home(env)}/{_XDG_DEFAULTS[kind]}"
    return os.path.join(root, "amplifier-agent")


@contextmanager
def _locked_staging(folder: str) -> Iterator[str]:
    """Hold the folder's lock, and yield a staging folder, which a failed run leaves behind."""
    make_private_folder(folder)
    with ExitStack() as held:
        try:
            held.enter_context(locked(f"{folder}/{_LOCK}"))
        except OSError as error:
            if error.errno in (errno.ENOLCK, errno.ENOTSUP, errno.ENOSYS):
                raise LockingUnsupported(error.errno, "No file locks", folder) from error
            raise
        yield f"{folder}/{_STAGE}"
        shutil.rmtree(f"{folder}/{_STAGE}", ignore_errors=True)


def _move_all(moves: list[Move], stage: str) -> Migration:
    moved: list[Move] = []
    collided: list[Move] = []
    for move in moves:
        if os.path.isdir(move.source):
            done = _move(*move, stage=f"{stage}/{os.path.basename(move.target)}")
            (moved if done else collided).append(move)
    return Migration(tuple(moved), tuple(collided))


def _move(source: str, target: str, stage: str) -> bool:
    """False for a collision. A leftover `stage` tells a later run that the target is our copy."""
    if os.path.lexists(target):
        return os.path.isdir(stage) and _remove_if_copied(source, target)
    if os.path.realpath(target).startswith(f"{os.path.realpath(source)}/"):
        return False  # The agent's home is inside the source.
    make_private_folder(os.path.dirname(target))
    if not os.path.islink(source):  # Renaming would break a relative link.
        try:
            os.rename(source, target)
            return True
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
    shutil.rmtree(stage, ignore_errors=True)
    make_private_folder(stage)
    _copy(source, f"{stage}/copy")
    os.rename(f"{stage}/copy", target)
    sync_folder(os.path.dirname(target))
    return _remove_if_copied(source, target)


def _copy(source: str, target: str) -> None:
    if os.path.islink(source):
        os.symlink(os.path.realpath(source), target)
        return
    try:
        shutil.copytree(source, target, symlinks=True)
    except shutil.Error as error:
        shutil.rmtree(target, ignore_errors=True)
        path, _, reason = error.args[0][0]
        raise OSError(f"Cannot copy {path}: {reason}") from error
    for path in _tree(target):
        if not os.path.islink(path):
            sync_folder(path)


def _remove_if_copied(source: str, target: str) -> bool:
    if os.path.islink(source):
        if copied := os.path.realpath(source) == os.path.realpath(target):
            os.unlink(source)
    elif copied := all(_same(path, target + path[len(source) :]) for path in _tree(source)):
        shutil.rmtree(source)
    return copied


def _tree(path: str) -> Iterator[str]:
    yield path
    if os.path.isdir(path) and not os.path.islink(path):
        for name in os.listdir(path):
            yield from _tree(f"{path}/{name}")


def _same(original: str, copy: str) -> bool:
    if os.path.islink(original):
        return os.path.islink(copy) and os.readlink(original) == os.readlink(copy)
    if os.path.islink(copy):  # It may lead back to the original.
        return False
    if os.path.isdir(original):
        return os.path.isdir(copy)
    return os.path.isfile(copy) and filecmp.cmp(original, copy, shallow=False)
