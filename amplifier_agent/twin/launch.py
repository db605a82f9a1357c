"""Creating a twin from a profile."""

import os
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import write_atomic
from amplifier_agent.twin import mdns, mocks, profiles, provision, transfer
from amplifier_agent.twin.allowed_hosts import AllowedHost
from amplifier_agent.twin.builds import collect_wheels
from amplifier_agent.twin.incus.client import is_installed
from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.machine import Machine, MachineSpec
from amplifier_agent.twin.namespaces.layout import Mount
from amplifier_agent.twin.namespaces.machine import NamespaceMachine, require_linux
from amplifier_agent.twin.profiles.model import Profile
from amplifier_agent.twin.profiles.reading import read_profile
from amplifier_agent.twin.proxy.install import install_proxy
from amplifier_agent.twin.records import INCUS, NAMESPACES, Env, new_record
from amplifier_agent.twin.twins import Report, launching, machine_for, quiet
from amplifier_agent.twin.variables import (
    Variables,
    find_secrets,
    host_ports,
    redact_secrets,
    redacting_errors,
    with_host_address,
)


class LaunchRequest(NamedTuple):
    profile: str  # A path, or the name of a built-in one.
    variables: Variables = MappingProxyType({})
    name: str | None = None
    hostname: str | None = None
    backend: str | None = None
    limits: Limits = NO_LIMITS  # These take precedence over the profile's.
    # Namespace twins only:
    mounts: Sequence[Mount] = ()
    tied: bool = False  # Whether it stops when the calling process ends.
    allowed_hosts: Sequence[AllowedHost] = ()  # If any, the only ones that it can reach.


class LaunchResult(NamedTuple):
    machine: Machine
    mocks: list[dict[str, Any]]


def launch(
    request: LaunchRequest,
    env: Env,
    report: Report = quiet,
    cancel: CancelToken | None = None,
    on_commit: Callable[[], object] = lambda: None,
) -> LaunchResult:
    """Create the twin, or roll everything back. This does not wait for readiness.

    `on_commit` is called last. An interrupt after it may lose the result and leave the twin.
    """
    secrets = find_secrets(request.variables)
    with redacting_errors(secrets):
        job = _Launch(request, env, lambda text: report(redact_secrets(text, secrets)), secrets)
        with launching(job.machine, report):
            launched = job.run(cancel)
            on_commit()
    return launched


class _Launch:
    def __init__(
        self, request: LaunchRequest, env: Env, report: Report, secrets: list[str]
    ) -> None:
        """Validate as much as possible before anything is created."""
        self._request, self._env, self._report = request, env, report
        self._file, self._folder = profiles.find(request.profile)
        self._profile = profile = self._read(request.variables, report)
        if request.hostname and not mdns.is_valid_name(request.hostname):
            remedy = "Use letters, digits and inner hyphens."
            raise AgentError("twin_invalid", f"{request.hostname!r} is not a host name.", remedy)
        if profile.backend == NAMESPACES:
            require_linux()
        self._host_ports = host_ports(self._file.document.spellings.values(), request.variables)
        services = profile.ports or profile.rewrites.rules or profile.packages or profile.mocks
        if request.allowed_hosts and (profile.backend == INCUS or services or self._host_ports):
            raise AgentError(
                "twin_invalid",
                "--allow-host needs a namespace twin with no ports, rules, overrides or mocks, "
                "and no localhost in its variables.",
                "For a port of this machine, write --allow-host localhost:PORT.",
            )
        for mock in profile.mocks:
            if not mocks.is_remote(mock):
                mocks.fetch(mock, "", env, quiet)
        self._passed = {name: env[name] for name in profile.passed_names if env.get(name)}
        secrets += [*self._passed.values(), profile.rewrites.token]
        secrets += [package.checkout.token for package in profile.packages if package.checkout]
        record = new_record(request.name, profile.backend, profile.name, env)._replace(
            profile_folder=self._folder,
            external=profile.external and not request.allowed_hosts,
            ports=profile.ports,
            secrets=sorted(set(filter(None, secrets))),
        )
        self.machine = machine_for(record, env)

    def _read(self, variables: Variables, warn: Report) -> Profile:
        stem = os.path.splitext(os.path.basename(self._file.name))[0]
        root = self._file.root(variables, warn)
        return read_profile(
            root, stem, self._folder, self._request.backend, is_installed(self._env)
        )

    def run(self, cancel: CancelToken | None) -> LaunchResult:
        machine, profile, report = self.machine, self._profile, self._report
        write_atomic(machine.record.path("profile.yaml"), self._file.data)
        wheels = collect_wheels(profile.packages, machine.record.folder, self._env, report)
        inside = self._create(self._fetch_image(cancel))
        started = self._start_mocks(inside)
        self._open_network(started)
        exports = install_proxy(machine, inside, started, report)
        if wheels:
            provision.replace_wheels(machine, wheels)
        provision.write_login_files(machine, self._file.data, self._passed | exports)
        for on_host, copy in zip(profile.copies, inside.copies, strict=True):
            report(f"Copying {on_host.source} to {copy.dest}")
            transfer.push(machine, [on_host.source], copy.dest, copy.options)
        provision.run_commands(machine, inside.setup, report, cancel)
        machine.update_record(readiness=inside.readiness, hostname=self._register_name())
        return LaunchResult(machine, started)

    def _fetch_image(self, cancel: CancelToken | None) -> str:
        """What to create the twin from. For a container image, that is its unpacked folder."""
        if isinstance(name := self._profile.image, str):
            return name
        from amplifier_agent.twin.images.cache import ImageCache

        with ImageCache(self._env, self._report, cancel).using(name) as image:
            self.machine.update_record(image=image)
        return str(image["rootfs"])

    def _create(self, image: str) -> Profile:
        """Returns the profile again, with the host's address in place of `localhost`."""
        machine, profile = self.machine, self._profile
        self._report(f"Creating {machine.record.id} from {profile.image} ({profile.backend})")
        limits = profile.limits.overridden_by(self._request.limits)
        address, host = machine.create(
            MachineSpec(image, profile.config, self._request.mounts, limits)
        )
        if self._request.tied and isinstance(machine, NamespaceMachine):
            machine.tie_to_this_process()
        machine.update_record(address=address, host_address=host)
        if machine.record.image:
            provision.prepare_image(machine)
        variables = with_host_address(self._request.variables, host)
        return profile if variables == self._request.variables else self._read(variables, quiet)

    def _start_mocks(self, inside: Profile) -> list[dict[str, Any]]:
        machine, started = self.machine, []
        for number, mock in enumerate(self._profile.mocks):
            clone = machine.record.path(f"mock-{number}")
            manifest = mocks.fetch(mock, clone, self._env, self._report)
            if not manifest.command:
                machine.update_record(uses_docker=True)
                if machine.record.backend == INCUS:  # Docker's containers reach Incus's bridge.
                    mock = inside.mocks[number]
            self._report(f"Starting the mock {manifest.name}")
            started.append(mocks.start(manifest, mock.settings, machine.record, self._env))
        return started

    def _open_network(self, started: list[dict[str, Any]]) -> None:
        if self._request.allowed_hosts and isinstance(self.machine, NamespaceMachine):
            self.machine.allow_hosts(self._request.allowed_hosts)
            return
        self.machine.open_network()
        self.machine.allow_host_ports(self._host_ports | {mock["host_port"] for mock in started})

    def _register_name(self) -> str:
        record, chosen = self.machine.record, self._request.hostname or self._profile.hostname
        if chosen is None:
            return ""
        return mdns.register(record, chosen or record.id, self._env, self._report)
