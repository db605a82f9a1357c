"""Where isolated work happens: a sandbox or a twin, with the project at its usual path."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Progress, Warned
from amplifier_agent.environments.patches.applying import no_apply_in_progress
from amplifier_agent.environments.patches.merge_queue import CheckedTree
from amplifier_agent.environments.patches.patch import KEPT, Patch, delete_unused_content
from amplifier_agent.environments.sandbox.environment import TwinEnvironment
from amplifier_agent.environments.sandbox.host_view import HostView, find_project
from amplifier_agent.environments.sandbox.project_files import (
    GIT_OBJECTS,
    SHARED_GIT_OBJECTS,
    ProjectCopy,
    ProjectFiles,
    scratch_folder,
)
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.environments.sandbox.tracking import ChangeTracker, CopyTracker
from amplifier_agent.twin import twins
from amplifier_agent.twin.allowed_hosts import parse_allowed_hosts
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces.layout import HOST, NO_NAMESPACES, Mount
from amplifier_agent.twin.namespaces.machine import NamespaceMachine
from amplifier_agent.twin.records import LANDLOCK, NAMESPACES

# Never a silent fallback: it guarantees less.
_USE_LANDLOCK = "Add `--isolation landlock` for a weaker sandbox that needs none."


class Sandbox:
    """It lasts for a session. Each turn starts with `changes.begin`."""

    def __init__(
        self, environment: TwinEnvironment, changes: ChangeTracker, copy: ProjectCopy | None
    ) -> None:
        self.project = changes.files.root
        self.environment = environment
        self.changes = changes
        self.is_copy = copy is not None  # In an overlay, existing folders cannot be renamed.
        self.description = ""  # For the system prompt.
        self.preserved = False
        self.copy = copy
        self.last_patch: Patch | None = None  # The last patch that holds this sandbox's work.
        environment.after_change = changes.notice

    def restore(self, patch: Patch) -> None:
        """Continue from a kept patch. The next one that is collected supersedes it."""
        self.changes.restore(patch)
        self.last_patch = patch

    def collect(self, patch: Patch, clean: bool = False) -> None:
        """Store in `patch` all the work that is not applied yet, replacing what it held."""
        earlier = self.last_patch
        # What was built before an update is still built without the changes that it brought.
        if earlier and earlier.changes and earlier.status == KEPT and earlier.updated_ns:
            patch.updated_ns = earlier.updated_ns
        else:
            patch.updated_ns = self.changes.updated_ns
        patch.changes, patch.ignored, patch.withheld, patch.times = self.changes.collect(clean)
        patch.save(KEPT)
        self.last_patch = patch
        if earlier and earlier.folder != patch.folder and earlier.status == KEPT:
            earlier.supersede()

    def update(self) -> CheckedTree:
        """Merge in what changed in the project, for checks that have to run in this sandbox."""
        return self.changes.update()

    def initial_state(self) -> CheckedTree:
        """The project as it was copied. No patch may have been applied since."""
        return self.changes.files.checked_tree(self.copy.listing if self.copy else None)

    def report_network_failures(self, emit: Emit) -> None:
        """Warn of the connections that were refused or failed since the last call."""
        failures = list(self.environment.network_failures)
        self.environment.network_failures.clear()
        if failures:
            emit(Warned("host_refused", f"In the sandbox: {'; '.join(failures[:20])}"))

    def preserve(self) -> str:
        """Keep the machine, which holds the only copy of the work. Says where that is."""
        self.preserved = True
        command = f"amplifier-agent twin destroy {self.environment.machine.record.id}"
        return f"It is in {self.changes.location}, until `{command}`."


@contextmanager
def open_sandbox(
    spec: SandboxSpec,
    emit: Emit,
    cancel: CancelToken,
    *,
    for_checks: bool = False,
    clean: bool = False,
) -> Iterator[Sandbox]:
    """The keywords are for the sandboxes of `checking`."""
    project = find_project(os.path.realpath(spec.cwd), spec.env)
    sandbox = None

    def destroy(machine: Machine) -> None:
        try:
            if not (sandbox and sandbox.preserved):
                twins.destroy(machine)
        except (AgentError, OSError) as error:  # The work has been dealt with by now.
            emit(Warned("twin_left", f"{machine.record.id} is left for `twin destroy`. {error}"))

    def clean_store(changes: ChangeTracker) -> None:
        with suppress(AgentError, OSError):  # It only frees space.
            if changes.blobs:
                delete_unused_content(changes.blobs, sandbox.last_patch if sandbox else None)

    with ExitStack() as stack:
        opener = _open_twin
        if spec.isolation == LANDLOCK:
            from amplifier_agent.environments.sandbox.in_place import open_in_place as opener

        parts = opener(spec, project, for_checks, clean, stack, destroy, emit, cancel)
        environment, changes, copy, description = parts
        stack.callback(clean_store, changes)
        sandbox = Sandbox(environment, changes, copy)
        sandbox.description = description
        stack.callback(sandbox.report_network_failures, emit)
        yield sandbox


def _open_twin(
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
    cwd = os.path.realpath(spec.cwd)
    view = HostView(project, cwd, spec.env, spec)
    machine = _running_twin(spec)
    is_host, can_mount = (False, False) if machine else _kind_of_twin(spec)
    hidden = None
    if (spec.hide or spec.denied) and not for_checks:
        from amplifier_agent.environments.sandbox.hidden_files import HiddenFiles

        hidden = HiddenFiles(project, spec, emit)
        hidden = hidden if spec.hide or hidden.has_matches else None  # Hiding costs a copy.
    has_git = not (hidden and hidden(".git", True))
    mounts = view.mounts(is_host, has_git) if can_mount else []
    files = ProjectFiles(
        project, spec.env, [m.path for m in mounts if m.kind == "read-only"], hidden
    )
    with no_apply_in_progress(project, spec.env, cancel):
        copy, mounts = _copy_project(files, mounts, for_checks, clean, stack, cancel)
    if machine is None:
        machine = _launch(spec, mounts, emit, cancel)
        stack.callback(destroy, machine)
    if copy and can_mount:  # From here on it goes with the twin, also after a kill.
        copy.move_to(machine.record.path("project"))
    if spec.twin:
        from amplifier_agent.twin.readiness import await_ready

        await_ready(machine, cancel=cancel)
    changes = _track_changes(files, copy, machine, can_mount, stack, emit, cancel)
    if is_host:
        view.prepare(machine)
    variables = view.variables if is_host else view.passed_variables
    environment = TwinEnvironment(machine, project, cwd, variables, bool(spec.twin), is_host)
    return environment, changes, copy, view.describe(is_host, copy is not None)


def _copy_project(
    files: ProjectFiles,
    mounts: list[Mount],
    for_checks: bool,
    clean: bool,
    stack: ExitStack,
    cancel: CancelToken,
) -> tuple[ProjectCopy | None, list[Mount]]:
    """The copy, and the mounts that show it. No copy, if an overlay has to do."""
    objects = f"{files.root}/{GIT_OBJECTS}"
    shares_objects = mounts and os.path.isdir(objects) and os.path.realpath(objects) == objects
    shares_objects = shares_objects and not files.excludes(".git", True)
    if shares_objects:
        files.excluded.add(GIT_OBJECTS)
    can_overlay = Mount(files.root, "copy-on-write") in mounts and not files.hides_files
    listing = files.listing(clean, limited=can_overlay)
    if listing is None:
        return None, mounts
    folder = f"{stack.enter_context(scratch_folder(files.env))}/project"
    copy = ProjectCopy(files, listing, folder, not for_checks, cancel)
    stack.callback(copy.close)
    mounts = [Mount(m.path, "writable", folder) if m.path == files.root else m for m in mounts]
    if shares_objects:
        copy.share_git_objects()
        mounts.append(Mount(SHARED_GIT_OBJECTS, "read-only", objects))
    return copy, mounts


def _track_changes(
    files: ProjectFiles,
    copy: ProjectCopy | None,
    machine: Machine,
    is_mounted: bool,
    stack: ExitStack,
    emit: Emit,
    cancel: CancelToken,
) -> ChangeTracker:
    if copy and not is_mounted:
        from amplifier_agent.environments.sandbox.remote import RemoteTracker

        emit(Progress(f"Copying {files.root} into {machine.record.id}"))
        tracker = RemoteTracker(files, copy, machine)
        tracker.upload_project(stack, cancel)
        return tracker
    assert isinstance(machine, NamespaceMachine)
    if copy:
        return CopyTracker(files, copy, machine)
    from amplifier_agent.environments.sandbox.overlay import OverlayTracker

    view = machine.open_folder(files.root)
    stack.callback(os.close, view)
    return OverlayTracker(files, machine, view)


def _running_twin(spec: SandboxSpec) -> Machine | None:
    if not spec.twin or os.path.isfile(spec.twin):
        return None
    try:
        machine = twins.find_running(spec.twin, spec.env)
    except AgentError as error:
        if error.code == "twin_not_found":
            return None
        raise
    if any(spec.limits):
        message = f"Limits cannot be added to {spec.twin}, which runs already."
        raise AgentError("config_invalid_type", message, "Set `limits` in its profile.")
    if spec.expose:
        message = f"--expose cannot add a path to {spec.twin}, which runs already."
        raise AgentError("config_invalid_type", message, "Use `twin file-push`.")
    return machine


def _launch(
    spec: SandboxSpec,
    mounts: list[Mount],
    emit: Emit,
    cancel: CancelToken,
) -> Machine:
    if not spec.twin:
        from amplifier_agent.twin.sandbox import launch_sandbox

        allowed = parse_allowed_hosts(spec.allow_hosts)
        try:
            return launch_sandbox(
                spec.env,
                mounts,
                share_network=spec.network,
                allowed_hosts=allowed,
                limits=spec.limits,
            )
        except AgentError as error:
            if error.code == "twin_unavailable" and error.message.startswith(NO_NAMESPACES):
                error.remediation = f"{_USE_LANDLOCK} {error.remediation}"
            raise
    from amplifier_agent.twin.launch import LaunchRequest, launch

    wanted = LaunchRequest(spec.twin, limits=spec.limits, mounts=mounts, tied=True)
    return launch(wanted, spec.env, lambda text: emit(Progress(text)), cancel).machine


def _kind_of_twin(spec: SandboxSpec) -> tuple[bool, bool]:
    """Whether it shows this machine's system, and whether it can mount this machine's folders."""
    if not spec.twin:
        return True, True
    from amplifier_agent.twin import profiles
    from amplifier_agent.twin.incus.client import is_installed
    from amplifier_agent.twin.profiles.reading import read_profile

    file, folder = profiles.find(spec.twin)
    profile = read_profile(file.root({}, twins.quiet), "", folder, None, is_installed(spec.env))
    return profile.image == HOST, profile.backend == NAMESPACES
