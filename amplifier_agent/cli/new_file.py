"""Output files that hold conversations: private, atomic, and never overwriting a file."""

import os
from collections.abc import Mapping
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.paths import expand_user


def check_destination(flag: str, given: str, env: Mapping[str, str]) -> str:
    """Check that a new file can be created, and return its absolute path."""
    path = os.path.join(os.getcwd(), expand_user(given, env))
    folder, name = os.path.split(path)
    if given == "-" or not name:
        problem = f"{given!r} is not the name of a file"
    elif os.path.lexists(path):
        problem = f"{path} exists already, and is never overwritten"
    elif not os.path.isdir(folder):
        problem = f"the folder {folder} does not exist"
    elif not os.access(folder, os.W_OK | os.X_OK):
        problem = f"the folder {folder} cannot be written to"
    elif len(os.fsencode(name)) > os.pathconf(folder, "PC_NAME_MAX"):
        problem = "the name is too long"
    else:
        return path
    remedy = "Name a new file in a folder that exists."
    raise AgentError("argv_destination_invalid", f"{flag}: {problem}.", remedy)


def publish(path: str, text: str) -> None:
    draft = f"{os.path.dirname(path)}/.amplifier-{os.urandom(6).hex()}.draft"
    write_atomic(draft, text.encode())
    try:
        os.link(draft, path)
    except OSError:
        # Some shared folders have no hard links. An existing name fails here too.
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
