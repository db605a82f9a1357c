"""A twin's state on the host: a private folder that contains its record.

A launch creates the folder first and `destroy` removes it last. Every host process of the twin has
the path in its environment, so anything left after a kill can be found.
"""

import fcntl
import json
import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.core.paths import agent_home, state_folder
from amplifier_agent.core.program import update_advice

FORMAT = 1
NAMESPACES, INCUS, LANDLOCK = "namespaces", "incus", "landlock"
EVERY_PORT = 0
MAX_ID_LENGTH = 63
Env = Mapping[str, str]


class TwinRecord(NamedTuple):
    id: str
    folder: str  # Empty for an Incus twin that another user or tool launched.
    backend: str = NAMESPACES
    profile: str = ""
    created_at: str = ""
    launched: bool = False
    hostname: str = ""  # The mDNS name, once it is registered.
    ports: Sequence[dict[str, Any]] = ()  # These two are shaped as in the profile.
    readiness: Sequence[dict[str, Any]] = ()
    profile_folder: str = ""
    external: bool = False  # Whether it may connect to other machines.
    address: str = ""
    host_address: str = ""  # As seen from inside.
    host_ports: Sequence[int] = ()  # Ports on the host's loopback that it may use.
    secrets: Sequence[str] = ()
    uses_docker: bool = False
    cgroups: Sequence[str] = ()  # Folders that `destroy` has to remove.
    image: Mapping[str, Any] = {}  # A container image, as `ImageCache.using` gives it.

    @property
    def job_id(self) -> str:
        return f"[twin {self.folder}]"

    def path(self, *names: str) -> str:
        return os.path.join(self.folder, *names)

    def allows_host_port(self, host_port: int) -> bool:
        return host_port in self.host_ports or EVERY_PORT in self.host_ports


def is_valid_id(text: str) -> bool:
    """Incus's rule for names, which also makes an id safe as a host name and in a path."""
    is_short = len(text) <= MAX_ID_LENGTH
    return is_short and bool(re.fullmatch(r"[A-Za-z]([A-Za-z0-9-]*[A-Za-z0-9])?", text))


def twins_folder(env: Env) -> str:
    return os.path.realpath(os.path.join(state_folder(env), "twins"))


def new_record(name: str | None, backend: str, profile: str, env: Env) -> TwinRecord:
    twin_id = f"dtu-{os.urandom(4).hex()}" if name is None else name
    if not is_valid_id(twin_id):
        raise AgentError(
            "twin_invalid",
            f"{twin_id!r} cannot name a twin.",
            f"Use at most {MAX_ID_LENGTH} letters, digits and inner hyphens, and a letter first.",
        )
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    return TwinRecord(twin_id, os.path.join(twins_folder(env), twin_id), backend, profile, now)


def stored_ids(env: Env) -> list[str]:
    try:
        return sorted(filter(is_valid_id, os.listdir(twins_folder(env))))
    except FileNotFoundError:
        return []


def all_folders(env: Env) -> list[str]:
    """Of every twin under this home, including those that a batch's tasks keep apart."""
    from glob import escape, glob

    state = escape(f"{agent_home(env)}/state")
    return sorted([*glob(f"{state}/twins/*"), *glob(f"{state}/batch/*/state/twins/*")])


def load(folder: str) -> TwinRecord | None:
    bare = TwinRecord(os.path.basename(folder), folder)
    try:
        with open(bare.path("twin.json"), "rb") as file:
            fields = json.load(file)
        version = int(fields["format"])
    except (FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError):
        return bare if os.path.isdir(folder) else None  # Its launch or destroy was interrupted.
    if version > FORMAT:
        message = f"The twin {bare.id} was made by a newer release (format {version})."
        raise AgentError("twin_too_new", message, update_advice())
    usable = {
        name: fields[name]
        for name, default in TwinRecord._field_defaults.items()
        if isinstance(fields.get(name), list if default == () else type(default))
    }
    return bare._replace(**usable)


def save(record: TwinRecord) -> None:
    fields = {"format": FORMAT, **record._asdict()}
    del fields["id"], fields["folder"]
    write_atomic(record.path("twin.json"), json.dumps(fields).encode())


def name_taken(twin_id: str) -> AgentError:
    message = f"An environment named {twin_id} already exists."
    return AgentError("twin_exists", message, "Choose another --name, or destroy that one.")


@contextmanager
def claim(record: TwinRecord) -> Iterator[None]:
    """Create the twin's folder, and lock it while the launch is in progress."""
    make_private_folder(os.path.dirname(record.folder))
    with ExitStack() as stack:
        try:
            _make_folder(record)
            stack.callback(os.close, fd := os.open(record.folder, os.O_RDONLY))
            fcntl.flock(fd, fcntl.LOCK_EX)
        except KeyboardInterrupt:
            with suppress(OSError):  # Another twin's folder is not empty, and stays.
                os.rmdir(record.folder)
            raise
        yield


def _make_folder(record: TwinRecord) -> None:
    try:
        os.mkdir(record.folder, 0o700)
    except FileExistsError:
        raise name_taken(record.id) from None


def is_launching(record: TwinRecord) -> bool:
    try:
        fd = os.open(record.folder, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False
