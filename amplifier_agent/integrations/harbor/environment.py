"""A Harbor environment on namespace twins, through the `twin` command."""

import asyncio
import json
import os
import re
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.environments.capabilities import (
    EnvironmentCapabilities,
    EnvironmentResourceCapabilities,
)
from harbor.environments.options import EnvironmentOptions
from harbor.models.trial.config import ResourceMode
from harbor.models.trial.paths import EnvironmentPaths

from amplifier_agent.integrations.harbor.program import host_command
from amplifier_agent.twin.allowed_hosts import AllowedHost
from amplifier_agent.twin.namespaces.netlink import HOST_ADDRESS
from amplifier_agent.twin.records import stored_ids

_REGISTRY_NAME = re.compile(r"[A-Za-z0-9][\w.:/@-]*")
_LOCAL_IMAGE = re.compile(r"host$|[./~]|(oci|oci-archive|docker-archive):")
_LOOPBACK = re.compile(r"(?<![\w.-])(?:localhost|127\.0\.0\.1):(\d+)")
_TRANSFER = ("--timeout", "600")


class HarborEnvironmentOptions(EnvironmentOptions):
    host_ports: int | list[int] = []  # noqa: RUF012
    local_images: bool = False


class HarborEnvironment(BaseEnvironment):
    options_model = HarborEnvironmentOptions
    _id = ""
    _launched = False
    _image_folder = _image_user = ""

    @staticmethod
    def type() -> str:
        return "twin"

    @property
    def capabilities(self) -> EnvironmentCapabilities:
        return EnvironmentCapabilities(
            disable_internet=True,
            network_allowlist=True,
            network_allowlist_hostnames=True,
            network_allowlist_wildcard_hostnames=True,
            network_allowlist_ipv4_addresses=True,
        )

    @classmethod
    def resource_capabilities(cls) -> EnvironmentResourceCapabilities:
        return EnvironmentResourceCapabilities(memory_limit=True, fractional_cpus=True)

    @property
    def _host_ports(self) -> list[int]:
        ports = self.options.host_ports
        return ports if isinstance(ports, list) else [ports]

    @property
    def _allowed_hosts(self) -> list[str]:
        """Harbor adds the model's host to a restricted task's. A loopback one needs a port."""
        if not self._network_is_allowlist:
            return []
        named = [h for h in self.network_policy.allowed_hosts if not AllowedHost(h, 0).is_loopback]
        return [*named, *(f"localhost:{port}" for port in self._host_ports)]

    def _validate_definition(self) -> None:
        """Left to `start`, where an error fails one trial. Here it would end the whole job."""

    def _image(self, force_build: bool) -> str:
        """A task that cannot have its own system is refused, not scored on another."""
        name, folder = self.task_env_config.docker_image, self.environment_dir
        remedy = "Use Harbor's Docker environment for this task."
        if (folder / "docker-compose.yaml").exists() or self._host_mounts:
            raise RuntimeError(f"Twins take no Compose file and no mounts. {remedy}")
        if not name or (force_build and (folder / "Dockerfile").exists()):
            message = "Twins cannot build a Dockerfile: they need the task's docker_image."
            raise RuntimeError(f"{message} {remedy}")
        if _LOCAL_IMAGE.match(name):
            if not self.options.local_images:  # A task from elsewhere could read those files.
                message = f"The docker_image {name!r} is on this machine."
                raise RuntimeError(f"{message} Allow that with `--ek local_images=true`.")
            return str(folder.parent.resolve() / name) if name[0] == "." else str(name)
        if not _REGISTRY_NAME.fullmatch(name):
            raise RuntimeError(f"The docker_image {name!r} is not the name of an image.")
        return f"docker://{name}"

    async def start(self, force_build: bool) -> None:
        memory = self._resource_limit_value("memory", auto_mode=ResourceMode.LIMIT)
        profile = {
            "name": "harbor",
            # A twin may use the host's ports that its profile names through a variable.
            "description": f"{self.session_id} ${{PORTS}}",
            "base": {"image": self._image(force_build)},
            "passthrough": {"allow_external": self._network_is_public},
            "limits": {"memory": f"{memory}M"} if memory else {},
        }
        ports = " ".join(f"localhost:{port}" for port in self._host_ports)
        self._id = f"harbor-{os.urandom(6).hex()}"
        network = [f"--allow-host={host}" for host in self._allowed_hosts]
        flags = [
            "--backend=namespaces",
            f"--name={self._id}",
            *(network or [f"--var=PORTS={ports}"]),
        ]
        with tempfile.NamedTemporaryFile("w", suffix=".yaml") as file:
            print(json.dumps(profile), file=file, flush=True)
            image = (await _twin("launch", file.name, *flags)).get("image", {})
        self._launched = True
        self._image_folder, self._image_user = image.get("working_dir"), image.get("user")
        paths = EnvironmentPaths
        logs = [paths.agent_dir, paths.verifier_dir, paths.artifacts_dir, *self._mount_targets()]
        await self._as_root("mkdir", "-p", "-m", "777", "--", *map(str, logs))
        await self._as_root("mkdir", "-p", "--", self._workdir)
        await self._upload_environment_dir_after_start()

    async def stop(self, delete: bool) -> None:
        if self._id not in stored_ids(os.environ):  # A launch that fails removes its twin.
            return
        if delete:
            await _twin("destroy", self._id)
        else:
            self.logger.warning(f"The twin {self._id} runs until `amplifier-agent twin destroy`.")

    @property
    def _workdir(self) -> str:
        return self.task_env_config.workdir or self._image_folder or "/"

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        user = self._resolve_user(user)
        user = (self._image_user or "root") if user is None else user
        variables = {k: self._from_inside(v) for k, v in (self._merge_env(env) or {}).items()}
        # Not in the child's own environment, where a task's LD_PRELOAD would act on the host.
        with tempfile.TemporaryFile("w") as file:
            print(json.dumps(variables), file=file, flush=True)
            flags = [f"--cwd={cwd or self._workdir}", f"--user={user}"]
            flags.append(f"--env-json=/dev/fd/{file.fileno()}")
            words = ["exec", *flags, self._id, "--", "eval", command]
            try:
                running = _twin(*words, pass_fds=[file.fileno()])
                done = await asyncio.wait_for(running, timeout_sec)
            except asyncio.TimeoutError:
                raise RuntimeError(f"Command timed out after {timeout_sec} seconds") from None
        output = {name: done[name] for name in ("stdout", "stderr")}
        return ExecResult(return_code=done["exit_code"], **output)

    def closed_ports(self, address: str) -> list[int]:
        """The ports of this machine's loopback that `address` names and a trial cannot reach."""
        return [
            port for port in map(int, _LOOPBACK.findall(address)) if port not in self._host_ports
        ]

    def _from_inside(self, value: str) -> str:
        def address(found: re.Match[str]) -> str:
            return f"{HOST_ADDRESS}:{found[1]}" if int(found[1]) in self._host_ports else found[0]

        # Under an allow-list, those ports are at the twin's own loopback.
        return value if self._allowed_hosts else _LOOPBACK.sub(address, value)

    async def _as_root(self, *argv: str, **options: Any) -> None:
        done = await _twin("exec", self._id, "--", *argv, **options)
        if done["exit_code"]:
            raise RuntimeError(f"`{done['command']}` failed in the twin: {done['stderr']}")

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await _twin("file-push", *_TRANSFER, "--", self._id, str(source_path), target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        """Unlike `file-push -r`, this copies the contents, and leaves the target's mode alone."""
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(_pack_contents, Path(source_dir), archive)
            script = 'mkdir -p -- "$0" && cd -- "$0" && tar -xpof -'
            await self._as_root("sh", "-c", script, str(target_dir), stdin=archive)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await _twin("file-pull", *_TRANSFER, "--", self._id, source_path, str(target_path))

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        if not self._launched:  # Harbor asks for logs anyway, and that error would bury the cause.
            return
        # `file-pull -r` keeps a folder's name, so it is given a link with the name that we want.
        target, links = Path(target_dir).resolve(), f"/tmp/.harbor-{os.urandom(6).hex()}"
        link = f"{links}/{target.name}"
        script = 'cd -- "$0" && mkdir "$1" && ln -s "$PWD" "$2"'
        await self._as_root("sh", "-c", script, str(source_dir), links, link)
        try:
            await _twin("file-pull", "-r", *_TRANSFER, "--", self._id, link, str(target.parent))
        finally:
            await self._as_root("rm", "-rf", links)


async def _twin(*words: str, stdin: Any = asyncio.subprocess.DEVNULL, **options: Any) -> Any:
    """The JSON result of a `twin` command. Cancelling it ends what it runs in the twin, too."""
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(
        *host_command(), "twin", *words, stdin=stdin, stdout=pipe, stderr=pipe, **options
    )
    try:
        stdout, stderr = await child.communicate()
    finally:
        if child.returncode is None:
            with suppress(ProcessLookupError):
                child.terminate()
            await child.communicate()
    if child.returncode:
        reason = stderr.decode(errors="replace").strip()[-2000:]
        raise RuntimeError(f"twin {words[0]} failed: {reason}")
    return json.loads(stdout)


def _pack_contents(folder: Path, file: IO[bytes]) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for path in sorted(folder.iterdir()):
            archive.add(path, path.name)
    file.seek(0)
