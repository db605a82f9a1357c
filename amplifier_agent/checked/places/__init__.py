"""Where isolated work happens: a sandbox or a twin, with the project at its usual path."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from amplifier_agent.checked.options import Options
from amplifier_agent.checked.patches.patch import Patch
from amplifier_agent.checked.places.environment import TwinEnvironment
from amplifier_agent.checked.places.host_view import HostView, find_project
from amplifier_agent.checked.places.overlay import OverlayChanges
from amplifier_agent.checked.places.tracking import Changes
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Listener, Progress, Warned
from amplifier_agent.engine.request import TurnRequest
from amplifier_agent.twin import twins
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces.layout import HOST, Mount
from amplifier_agent.twin.namespaces.machine import NamespaceMachine


class Place:
    def __init__(self, project: str, environment: TwinEnvironment, changes: Changes) -> None:
        self.project = project
        self.environment = environment
        self.changes = changes
        self.preserved = False
        environment.after_change = changes.notice

    def restore(self, patch: Patch) -> None:
        """Make a patch's changes here."""
        from amplifier_agent.checked.places.copying import send_patch

        send_patch(patch, self.environment.machine)
        self.changes.notice()

    def preserve(self) -> str:
        """Keep the machine, which holds the only copy of the work. Says where that is."""
        self.preserved = True
        twin_id = self.environment.machine.record.id
        where = self.changes.upper if isinstance(self.changes, OverlayChanges) else twin_id
        return f"It is in {where}, until `amplifier-agent twin destroy {twin_id}`."


@contextmanager
def open_place(
    request: TurnRequest, options: Options, emit: Listener, cancel: CancelToken
) -> Iterator[Place]:
    cwd, started = os.path.realpath(request.cwd), time.time_ns()
    project = find_project(cwd, request.env)
    view = HostView(project, cwd, request.env, options)
    place = None

    def destroy(machine: Machine) -> None:
        try:
            if not (place and place.preserved):
                twins.destroy(machine)
        except (AgentError, OSError) as error:  # The work has been dealt with by now.
            emit(Warned("twin_left", f"{machine.record.id} is left for `twin destroy`. {error}"))

    with ExitStack() as stack:
        machine = _running_twin(options, request)
        is_host, mounts = False, []
        if machine is None:
            is_host = not options.twin or _is_of_the_host(options.twin)
            wanted = view.mounts(with_programs=is_host)
            machine = _launch(options, request, wanted, emit, cancel)
            mounts = wanted if isinstance(machine, NamespaceMachine) else []
            stack.callback(destroy, machine)
        if options.twin:
            from amplifier_agent.twin.readiness import await_ready

            await_ready(machine, cancel=cancel)
        changes: Changes
        if Mount(project, "copy-on-write") in mounts and isinstance(machine, NamespaceMachine):
            changes = OverlayChanges(project, machine, started)
        else:
            from amplifier_agent.checked.places.copying import CopyChanges

            emit(Progress(f"Copying {project} into {machine.record.id}"))
            shown = [mount.path for mount in mounts if mount.kind == "read-only"]
            changes = stack.enter_context(CopyChanges(project, machine, request.env, shown))
        if is_host:
            view.furnish(machine)
        variables = view.variables if is_host else view.passed_variables
        environment = TwinEnvironment(machine, project, cwd, variables, bool(options.twin), is_host)
        place = Place(project, environment, changes)
        yield place


def _running_twin(options: Options, request: TurnRequest) -> Machine | None:
    if not options.twin or os.path.isfile(options.twin):
        return None
    try:
        machine = twins.find_running(options.twin, request.env)
    except AgentError as error:
        if error.code == "twin_not_found":
            return None
        raise
    if options.expose:
        message = f"--expose cannot add a path to {options.twin}, which runs already."
        raise AgentError("config_invalid_type", message, "Use `twin file-push`.")
    return machine


def _launch(
    options: Options, request: TurnRequest, mounts: list[Mount], emit: Listener, cancel: CancelToken
) -> Machine:
    if not options.twin:
        from amplifier_agent.twin.sandbox import launch_sandbox

        return launch_sandbox(request.env, mounts, share_network=options.network)
    from amplifier_agent.twin.launch import Request, launch

    wanted = Request(options.twin, mounts=mounts, tied=True)
    return launch(wanted, request.env, lambda text: emit(Progress(text)), cancel).machine


def _is_of_the_host(profile: str) -> bool:
    from amplifier_agent.twin import profiles
    from amplifier_agent.twin.profiles.reading import read_profile

    file, folder = profiles.find(profile)
    return read_profile(file.root({}, twins.quiet), "", folder, None).image == HOST
