"""Replacing the built file. The swap is atomic, so the command works at every moment."""

import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from amplifier_agent.core.commands import run_command
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import sync_folder, write_atomic
from amplifier_agent.core.program import FRONT
from amplifier_agent.update import git, releases
from amplifier_agent.update.installation import NAME, probe_version, sidecar_path, update_lock
from amplifier_agent.update.refs import version_of
from amplifier_agent.update.source import REPO_VARIABLE, Source, without_credentials


def install(command: str, source: Source, ref: str, report: Callable[[str], None]) -> str:
    """Replace the file `command` with `ref`, and return the version that it reports."""
    with _staging_folder(command) as stage:
        program = releases.download(source, ref) if version_of(ref) else None
        if program is None:
            program = _build(source, ref, f"{stage}/source", report)
        new = _write_like(command, f"{stage}/{NAME}", program)
        version = probe_version(_start_command(new), f"The file of {ref}")
        old, previous = Path(command).read_bytes(), sidecar_path(command, "previous")
        # Installing the same file twice must not overwrite the copy kept for rollback.
        if old != program or not os.path.exists(previous):
            os.replace(_write_like(command, f"{stage}/old", old), previous)
        os.replace(new, command)
        return version


def roll_back(command: str) -> str:
    """Exchange `command` with the file that it replaced, and return that one's version."""
    previous = sidecar_path(command, "previous")
    if not os.path.isfile(previous):
        remedy = "Name the version that you want with --tag."
        raise AgentError("runtime", "There is no previous version to roll back to.", remedy)
    with _staging_folder(command) as stage:
        restored = _write_like(command, f"{stage}/{NAME}", Path(previous).read_bytes())
        version = probe_version(_start_command(restored), "The previous file")
        replaced = _write_like(command, f"{stage}/old", Path(command).read_bytes())
        os.replace(restored, command)
        os.replace(replaced, previous)
        return version


@contextmanager
def _staging_folder(command: str) -> Iterator[str]:
    """A folder on the command's file system, so that the swap is one rename."""
    folder, stage = os.path.dirname(command), sidecar_path(command, "stage")
    with update_lock(folder):
        shutil.rmtree(stage, ignore_errors=True)  # Left by an update that was killed.
        os.makedirs(stage, exist_ok=True)
        try:
            yield stage
            sync_folder(folder)
        finally:
            shutil.rmtree(stage, ignore_errors=True)


def _build(source: Source, ref: str, folder: str, report: Callable[[str], None]) -> bytes:
    if not source.repository and source.releases:
        remedy = f"Check the tag, or set {REPO_VARIABLE} to the repository to build it from."
        raise AgentError(
            "runtime", f"{without_credentials(source.releases)} has no release {ref}.", remedy
        )
    repository = source.require_repository()
    report(f"Building {ref} from {without_credentials(repository)}...")
    git.check_out(repository, ref, folder)
    build = [sys.executable, "-E", f"{folder}/build.py"]
    env = git.environment(repository)
    run_command(build, env=env, cwd="/", timeout=1800, failure=f"Cannot build {ref}")
    return Path(folder, "dist", NAME).read_bytes()


def _write_like(template: str, path: str, data: bytes) -> str:
    status = os.stat(template)
    write_atomic(path, data, status.st_mode & 0o777, (status.st_uid, status.st_gid))
    return path


def _start_command(path: str) -> list[str]:
    """Start a file as we were started: an image without a shell runs it as `python3 FILE`."""
    return [path] if FRONT in sys.orig_argv else [sys.executable, "-I", path]
