"""Where isolated work happens: a sandbox or a twin, with the project at its usual path."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Emit, Progress, Warned
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.sandbox.environment import TwinEnvironment
from amplifier_agent.environments.sandbox.host_view import HostView, find_project
from amplifier_agent.environments.sandbox.overlay import OverlayTracker
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.environments.sandbox.tracking import ChangeTracker
from amplifier_agent.twin import twins
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces.layout import HOST, Mount
from amplifier_agent.twin.namespaces.machine import NamespaceMachine


class Sandbox:
    def __init__(self, project: str, environment: TwinEnvironment, changes: ChangeTracker) -> None:
        self.project = project
        self.environment = environment
        self.changes = changes
        self.preserved = False
        environment.after_change = changes.notice

    def restore(self, patch: Patch) -> None:
        """Make a patch's changes here."""
        from amplifier_agent.environments.sandbox.copying import send_patch

        send_patch(patch, self.environment.machine)
        self.changes.notice()

    def preserve(self) -> str:
        """Keep the machine, which holds the only copy of the work. Says where that is."""
        self.preserved = True
        twin_id = self.environment.machine.record.id
        where = self.changes.upper if isinstance(self.changes, OverlayTracker) else twin_id
        return f"It is in {where}, until `amplifier-agent twin destroy {twin_id}`."


@contextmanager
def open_sandbox(spec: SandboxSpec, emit: Emit, cancel: CancelToken) -> Iterator[Sandbox]:
    cwd, started = os.path.realpath(spec.cwd), time.time_ns()
    project = find_project(cwd, spec.env)
    view = HostView(project, cwd, spec.env, spec)
    sandbox = None

    def destroy(machine: Machine) -> None:
        try:
            if not (sandbox and sandbox.preserved):
                twins.destroy(machine)
        except (AgentError, OSError) as error:  # The work has been dealt with by now.
            emit(Warned("twin_left", f"{machine.record.id} is left for `twin destroy`. {error}"))

    with ExitStack() as stack:
        machine = _running_twin(spec)
        is_host, mounts = False, []
        if machine is None:
            is_host = not spec.twin or _uses_host_image(spec.twin)
            wanted = view.mounts(with_programs=is_host)
            machine = _launch(spec, wanted, emit, cancel)
            mounts = wanted if isinstance(machine, NamespaceMachine) else []
            stack.callback(destroy, machine)
        if spec.twin:
            from amplifier_agent.twin.readiness import await_ready

            await_ready(machine, cancel=cancel)
        changes: ChangeTracker
        if Mount(project, "copy-on-write") in mounts and isinstance(machine, NamespaceMachine):
            changes = OverlayTracker(project, machine, started)
        else:
            from amplifier_agent.environments.sandbox.copying import RemoteTracker

            emit(Progress(f"Copying {project} into {machine.record.id}"))
            shown = [mount.path for mount in mounts if mount.kind == "read-only"]
            changes = stack.enter_context(RemoteTracker(project, machine, spec.env, shown))
        if is_host:
            view.furnish(machine)
        variables = view.variables if is_host else view.passed_variables
        environment = TwinEnvironment(machine, project, cwd, variables, bool(spec.twin), is_host)
        sandbox = Sandbox(project, environment, changes)
        yield sandbox


def _running_twin(spec: SandboxSpec) -> Machine | None:
    if not spec.twin or os.path.isfile(spec.twin):
        return None
    try:
        machine = twins.find_running(spec.twin, spec.env)
    except AgentError as error:
        if error.code == "twin_not_found":
            return None
        raise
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

        return launch_sandbox(spec.env, mounts, share_network=spec.network)
    from amplifier_agent.twin.launch import Request, launch

    wanted = Request(spec.twin, mounts=mounts, tied=True)
    return launch(wanted, spec.env, lambda text: emit(Progress(text)), cancel).machine


def _uses_host_image(profile: str) -> bool:
    from amplifier_agent.twin import profiles
    from amplifier_agent.twin.profiles.reading import read_profile

    file, folder = profiles.find(profile)
    return read_profile(file.root({}, twins.quiet), "", folder, None).image == HOST
