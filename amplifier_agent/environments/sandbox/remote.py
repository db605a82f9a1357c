"""A project in a twin where no folder of this machine can be mounted.

The private copy stays here as a mirror. The twin's files are downloaded into it before each
comparison, and whatever is written to it is uploaded.
"""

import hashlib
import os
import stat
import tarfile
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import IO

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked
from amplifier_agent.core.gitignore import Rules
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.paths import state_folder
from amplifier_agent.core.pipes import communicate
from amplifier_agent.core.sparse import write_at
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.local import LocalEnvironment
from amplifier_agent.environments.patches.blobs import SMALL_BYTES, Blobs, check_size
from amplifier_agent.environments.patches.state import (
    Change,
    State,
    in_tree_order,
    is_file,
    is_folder,
    may_come_back,
    parent_of,
)
from amplifier_agent.environments.patches.tree import Tree
from amplifier_agent.environments.patches.writing import write_changes
from amplifier_agent.environments.sandbox.project_files import ProjectCopy, ProjectFiles
from amplifier_agent.environments.sandbox.tracking import CopyTracker
from amplifier_agent.twin.archives import unpack
from amplifier_agent.twin.machine import Machine, raise_for_status

_SECONDS = 3600
# An earlier run's copy is replaced, or its failed work would be checked with this run's.
_PREPARE = """
mark=/var/lib/amplifier-agent/$2
if [ -e "$mark" ]; then rm -rf -- "$1"; fi
if [ -d "$1" ] && [ "$(ls -A -- "$1")" ]; then
    echo "the twin has files of its own there; move them away" >&2; exit 1
fi
mkdir -p -- "$1" "${mark%/*}"
: >"$mark"
"""
_REMOVE = 'cd -- "$1"; xargs -0r rm -rf --'
_GNU_OPTIONS = 'gnu() { case $(tar --version 2>&1) in *"GNU tar"*) echo "$@" ;; esac; }; '
_UNPACK = _GNU_OPTIONS + 'cd -- "$1"; tar -xpf - --no-same-owner $(gnu --warning=no-timestamp)'
# GNU's status 1 only says that a file changed while it was read.
_PACK = f"""{_GNU_OPTIONS}cd -- "$1" || exit
skipped=$2
set -- .
if [ "$skipped" ]; then
    set --
    for name in * .[!.]* ..?*; do
        case /$skipped in */"$name"/*) [ -L "$name" ] || continue ;; esac
        if [ -e "$name" ] || [ -L "$name" ]; then set -- "$@" "./$name"; fi
    done
fi
tar -cf - $(gnu --sparse --format=posix --exclude=.git/objects) "$@" || [ $? = "$(gnu 1)" ]
"""
_READ_GITIGNORE = 'cd -- "$1"; [ -L .gitignore ] || [ ! -f .gitignore ] || cat .gitignore'
_MAX_TOP_NAMES = 1000  # Each becomes an argument of a command.


class RemoteTracker(CopyTracker):
    def __init__(self, files: ProjectFiles, mirror: ProjectCopy, machine: Machine) -> None:
        super().__init__(files, mirror, None)
        self._machine = machine
        self._is_mirror_current = False

    @property
    def location(self) -> str:
        return self._machine.record.id

    def upload_project(self, stack: ExitStack, cancel: CancelToken) -> None:
        """No other run can use the project in this twin until `stack` closes."""
        root, twin_id = self.files.root, self._machine.record.id
        name = hashlib.sha256(os.fsencode(root)).hexdigest()[:32]
        lock = f"{state_folder(self.files.env)}/copies/{twin_id}-{name}.lock"
        try:
            stack.enter_context(locked(lock, timeout=0))
        except TimeoutError:
            message = f"Another run is working on {root} in {twin_id}."
            raise AgentError("twin_failed", message, "Wait, or use another twin.") from None
        self._machine.script(self._uploading, _PREPARE, root, name, timeout=_SECONDS)
        with super().open() as mirror:
            self._upload([path for path, _ in mirror.scan()], mirror, cancel)
        self._is_mirror_current = True

    @property
    def _uploading(self) -> str:
        return f"copy the project to {self.files.root} in {self._machine.record.id}"

    @contextmanager
    def open(self) -> Iterator[Tree]:
        with super().open() as mirror:
            if not self._is_mirror_current:
                self._download_into(mirror)
            self._is_mirror_current = False
            yield mirror

    def _write(self, changes: Sequence[Change], sandbox: Tree, times: Mapping[str, int]) -> None:
        super()._write(changes, sandbox, times)
        written = [change for change in changes if change.before != change.after]
        gone = [
            path
            for path, before, after in written
            if before and not (is_folder(before) and is_folder(after or sandbox.state(path)))
        ]
        if gone:
            names = b"".join(os.fsencode(f"{path}\0") for path in gone)
            self._machine.script(self._uploading, _REMOVE, self.files.root, stdin=names)
        self._upload(sorted({*(c.path for c in written if c.after), *times}), sandbox)

    def _upload(
        self, paths: Sequence[str], mirror: Tree, cancel: CancelToken | None = None
    ) -> None:
        if not paths:
            return
        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for path in paths:
                    if cancel:
                        cancel.check()
                    _add_member(archive, path, mirror)
            file.seek(0)
            argv = ["sh", "-ec", _UNPACK, "sh", self.files.root]
            result = self._machine.run(
                argv, cwd="/", stdin=file.fileno(), timeout=_SECONDS, cancel=cancel
            )
        raise_for_status(self._uploading, result.status, result.stderr, _SECONDS)

    def _download_into(self, mirror: Tree) -> None:
        def skip(path: str, is_folder: bool) -> bool:
            return not may_come_back(path) or self.files.excludes(path, is_folder)

        old = {path: mirror.state(path, found=found) for path, found in mirror.scan(skip)}
        new: dict[str, State | None] = {}
        times = {}
        with (
            tempfile.TemporaryDirectory(dir=os.path.dirname(mirror.root)) as scratch,
            _download(self._machine, self.files.root) as file,
            tarfile.open(fileobj=file, mode="r:") as archive,
        ):
            blobs = Blobs(scratch)
            for member in archive:
                path = member.name.removeprefix("./")
                has_parent = not parent_of(path) or is_folder(new.get(parent_of(path)))
                if has_parent and not skip(path, member.isdir()):
                    new[path] = _member_state(archive, member, old.get(path), blobs)
                    found = mirror.stat(path)
                    time_ns = int(Decimal(member.pax_headers.get("mtime", member.mtime)) * 10**9)
                    if is_file(new[path]) and not (found and found.st_mtime_ns == time_ns):
                        times[path] = time_ns
            changes = in_tree_order(Change(p, old.get(p), new.get(p)) for p in {*old, *new})
            # As ignored files they are never written in place, which would change hard links too.
            write_changes(changes, mirror, blobs, times, ignored=new)


def _add_member(archive: tarfile.TarFile, path: str, mirror: Tree) -> None:
    if not (found := mirror.stat(path)):
        return
    member = tarfile.TarInfo(path)
    member.mode = mirror.mode(path, found)
    member.pax_headers = {"mtime": f"{Decimal(found.st_mtime_ns) / 10**9:.9f}"}
    if stat.S_ISREG(found.st_mode):
        member.size = found.st_size
        with open(mirror.open(path), "rb") as content:
            archive.addfile(member, content)
    elif state := mirror.state(path):
        member.type = tarfile.DIRTYPE if is_folder(state) else tarfile.SYMTYPE
        member.linkname = state.content
        archive.addfile(member)


def _member_state(
    archive: tarfile.TarFile, member: tarfile.TarInfo, known: State | None, blobs: Blobs
) -> State | None:
    """Unless the content is `known`, it is added to `blobs`."""
    if member.issym():
        return State("link", 0, member.linkname)
    if member.isdir():
        return State("folder", member.mode & 0o777)
    if not (content := archive.extractfile(member)):
        return None
    check_size(member.size)
    hashed = hashlib.sha256()
    for block in _blocks(content):
        hashed.update(block)
    state = State("file", member.mode & 0o777, hashed.hexdigest())
    if state != known:
        content.seek(0)
        with tempfile.TemporaryFile(dir=blobs.folder) as file:
            for number, block in enumerate(_blocks(content)):
                if block.strip(b"\0"):
                    write_at(file.fileno(), block, number * SMALL_BYTES)
            file.truncate(content.tell())
            blobs.add(file.fileno(), os.fstat(file.fileno()))
    return state


def _blocks(file: IO[bytes]) -> Iterable[bytes]:
    return iter(lambda: file.read(SMALL_BYTES), b"")


@contextmanager
def _download(
    machine: Machine, folder: str, cancel: CancelToken | None = None, skipped: str = ""
) -> Iterator[IO[bytes]]:
    """A folder of the twin, as a tar file. `skipped` names folders in it, as in `a/b/`."""
    errors = OutputBuffer(4000)
    with tempfile.TemporaryFile() as file:
        job = machine.start(["sh", "-c", _PACK, "sh", folder, skipped], {}, "/")
        status = communicate(job, b"", file.write, errors.add, _SECONDS, cancel)
        raise_for_status(f"read {folder} in the twin", status, errors, _SECONDS)
        file.seek(0)
        yield file


def _unsearched_folders(root: str, project: str, names: list[str], machine: Machine) -> list[str]:
    """Those at the project's top that a search of `root` does not enter, such as node_modules."""
    folders = [name for name in names if name.endswith("/") and name != ".git/"]
    if len(names) > _MAX_TOP_NAMES:
        return []
    if root != project:
        return [name for name in folders if not is_inside(root, os.path.join(project, name[:-1]))]
    read = machine.run(["sh", "-ec", _READ_GITIGNORE, "sh", project], cwd="/")
    if read.status != 0 or read.stdout.omitted:
        return []
    rules = Rules(os.fsdecode(read.stdout.data()), "/")
    return [name for name in folders if rules.excludes(f"/{name[:-1]}", name[:-1], True)]


def search_downloaded_copy(
    query: Json, project: str, names: list[str], machine: Machine, cancel: CancelToken
) -> Json:
    """For a twin that cannot run this program. `names` are those at the project's top.

    The copy starts there, as the ignore files above the searched folder count too.
    """
    root = query["root"]
    outside = not is_inside(root, project)
    is_a_folder = outside and machine.run(["test", "-d", root], cwd="/").status == 0
    folder = project if not outside else root if is_a_folder else os.path.dirname(root)
    skipped = "" if outside else "".join(_unsearched_folders(root, project, names, machine))
    with (
        tempfile.TemporaryDirectory() as scratch,
        _download(machine, folder, cancel, skipped) as file,
    ):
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
