"""The credentials file. One that we cannot read counts as empty, and is never overwritten."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, load_file
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.program import update_advice

VERSION = 1
_LOCK_SECONDS = 30


class Stored(NamedTuple):
    entries: Mapping[str, object]
    problem: str = ""  # Why the file was ignored.

    def field(self, provider: str, name: str) -> str:
        entry = self.entries.get(provider)
        value = entry.get(name) if isinstance(entry, dict) else None
        return value.strip() if isinstance(value, str) else ""


def credentials_path(env: Mapping[str, str]) -> str:
    return f"{agent_home(env)}/credentials.json"


def read_credentials(env: Mapping[str, str]) -> Stored:
    try:
        return Stored(_load(credentials_path(env))["providers"])
    except AgentError as error:
        return Stored({}, error.message)


@contextmanager
def changing_credentials(env: Mapping[str, str]) -> Iterator[Json]:
    """The entries by provider, to change in place. Nobody else writes until they are saved."""
    path = os.path.realpath(credentials_path(env))  # Keep a symlink into the user's dotfiles.
    make_private_folder(agent_home(env))
    with _write_lock(env):
        document = _load(path)
        before = json.dumps(document)
        yield document["providers"]
        if json.dumps(document) != before:
            write_atomic(path, f"{json.dumps(document, indent=2)}\n".encode())
            sync_folder(os.path.dirname(path))


def delete_credentials(env: Mapping[str, str]) -> bool:
    """False if there was no file."""
    if not os.path.isdir(agent_home(env)):
        return False
    with _write_lock(env), suppress(FileNotFoundError):
        os.unlink(os.path.realpath(path := credentials_path(env)))  # The target of a link too.
        if os.path.islink(path):
            os.unlink(path)
        return True
    return False


@contextmanager
def _write_lock(env: Mapping[str, str]) -> Iterator[None]:
    """Also removes the unfinished copy of a writer that was killed, since it holds keys."""
    home = agent_home(env)
    with locked(f"{home}/.credentials.lock", _LOCK_SECONDS):
        for name in os.listdir(home):
            if name.startswith(".amplifier-") and name.endswith(".tmp"):
                with suppress(OSError), open(f"{home}/{name}", "rb") as leftover:
                    if b'"providers"' in leftover.read(4096):
                        os.unlink(leftover.name)
        yield


def _load(path: str) -> Json:
    """The file, upgraded to the current format."""
    try:
        document = load_file(path) if os.path.getsize(path) else {}
    except (FileNotFoundError, NotADirectoryError):
        document = {}
    except OSError as error:
        raise _unusable(path, str(error.strerror)) from error
    except ValueError as error:
        raise _unusable(path, f"it is not valid JSON ({error})") from error
    if not isinstance(document, dict):
        raise _unusable(path, "it is not a JSON object")
    version = document.pop("version", VERSION)
    if str(version) != str(VERSION):
        message = f"{path} has format {version!r}, and this release knows only format {VERSION}."
        raise AgentError("runtime", message, update_advice())
    if "providers" not in document:  # The older, flat shape.
        document = {"providers": document}
    if not isinstance(entries := document["providers"], dict):
        raise _unusable(path, '"providers" is not an object')
    entries = {name: {"api_key": e} if isinstance(e, str) else e for name, e in entries.items()}
    return {"version": VERSION, **document, "providers": entries}


def _unusable(path: str, reason: str) -> AgentError:
    remedy = "Correct the file, or delete it with `amplifier-agent auth clear --force`."
    return AgentError("runtime", f"Cannot use {path}: {reason}.", remedy)
