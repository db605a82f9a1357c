"""`--isolation landlock`: a sandbox that cannot mount its copy of the project.

Editable installs point at the project's path, so commands have to run there. Each sandbox still
has a private copy. Before a command, the project is made equal to that copy. Before anything else
reads the project, the commands are killed, their work goes back into the copy, and the project is
restored from a snapshot. So patches, merges and applying are the same as with namespaces.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.events import Emit
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.core.pipes import Job
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.patches.applying import no_apply_in_progress
from amplifier_agent.environments.patches.blobs import Blobs
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import State
from amplifier_agent.environments.patches.tree import Signature, Tree, signature
from amplifier_agent.environments.sandbox.environment import TwinEnvironment
from amplifier_agent.environments.sandbox.hidden_files import HiddenFiles
from amplifier_agent.environments.sandbox.host_view import HostView
from amplifier_agent.environments.sandbox.in_place.mirror import Mirror
from amplifier_agent.environments.sandbox.in_place.snapshot import Snapshot, open_snapshot
from amplifier_agent.environments.sandbox.project_files import Listing, ProjectCopy, ProjectFiles
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.environments.sandbox.tracking import ChangeTracker, Collected, CopyTracker
from amplifier_agent.twin.landlock import LandlockMachine
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.records import LANDLOCK, Env, new_record
from amplifier_agent.twin.sandbox import start_landlock_sandbox

_CLOCK_TICK_SECONDS = 0.02  # A write within one tick of ours might leave no trace in the ctime.


class SharedProject:
    """The project's folder, which a work sandbox and its check sandboxes use in turn."""

    def __init__(self, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self.snapshot = snapshot
        self.lock = threading.RLock()  # A check sandbox holds it for as long as it is open.
        self.twin_ids: list[str] = []
        self._env = env
        self._occupant: InPlaceMachine | None = None
        self._placed: dict[str, Signature] = {}  # The project's files when the commands began.
        self._apply_lock = ExitStack()

    def occupy(self, machine: "InPlaceMachine") -> None:
        """Put the machine's files into the project. The caller holds the lock."""
        if self._occupant is machine:
            return
        self.vacate()
        snapshot, copy = self.snapshot, machine.copy
        first = snapshot.first_signature

        def is_current(path: str, in_copy: Signature, in_project: Signature) -> bool:
            is_untouched = copy.signatures.get(path) == in_copy
            return is_untouched and first(signature(copy.listing[path])) == first(in_project)

        with ExitStack() as on_failure:
            on_failure.callback(self._apply_lock.close)
            self._apply_lock.enter_context(no_apply_in_progress(snapshot.project, self._env))
            snapshot.begin(self.twin_ids)
            on_failure.callback(snapshot.restore)
            mirror = Mirror(copy.folder, snapshot.project, is_current, snapshot.skipped)
            mirror.inodes, mirror.unlock_source = snapshot.inodes, True
            self._placed = {path: both[1] for path, both in mirror.run().signatures.items()}
            time.sleep(_CLOCK_TICK_SECONDS)
            self._occupant = machine
            on_failure.pop_all()

    def vacate(self) -> None:
        """Kill the occupant's commands, save its work and restore the project."""
        if not (machine := self._occupant):
            self.snapshot.retry_failed_restore()
            return
        snapshot, placed = self.snapshot, self._placed
        machine.kill_commands()
        self._occupant = None
        with self._apply_lock:
            try:
                Mirror(
                    snapshot.project,
                    machine.copy.folder,
                    lambda path, found, _: placed.get(path) == found,
                    snapshot.skipped,
                    unlock_source=True,
                ).run()
            except OSError as error:
                message = f"Could not save the sandbox's work. {describe_os_error(error)[:300]}"
                kept = snapshot.restore(keep_changes=True)
                raise AgentError("runtime", message, f"Its files are in {kept}.") from error
            snapshot.restore()

    def close_machine(self, machine: "InPlaceMachine") -> None:
        with self.lock:
            if self._occupant is machine:
                self.vacate()
            self.twin_ids.remove(machine.record.id)

    @contextmanager
    def restored(self) -> Iterator[None]:
        """In the block, the project holds the user's own files."""
        with self.lock:
            self.vacate()
            yield


_open_projects: dict[str, SharedProject] = {}


class InPlaceMachine(LandlockMachine):
    shared: SharedProject
    copy: ProjectCopy

    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        with self.shared.lock:
            self.shared.occupy(self)
            return super().start(argv, env, cwd)


class InPlaceFiles(ProjectFiles):
    """A file that was changed and restored counts as unchanged."""

    snapshot: Snapshot

    def sources(self) -> dict[str, Signature]:
        return self._as_first_seen(super().sources())

    def checked_tree(self, listing: Listing | None = None) -> CheckedTree:
        checked = super().checked_tree(listing)
        return checked._replace(files=self._as_first_seen(checked.files))

    def _as_first_seen(self, files: Mapping[str, Signature]) -> dict[str, Signature]:
        return {path: self.snapshot.first_signature(found) for path, found in files.items()}


class InPlaceTracker(CopyTracker):
    """Everything that reads the project or the copy first restores the project."""

    def __init__(self, files: ProjectFiles, copy: ProjectCopy, shared: SharedProject) -> None:
        super().__init__(files, copy, None)
        self._shared = shared

    @contextmanager
    def open(self) -> Iterator[Tree]:
        with self._shared.restored(), super().open() as tree:
            yield tree

    def begin(self, blobs: Blobs) -> None:
        with self._shared.restored():
            super().begin(blobs)

    def update(self) -> CheckedTree:
        with self._shared.restored():
            return super().update()

    def restore(self, patch: Patch) -> None:
        with self._shared.restored():
            super().restore(patch)

    def _collect(self, clean: bool) -> Collected:
        with self._shared.restored():
            return super()._collect(clean)

    def _first_original(self, path: str, project: Tree) -> State | None:
        listed, now = self._copy.listing.get(path), project.stat(path)
        first = self._shared.snapshot.first_signature
        if listed and now and first(signature(listed)) == first(signature(now)):
            self._copy.listing[path] = now
        return super()._first_original(path, project)


def open_in_place(
    spec: SandboxSpec,
    project: str,
    for_checks: bool,
    clean: bool,
    stack: ExitStack,
    destroy: Callable[[Machine], None],
    emit: Emit,
    cancel: CancelToken,
) -> tuple[TwinEnvironment, ChangeTracker, ProjectCopy | None, str]:
    """The parts of a `Sandbox`, and its description. `stack` closes them."""
    env, cwd = spec.env, os.path.realpath(spec.cwd)
    if any(
        is_inside(os.path.realpath(home), project) for home in (agent_home(env), user_home(env))
    ):
        message = (
            "With --isolation landlock, HOME and AMPLIFIER_AGENT_HOME cannot be in the project."
        )
        raise AgentError("twin_invalid", message, "The model could change them. Move them out.")
    shared = _open_projects.get(project) if for_checks else None
    if shared is None:
        shared = SharedProject(stack.enter_context(open_snapshot(project, env)), env)
        stack.callback(shared.snapshot.end, emit)
        _open_projects[project] = shared
        stack.callback(_open_projects.pop, project)
    if for_checks:
        stack.enter_context(shared.restored())

    view = HostView(project, cwd, env, spec)
    hides = (spec.hide or spec.denied) and not for_checks
    hidden = HiddenFiles(project, spec, emit) if hides else None
    mounts = view.mounts(with_git=not (hidden and hidden(".git", True)))
    readable = [mount.path for mount in mounts if not is_inside(mount.path, project)]
    files = InPlaceFiles(project, env, readable, hidden)
    files.snapshot = shared.snapshot
    files.excluded |= shared.snapshot.skipped

    machine = InPlaceMachine(new_record(None, LANDLOCK, "sandbox", env), env)
    start_landlock_sandbox(machine, [project], readable, spec.network, spec.limits)
    stack.callback(destroy, machine)
    shared.twin_ids.append(machine.record.id)
    with no_apply_in_progress(project, env, cancel):
        listing = files.listing(clean) or {}
        copy = ProjectCopy(files, listing, machine.record.path("project"), not for_checks, cancel)
    stack.callback(copy.close)
    machine.shared, machine.copy = shared, copy
    stack.callback(shared.close_machine, machine)
    # The home is another folder here, so toolchains need to be told where their files are.
    home = view.variables["HOME"]
    homes = {"RUSTUP_HOME": f"{home}/.rustup", "PYTHONUSERBASE": f"{home}/.local"}
    variables = {name: path for name, path in homes.items() if os.path.isdir(path)}
    variables |= view.variables | {"HOME": machine.record.path("home")}
    environment = TwinEnvironment(machine, project, cwd, variables, False, True)
    return environment, InPlaceTracker(files, copy, shared), copy, view.describe(True, True)
