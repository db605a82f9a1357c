"""The copy from which a project is restored, and the journal that survives a kill."""

import fcntl
import hashlib
import json
import os
import stat
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from amplifier_agent.core.commands import run_command
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.files import make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.paths import state_folder
from amplifier_agent.environments import snapshots_folder
from amplifier_agent.environments.patches.state import name_some
from amplifier_agent.environments.patches.tree import TEMPORARY, Signature, Tree, signature
from amplifier_agent.environments.sandbox.in_place.mirror import Mirror
from amplifier_agent.twin import twins
from amplifier_agent.twin.folders import remove_tree
from amplifier_agent.twin.landlock import ALL_ENDED
from amplifier_agent.twin.namespaces import linux

FORMAT = 1
# It exists exactly while the project may differ from the snapshot. Its modification time is when
# the run was last known to be alive.
_JOURNAL = "journal.json"
_HEARTBEAT_SECONDS = 0.5
_RESTORE_ANYWAY = "restore"  # The user creates this file.


class Snapshot:
    def __init__(self, project: str, folder: str, env: Mapping[str, str]) -> None:
        self.project, self._folder, self._env = project, folder, env
        self.skipped: set[str] = set()  # Sockets, pipes and our own output stay as they are.
        self._signatures: dict[str, Signature] = {}  # Of the project's files.
        self._before_restoring: dict[Signature, Signature] = {}
        self._keeps_changes = False  # Whether the latest restore did.
        self._failure: AgentError | None = None  # Of the latest restore.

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

    def retry_failed_restore(self) -> None:
        """After a failed restore, the model's files must not be taken for the user's."""
        if self._failure:
            self.restore(keep_changes=self._keeps_changes)

    def begin(self, twin_ids: list[str]) -> None:
        """Call before changing the project."""
        self.refresh()
        self._write_journal(twin_ids)

    def end(self, emit: Emit) -> None:
        """Warn of a failed restore, as an interrupt or an earlier error can hide its error."""
        if self._failure:
            emit(
                Warned(
                    "project_not_restored", f"{self._failure.message} {self._failure.remediation}"
                )
            )
            with suppress(OSError):  # Recovery must not destroy a sandbox kept for its work.
                self._write_journal([])

    def _write_journal(self, twin_ids: list[str]) -> None:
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
        self._keeps_changes, self._failure = keep_changes, None
        try:
            return self._restore(keep_changes)
        except OSError as error:
            self._failure = AgentError(
                "runtime",
                f"{self.project} could not be restored, and may still hold the model's unchecked "
                f"changes. {describe_os_error(error)[:300]}",
                f"Its original files are in {self._folder}/original. Fix the cause, and the next "
                "amplifier-agent command tries again.",
            )
            raise self._failure from error

    def _restore(self, keep_changes: bool) -> str:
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
            make_private_folder(parent := f"{state_folder(self._env)}/recovered")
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
        """Restore a killed run's project, unless it changed since. Returns a message."""
        with open(f"{folder}/{_JOURNAL}", "rb") as file:
            journal = json.load(file)
        if journal["format"] > FORMAT:
            raise AgentError("twin_too_new", "A newer release wrote the snapshot.")
        ended_ns = _end_twins(journal["twins"], f"{folder}/{_JOURNAL}", env)
        snapshot = Snapshot(project := journal["project"], folder, env)
        snapshot.skipped = set(journal["skipped"])
        is_forced = os.path.exists(f"{folder}/{_RESTORE_ANYWAY}")
        if not is_forced and (later := snapshot._changed_since(ended_ns)):
            return (
                f"A run that worked in place in {project} was killed, and these have changed "
                f"since: {name_some(later)}. So the project is not restored, and may still hold "
                "the model's unchecked changes, also in .git's config and hooks. Compare it with "
                f"{folder}/original. To keep it as it is, delete {folder}. To roll back "
                f"everything, later commits included, create the file {folder}/{_RESTORE_ANYWAY} "
                "and run any amplifier-agent command."
            )
        snapshot._signatures = {path: tuple(s) for path, s in journal["signatures"].items()}
        kept = snapshot._restore(keep_changes=True)
        return (
            f"A run that worked in place in {snapshot.project} was killed. The project is restored "
            f"to its state before that work. Files that differed are now in {kept}."
        )

    def _changed_since(self, time_ns: int) -> list[str]:
        """A changed folder is named only if nothing in it is, as after a deletion."""
        with Tree(self.project) as tree:
            listing = {".": os.stat(self.project), **dict(tree.scan())}
        # `git status` rewrites the index, and editors and shell prompts run it unasked.
        ignored = {".git", ".git/index", *self.skipped}
        changed = {path for path, found in listing.items() if found.st_ctime_ns > time_ns} - ignored
        named = changed - {os.path.dirname(path) or "." for path in changed - {"."}}
        return sorted(named, key=lambda path: (path.startswith(".git/"), path))


def _end_twins(twin_ids: list[str], journal: str, env: Mapping[str, str]) -> int:
    """Destroy a killed run's sandboxes. Returns when the run was last known to be alive."""
    for twin_id in twin_ids:
        with suppress(AgentError):
            machine = twins.find(twin_id, env)
            with suppress(FileNotFoundError):  # It was killed too, as with a whole container.
                ended_ns = os.stat(machine.record.path(ALL_ENDED)).st_mtime_ns
                if ended_ns > os.stat(journal).st_mtime_ns:
                    os.utime(journal, ns=(ended_ns, ended_ns))
            twins.destroy(machine)
    return os.stat(journal).st_mtime_ns


@contextmanager
def _heartbeat(journal: str) -> Iterator[None]:
    stopped = threading.Event()

    def beat() -> None:
        is_last = False
        while not is_last:
            is_last = stopped.wait(_HEARTBEAT_SECONDS)
            with suppress(OSError):
                os.utime(journal)

    (thread := threading.Thread(target=beat, daemon=True)).start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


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
            remedy = f"Its original files are in {folder}/original. To keep it, delete {folder}."
            raise AgentError("runtime", message, remedy)
        try:
            (snapshot := Snapshot(project, folder, env)).refresh()
            with _heartbeat(f"{folder}/{_JOURNAL}"):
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
                if not os.path.exists(f"{folder}/{_JOURNAL}"):
                    remove_tree(folder)
            except (OSError, AgentError, ValueError, KeyError) as error:
                yield (
                    f"A killed run's project could not be restored ({error}), and may still hold "
                    f"the model's unchecked changes. Its original files are in {folder}/original. "
                    f"Delete {folder} once you have what you need."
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
