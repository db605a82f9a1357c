"""Copying files into and out of a twin.

A command inside does all reading and writing there, so the twin's links resolve in the twin.
"""

import os
import posixpath
import stat
import time
from collections.abc import Sequence
from typing import IO, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.output_buffer import OutputBuffer
from amplifier_agent.core.pipes import communicate
from amplifier_agent.twin.machine import Machine, raise_for_status
from amplifier_agent.twin.twins import Report, quiet

# Arguments: target, name to use if that is a folder, mode, owner, size or nothing, make folders?
_RECEIVE_FILE = """
target=$1
case $target in */) target=$target$2 ;; *) [ ! -d "$target" ] || target=$target/$2 ;; esac
folder=${target%/*}/
[ ! "$6" ] || mkdir -p -- "$folder"
[ -d "$folder" ] || { echo "there is no folder $folder" >&2; exit 1; }
[ ! -d "$target" ] || { echo "$target is a folder" >&2; exit 1; }
new=$folder.dtu-$$
trap 'rm -f -- "$new"' EXIT
trap 'exit 1' TERM
umask 077
cat > "$new"
[ ! "$5" ] || [ "$(wc -c < "$new")" -eq "$5" ] || { echo "its size changed" >&2; exit 1; }
[ "$4" = 0:0 ] || chown "$4" "$new"
chmod "$3" "$new"
mv -f -- "$new" "$target"
"""
# Unless it is told otherwise, GNU tar replaces a symlink such as /lib with a folder.
_RECEIVE_TREE = """
[ ! "$2" ] || mkdir -p -- "$1"
cd -- "$1"
case $(tar --version 2>&1) in *"GNU tar"*) set -- --keep-directory-symlink ;; *) set -- ;; esac
tar -xpf - --numeric-owner "$@"
"""
_INSPECT = """
[ -e "$1" ] || { echo "there is no such file in the twin" >&2; exit 1; }
stat -L -c %f -- "$1"
"""


class TransferOptions(NamedTuple):
    recursive: bool = False
    create_dirs: bool = True
    timeout: float = 120  # For the whole transfer.
    mode: int | None = None  # These three are for a push. Files keep their mode, and are root's.
    uid: int = 0
    gid: int = 0


_DEFAULTS = TransferOptions()


def parse_mode(text: str) -> int:
    mode = int(text, 8)
    if not 0 <= mode <= 0o7777:
        raise ValueError(text)
    return mode


def write_file(machine: Machine, path: str, data: bytes, mode: int = 0o644) -> None:
    args = path, "", f"{mode:o}", "0:0", str(len(data)), "yes"
    machine.script(f"write {path}", _RECEIVE_FILE, *args, stdin=data)


def push(
    machine: Machine, sources: Sequence[str], dest: str, options: TransferOptions = _DEFAULTS
) -> None:
    """`dest` is the file itself, but for several sources or with `recursive` their parent."""
    _refuse_duplicate_names(sources, [os.path.basename(os.path.abspath(path)) for path in sources])
    dest, deadline = posixpath.join("/", dest), time.monotonic() + options.timeout
    for source in sources:
        if not os.path.exists(source):
            raise AgentError("twin_invalid", f"Cannot push {source}: there is no such file.")
        if os.path.isdir(source) and not options.recursive:
            raise _needs_recursive(source)
    _check_id(machine, "uid", options.uid)
    _check_id(machine, "gid", options.gid)
    if options.recursive:
        _push_trees(machine, sources, dest, options)
        return
    for source in sources:
        with open(source, "rb") as file:
            found = os.fstat(file.fileno())
            args = (
                posixpath.join(dest, "") if sources[1:] else dest,
                os.path.basename(source),
                f"{found.st_mode & 0o777 if options.mode is None else options.mode:o}",
                f"{options.uid}:{options.gid}",
                str(found.st_size or ""),  # A pipe has none.
                "yes" if options.create_dirs else "",
            )
            left = _time_left(deadline)
            machine.script(
                f"push {source}", _RECEIVE_FILE, *args, stdin=file.fileno(), timeout=left
            )


def _check_id(machine: Machine, kind: str, number: int) -> None:
    """A user namespace has only the ids that are mapped into it, and always root's."""
    if number and (ranges := machine.ids(kind)) and not any(number in ids for ids in ranges):
        raise AgentError(
            "twin_invalid",
            f"The twin has no {kind} {number} to give the files to.",
            f"Leave the {kind} out, or launch the twin as root, or as a user who has uidmap "
            f"installed and a large enough range in /etc/sub{kind}.",
        )


def _push_trees(
    machine: Machine, sources: Sequence[str], dest: str, options: TransferOptions
) -> None:
    import tempfile

    from amplifier_agent.twin.archives import pack

    with tempfile.TemporaryFile() as archive:
        pack(sources, archive, options.mode, options.uid, options.gid)
        archive.seek(0)
        args, fd = (dest, "yes" if options.create_dirs else ""), archive.fileno()
        machine.script(f"push to {dest}", _RECEIVE_TREE, *args, stdin=fd, timeout=options.timeout)


def pull(
    machine: Machine,
    sources: Sequence[str],
    dest: str,
    options: TransferOptions = _DEFAULTS,
    report: Report = quiet,
) -> None:
    """A source that ends in a slash is a folder, as if with `recursive`."""
    deadline = time.monotonic() + options.timeout
    _refuse_duplicate_names(sources, [_name_of(path) for path in sources])
    modes = {}
    for source in (posixpath.join("/", source) for source in sources):
        modes[source] = int(machine.script(f"pull {source}", _INSPECT, source), 16)
        if stat.S_ISDIR(modes[source]) and not (options.recursive or source.endswith("/")):
            raise _needs_recursive(source)
    trees = options.recursive or any(map(stat.S_ISDIR, modes.values()))
    into_folder = trees or len(sources) > 1 or dest.endswith("/") or os.path.isdir(dest)
    folder = dest if into_folder else os.path.dirname(dest) or "."
    if options.create_dirs:
        os.makedirs(folder, exist_ok=True)
    elif not os.path.isdir(folder):
        raise AgentError("twin_invalid", f"There is no folder {folder}.", "Make it, or drop -P.")
    for source, mode in modes.items():
        name = _name_of(source)
        if stat.S_ISDIR(mode):
            _pull_tree(machine, source, folder, name, deadline, report)
        elif not stat.S_ISREG(mode):
            raise AgentError("twin_invalid", f"Cannot pull {source}: it is not a regular file.")
        elif into_folder:
            _pull_file(machine, source, os.path.join(folder, name), mode, deadline)
        elif os.path.exists(dest) and not os.path.isfile(dest):  # Such as /dev/stdout.
            with open(dest, "wb") as device:
                _fetch(machine, source, ["cat", source], device, deadline)
        else:
            _pull_file(machine, source, os.path.realpath(dest), mode, deadline)


def _pull_file(machine: Machine, source: str, target: str, mode: int, deadline: float) -> None:
    new = os.path.join(os.path.dirname(target), f".dtu-{os.urandom(6).hex()}")
    with open(os.open(new, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode & 0o777), "wb") as file:
        try:
            _fetch(machine, source, ["cat", source], file, deadline)
            os.replace(new, target)
        except BaseException:
            os.unlink(new)
            raise


def _pull_tree(
    machine: Machine, source: str, folder: str, name: str, deadline: float, report: Report
) -> None:
    import tempfile

    from amplifier_agent.twin.archives import unpack

    with tempfile.TemporaryFile(dir=folder) as archive:
        argv = ["sh", "-c", 'cd -- "$1" && tar -cf - .', "sh", source]
        _fetch(machine, source, argv, archive, deadline)
        archive.seek(0)
        for path in unpack(archive, folder, name):
            report(f"Warning: {path} was skipped: it is a special file, or a link to the outside.")


def _fetch(machine: Machine, source: str, argv: list[str], to: IO[bytes], deadline: float) -> None:
    errors, left = OutputBuffer(4000), _time_left(deadline)
    status = communicate(machine.start(argv, {}, "/"), b"", to.write, errors.add, left)
    raise_for_status(f"pull {source}", status, errors, left)
    to.flush()


def _name_of(source: str) -> str:
    return posixpath.basename(posixpath.normpath(f"/{source}")) or "root"


def _refuse_duplicate_names(sources: Sequence[str], names: Sequence[str]) -> None:
    """Two sources with the same name would overwrite each other."""
    first: dict[str, str] = {}
    for source, name in zip(sources, names, strict=True):
        if first.setdefault(name, source) != source:
            message = f"{first[name]} and {source} would both be copied to {name}."
            raise AgentError("twin_invalid", message, "Copy them to different places.")


def _time_left(deadline: float) -> float:
    return max(0, round(deadline - time.monotonic(), 1))


def _needs_recursive(source: str) -> AgentError:
    return AgentError("twin_invalid", f"{source} is a folder.", "Add -r to copy folders.")
