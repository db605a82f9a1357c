"""The copy from which a project is restored, and the journal that survives a kill."""

import fcntl
import hashlib
import json
import os
import stat
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from amplifier_agent.core.commands import run_command
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.files import make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.paths import agent_home
from amplifier_agent.environments import snapshots_folder
from amplifier_agent.environments.patches.tree import TEMPORARY, Signature, signature
from amplifier_agent.environments.sandbox.in_place.mirror import Mirror
from amplifier_agent.twin import twins
from amplifier_agent.twin.folders import remove_tree
from amplifier_agent.twin.namespaces import linux

FORMAT = 1
_JOURNAL = "journal.json"  # It exists exactly while the project may differ from the snapshot.


class Snapshot:
    def __init__(self, project: str, folder: str, env: Mapping[str, str]) -> None:
        self.project, self._folder, self._env = project, folder, env
        self.skipped: set[str] = set()  # Sockets, pipes and our own output stay as they are.
        self._signatures: dict[str, Signature] = {}  # Of the project's files.
        self._before_restoring: dict[Signature, Signature] = {}

    @property
    def inodes(self) -> dict[str, int]:
        return {path: found[1] for path, found in self._signatures.items()}

    def first_signature(self, found: Signature) -> Signature:
        """Restoring a file changes its signature, which must not look like the user's edit."""
        return self._before_restoring.get(found, found)

    def refresh(self) -> None:
        known, original = self._signatures, f"{self._folder}/original"
        os.makedirs(original, exist_ok=True)
        self.skipped = _own_output_files(self.project)
        mirror = Mirror(
            self.project,
            original,
            lambda path, found, _: known.get(path) == found,
            self.skipped,
            exact=True,
        )
        try:
            mirror.run()
        except OSError as error:
            message = f"Could not take a snapshot of the project. {describe_os_error(error)}"
            remedy = "--isolation landlock needs to read and copy every file in the project."
            raise AgentError("runtime", message, remedy) from error
        self.skipped |= mirror.special_files
        self._signatures = {path: both[0] for path, both in mirror.signatures.items()}
        if mirror.has_written:
            linux.sync_file_system(original)

    def begin(self, twin_ids: list[str]) -> None:
        """Call before changing the project."""
        self.refresh()
        journal = {
            "format": FORMAT,
            "project": self.project,
            "twins": twin_ids,
            "skipped": sorted(self.skipped),
            "signatures": self._signatures,
        }
        write_atomic(f"{self._folder}/{_JOURNAL}", json.dumps(journal).encode())

    def restore(self, keep_changes: bool = False) -> str:
        """With `keep_changes`, what differs is moved to a new folder, which is returned."""
        known, kept = self._signatures, ""
        mirror = Mirror(
            f"{self._folder}/original",
            self.project,
            lambda path, _, found: known.get(path) == found,
            self.skipped,
            exact=True,
            inodes=self.inodes,
        )
        if keep_changes:
            make_private_folder(parent := f"{agent_home(self._env)}/state/recovered")
            kept = tempfile.mkdtemp(prefix=time.strftime("%Y-%m-%d-"), dir=parent)
            mirror.inodes = {}
            mirror.remove = lambda path: _move(path, kept + path.removeprefix(self.project))
        self._signatures = {path: both[1] for path, both in mirror.run().signatures.items()}
        self._restore_hard_links(known)
        for path, now in self._signatures.items():
            if known.get(path, now) != now:
                self._before_restoring[now] = self.first_signature(known[path])
        if mirror.has_written:
            linux.sync_file_system(self.project)
        os.unlink(f"{self._folder}/{_JOURNAL}")
        sync_folder(self._folder)
        return kept

    def _restore_hard_links(self, known: Mapping[str, Signature]) -> None:
        names: dict[Signature, list[str]] = {}
        for path, found in known.items():
            names.setdefault(found, []).append(path)
        for found, paths in names.items():
            if paths[1:] and any(self._signatures[path] != found for path in paths):
                paths.sort(key=lambda path: self._signatures[path][1] != found[1])
                first, *others = (f"{self.project}/{path}" for path in paths)
                for other in others:
                    with suppress(OSError):  # Its content is right in any case.
                        if os.lstat(other).st_ino != os.lstat(first).st_ino:
                            os.link(first, new := f"{other}{TEMPORARY}", follow_symlinks=False)
                            os.replace(new, other)
                for path in paths:
                    self._signatures[path] = signature(os.lstat(f"{self.project}/{path}"))

    @staticmethod
    def recover(folder: str, env: Mapping[str, str]) -> str:
        """Restore the project of a killed run. Returns what to tell the user."""
        with open(f"{folder}/{_JOURNAL}", "rb") as file:
            journal = json.load(file)
        if journal["format"] > FORMAT:
            raise AgentError("twin_too_new", "A newer release wrote the snapshot.")
        for twin_id in journal["twins"]:
            with suppress(AgentError):
                twins.destroy(twins.find(twin_id, env))
        snapshot = Snapshot(journal["project"], folder, env)
        snapshot.skipped = set(journal["skipped"])
        snapshot._signatures = {path: tuple(s) for path, s in journal["signatures"].items()}
        kept = snapshot.restore(keep_changes=True)
        return (
            f"A run that worked in place in {snapshot.project} was killed. The project is restored "
            f"to its state before that work. Files that differed are now in {kept}."
        )


@contextmanager
def open_snapshot(project: str, env: Mapping[str, str]) -> Iterator[Snapshot]:
    """Only one run at a time can work in a project."""
    name = hashlib.sha256(os.fsencode(project)).hexdigest()[:32]
    make_private_folder(folder := f"{snapshots_folder(env)}/{name}")
    with ExitStack() as stack:
        if not _lock(folder, stack):
            message = f"Another run with --isolation landlock is working in {project}."
            raise AgentError("twin_exists", message, "Wait for it, or use another checkout.")
        if os.path.exists(f"{folder}/{_JOURNAL}"):
            message = f"{project} has not been restored since a run was killed."
            raise AgentError("runtime", message, f"Its original files are in {folder}/original.")
        try:
            (snapshot := Snapshot(project, folder, env)).refresh()
            yield snapshot
        finally:
            if not os.path.exists(f"{folder}/{_JOURNAL}"):
                remove_tree(folder)


def recover_all(env: Mapping[str, str]) -> Iterator[str]:
    """Yields a message for each project of a killed run."""
    for name in os.listdir(parent := snapshots_folder(env)):
        folder = f"{parent}/{name}"
        with suppress(FileNotFoundError), ExitStack() as stack:
            has_journal = os.path.exists(f"{folder}/{_JOURNAL}")
            # A young folder without a journal may be about to be locked by its run.
            if not (has_journal or os.stat(folder).st_mtime < time.time() - 60):
                continue
            if not _lock(folder, stack):
                continue
            try:
                if os.path.exists(f"{folder}/{_JOURNAL}"):
                    yield Snapshot.recover(folder, env)
                remove_tree(folder)
            except (OSError, AgentError, ValueError, KeyError) as error:
                yield (
                    f"A killed run's project could not be restored ({error}). Its original files "
                    f"are in {folder}/original. Delete {folder} once you have what you need."
                )


def _lock(folder: str, stack: ExitStack) -> bool:
    stack.callback(os.close, fd := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _own_output_files(project: str) -> set[str]:
    """Our stdout or stderr may be redirected into the project, and must not be rolled back."""
    paths = set()
    for fd in (1, 2):
        with suppress(OSError):
            path = os.readlink(f"/proc/self/fd/{fd}")
            if stat.S_ISREG(os.fstat(fd).st_mode) and path.startswith(f"{project}/"):
                paths.add(path.removeprefix(f"{project}/"))
    return paths


def _move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.rename(source, target)
    except OSError:  # Another file system, or a folder that its mode locks.
        script = '[ -L "$1" ] || chmod -R u+rwX -- "$1"; mv -- "$1" "$2"'
        argv = ["/bin/sh", "-c", script, "sh", source, target]
        run_command(argv, env={"PATH": os.defpath}, timeout=3600, supervise=False)
