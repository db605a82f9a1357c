"""A project that is copied into a twin, where no copy-on-write view can be mounted."""

import hashlib
import os
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import IO

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.paths import agent_home, user_home
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.environments.patches.blobs import check_size, digest_of
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import Change, State, is_folder, may_come_back
from amplifier_agent.environments.sandbox.tracking import ChangeTracker, is_tracked
from amplifier_agent.twin.archives import unpack
from amplifier_agent.twin.jobs import communicate
from amplifier_agent.twin.machine import Machine, check

_SECONDS = 3600
# An earlier run's copy is replaced, or its failed work would be checked with this run's.
_RECEIVE_PROJECT = """
mark=/var/lib/amplifier-agent/$2
if [ -e "$mark" ]; then rm -rf -- "$1"; fi
if [ -z "$3" ] && [ -d "$1" ] && [ "$(ls -A -- "$1")" ]; then
    echo "the twin has files of its own there; move them away" >&2; exit 1
fi
mkdir -p -- "$1" "${mark%/*}"
: >"$mark"
cd -- "$1"
tar -xpf - --no-same-owner
"""
# Status 1 only says that a file changed while it was read.
_SEND_FOLDER = 'cd -- "$1" && shift && { tar -cf - --exclude=.git/objects "$@" . || [ $? -eq 1 ]; }'


class RemoteTracker(ChangeTracker):
    """Entering it copies the project into the twin, but for the paths that are `mounted` there."""

    def __init__(
        self, project: str, machine: Machine, env: Mapping[str, str], mounted: Sequence[str]
    ) -> None:
        super().__init__(project)
        self._machine = machine
        self._home = agent_home(env)
        self._private = {os.path.realpath(path) for path in (self._home, user_home(env))}
        self._mounted = [os.path.relpath(p, project) for p in mounted if is_inside(p, project)]
        self._held = ExitStack()

    def __enter__(self) -> "RemoteTracker":
        root, twin_id = self._project.root, self._machine.record.id
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        make_private_folder(locks := f"{self._home}/state/copies")
        with ExitStack() as held, tempfile.TemporaryFile() as archive:
            try:
                held.enter_context(locked(f"{locks}/{twin_id}-{name}.lock", timeout=0))
            except TimeoutError:
                message = f"Another run is working on {root} in {twin_id}."
                raise AgentError("twin_failed", message, "Wait, or use another twin.") from None
            self._pack(archive)
            doing, fd = f"copy the project to {root} in {twin_id}", archive.fileno()
            words = root, name, "has mounts" * bool(self._mounted)
            self._machine.script(doing, _RECEIVE_PROJECT, *words, stdin=fd, timeout=_SECONDS)
            self._held = held.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._held.close()

    def _pack(self, file: IO[bytes]) -> None:
        root, waiting = self._project.root, [""]
        with tarfile.open(fileobj=file, mode="w") as archive:
            while waiting:
                for path, is_a_folder in self._project.entries(waiting.pop()).items():
                    if f"{root}/{path}" in self._private or path in self._mounted:
                        self.withheld.add(path)
                        continue
                    if may_come_back(path):
                        self._originals[path] = self._project.state(path)
                    archive.add(f"{root}/{path}", path, recursive=False)
                    waiting += [path] * is_a_folder
        file.seek(0)

    def _compare(self, last: bool) -> list[Change]:
        after: dict[str, State | None] = {}
        fetched = _download(self._machine, self._project.root, without=self._mounted)
        with fetched as file, tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                path = member.name.removeprefix("./")
                parent = path.rpartition("/")[0]
                has_place = not parent or is_folder(after.get(parent))
                if is_tracked(path) and has_place and path not in self.withheld:
                    after[path] = self._state(archive, member, self._originals.get(path), last)
        changes = self._differences(self._originals, after)
        for change in changes if last else ():
            self._project.state(change.path, self._blobs)
        return changes

    def _state(
        self, archive: tarfile.TarFile, member: tarfile.TarInfo, original: State | None, keep: bool
    ) -> State | None:
        if member.issym():
            return State("link", 0, member.linkname)
        if member.isdir():
            return State("folder", member.mode & 0o777)
        if not (content := archive.extractfile(member)):
            return None
        check_size(member.size)
        state = State("file", member.mode & 0o777, digest_of(content))
        if keep and state != original:
            content.seek(0)
            self._blobs.add(content, member.size)
        return state


@contextmanager
def _download(
    machine: Machine, folder: str, cancel: CancelToken | None = None, without: Sequence[str] = ()
) -> Iterator[IO[bytes]]:
    """A folder of the twin, as a tar file."""
    errors = OutputBuffer(4000)
    excluded = ["--anchored", "--no-wildcards", *(f"--exclude=./{path}" for path in without)]
    with tempfile.TemporaryFile() as file:
        job = machine.start(["sh", "-c", _SEND_FOLDER, "sh", folder, *excluded], {}, "/")
        status = communicate(job, b"", file.write, errors.add, _SECONDS, cancel)
        check(f"read {folder} in the twin", status, errors, _SECONDS)
        file.seek(0)
        yield file


def search_downloaded_copy(
    query: Json, project: str, machine: Machine, cancel: CancelToken
) -> Json:
    """For a twin that cannot run this program. The project comes whole, for its ignore files."""
    root = query["root"]
    outside = not is_inside(root, project)
    is_a_folder = outside and machine.run(["test", "-d", root], cwd="/").status == 0
    folder = project if not outside else root if is_a_folder else os.path.dirname(root)
    with tempfile.TemporaryDirectory() as scratch, _download(machine, folder, cancel) as file:
        scratch = os.path.realpath(scratch)
        os.makedirs(parent := os.path.dirname(scratch + folder), exist_ok=True)
        unpack(file, parent, os.path.basename(folder) or "root")
        here = LocalEnvironment(scratch, {"PATH": machine.env.get("PATH", os.defpath)})
        try:
            answer = here.search(
                query | {key: scratch + query[key] for key in ("root", "cwd")}, cancel
            )
        finally:
            here.close()
    return {**answer, "text": answer["text"].replace(scratch, "")}


def send_patch(patch: Patch, machine: Machine) -> None:
    doing = "restore the earlier changes"
    gone = (
        c.path
        for c in patch.changes
        if c.before and not (is_folder(c.before) and is_folder(c.after))
    )
    names = b"".join(os.fsencode(f"{path}\0") for path in gone)
    machine.script(doing, 'cd -- "$1"; xargs -0r rm -rf --', patch.project, stdin=names)
    with tempfile.TemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w") as archive:
            for path, _, state in patch.changes:
                if state:
                    _add_state(archive, path, state, patch)
        file.seek(0)
        unpacking = 'cd -- "$1"; tar -xmpf - --no-same-owner'
        machine.script(doing, unpacking, patch.project, stdin=file.fileno(), timeout=_SECONDS)


def _add_state(archive: tarfile.TarFile, path: str, state: State, patch: Patch) -> None:
    member = tarfile.TarInfo(path)
    member.mode = state.mode
    if state.kind == "file":
        with open(patch.blobs.path(state.content), "rb") as content:
            member.size = os.fstat(content.fileno()).st_size
            archive.addfile(member, content)
    else:
        member.type = tarfile.DIRTYPE if is_folder(state) else tarfile.SYMTYPE
        member.linkname = state.content
        archive.addfile(member)
