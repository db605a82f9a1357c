"""Where this program is, its data files, and how to start it again."""

import os
import sys
from typing import Any

import amplifier_agent

# The built file's first lines hand this to Python. It runs the launcher, which is between two
# rows of hashes near the start of the file, without the cost of `runpy` and `zipimport`.
FRONT = "import sys;del sys.argv[0];exec(open(sys.argv[0],'rb').read(9999).split(b'#'*9)[1])"
FLAGS = ["-IS", "-Xutf8", "-c"]

_PACKAGE = os.path.dirname(amplifier_agent.__file__)


def archive_path() -> str | None:
    """The executable file that is running; None in an installed package or a checkout."""
    return getattr(__spec__.loader, "archive_path", None)


def update_advice() -> str:
    """The remedy for data of a newer release. A package may not know where it came from."""
    if archive_path():
        return "Run `amplifier-agent update`."
    return "Install a newer amplifier-agent in the way that you installed this one."


def read_data(name: str, package: str = "amplifier_agent") -> bytes:
    """A data file, by its path inside a top-level package."""
    spec: Any = __import__(package).__spec__
    return bytes(spec.loader.get_data(f"{os.path.dirname(spec.origin)}/{name}"))


def self_command() -> list[str]:
    """The argv that starts this program, whatever it was called and whatever folder we are in."""
    if archive := archive_path():
        return [sys.executable, *FLAGS, FRONT, os.path.realpath(archive)]
    start = f"import sys; sys.path[0] = {os.path.dirname(_PACKAGE)!r}; import amplifier_agent.cli"
    return [sys.executable, "-E", "-Xutf8", "-c", f"{start}; amplifier_agent.cli.main()"]


def helper_command(module: str) -> list[str]:
    """The argv of a process that runs `main(argv) -> int` of a module such as "tools.search"."""
    return [*self_command(), "--internal-helper", module]
