"""Finding what the programs on PATH need in order to work, and nothing else in their folders.

A model can write any file or symlink in the project, so those must not choose what is mounted.
They may lead only to a Python installation or a virtual environment, which have a known shape.
"""

import os
import re
from contextlib import suppress

from amplifier_agent.environments.base import is_inside

_SYSTEM_FOLDERS = ("/bin", "/etc", "/lib", "/lib64", "/nix", "/opt", "/sbin", "/usr", "/var")
_PROGRAM_FOLDERS = ("bin", "sbin", "shims", "condabin")
# The parts of an installation. Settings and credentials have other names.
_PARTS = {"bin", "conda-meta", "include", "lib", "lib64", "libexec", "share", "shims", "ssl"}
# Further parts, of an installation that has the file or folder on the left.
_PARTS_OF_KIND = {
    "shims": {"version", "versions", "installs", "plugins", "pyenv.d", "rbenv.d"},
    "VERSION": {"VERSION", "go.env", "pkg", "src"},
    "release": {"conf", "jmods", "release"},
    "conda-meta": {"compiler_compat", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"},
}
_VENV_PARTS = ("bin", "include", "lib", "lib64", "pyvenv.cfg")
_MAX_LINKS = 40


class Toolchains:
    def __init__(self, project: str, home: str, hidden: list[str], rustup_home: str) -> None:
        self.links: dict[str, str] = {}  # Symlinks on the way to a path, to be recreated inside.
        self._project, self._home, self._hidden = project, home, hidden
        self._rustup_home = rustup_home
        self._paths: set[str] = set()
        self._seen: set[str] = set()

    @property
    def paths(self) -> list[str]:
        """Free of symlinks, and none inside another."""
        paths = self._paths
        return [p for p in paths if not any(p != other and is_inside(p, other) for other in paths)]

    def add_programs(self, folder: str) -> None:
        """A folder on PATH, and the installations that its symlinks point into."""
        if not os.path.isabs(folder) or not os.path.isdir(folder):
            return
        if self._depends_on_project(folder):
            self.add_virtual_environment(os.path.dirname(folder))
            return
        folder = self.resolve(folder)
        if folder in self._seen or folder in ("/usr/bin", "/usr/sbin"):
            return
        self._add_installation(folder)
        if folder in self._paths or self._is_visible(folder):
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in filter(os.DirEntry.is_symlink, entries):
                    self.add_program(entry.path)

    def add_program(self, path: str) -> None:
        if self._depends_on_project(path):
            self._add_python(path)
        elif os.path.isfile(path) and os.access(path, os.X_OK):
            for step in (path, real := self.resolve(path)):
                if os.path.basename(folder := os.path.dirname(step)) in _PROGRAM_FOLDERS:
                    self._add_installation(self.resolve(folder))
            self.add_path(real)

    def add_virtual_environment(self, folder: str) -> None:
        """Read-only, unless it is in the project."""
        if not (os.path.isabs(folder) and os.path.isfile(f"{folder}/pyvenv.cfg")):
            return
        real, untrusted = self.resolve(folder), self._depends_on_project(folder)
        if real in self._seen or is_inside(self._project, real) or is_inside(self._home, real):
            return
        self._seen.add(real)
        for path in [f"{real}/{part}" for part in _VENV_PARTS] if untrusted else [real]:
            self.add_path(path)
        add = self._add_python if untrusted else self.add_program
        with suppress(OSError), open(f"{real}/pyvenv.cfg", errors="surrogateescape") as settings:
            for home in re.findall(r"(?m)^home *= *(/[^\0\n]*)", settings.read(1 << 16)):
                add(f"{home.strip()}/python3")
        add(f"{real}/bin/python")

    def add_path(self, path: str) -> None:
        if not (os.path.isabs(path) and os.path.exists(path)) or self._depends_on_project(path):
            return
        real = self.resolve(path)
        contains_more = any(is_inside(other, real) for other in (self._project, *self._hidden))
        if not (contains_more or self._is_visible(real)):
            self._paths.add(real)

    def _add_python(self, path: str) -> None:
        """Only the interpreter's own installation, not the folders of symlinks on the way."""
        if _is_installed_python(path) and not is_inside(os.path.realpath(path), self._project):
            self._add_installation(os.path.dirname(self.resolve(path)))

    def _add_installation(self, programs: str) -> None:
        if programs in self._seen:
            return
        self._seen.add(programs)
        prefix, name = os.path.split(programs)
        self.add_virtual_environment(prefix)
        self.add_path(programs)
        if programs not in self._paths or name not in _PROGRAM_FOLDERS or prefix == self._home:
            return
        with suppress(OSError):
            present = set(os.listdir(prefix))
            parts = _PARTS.union(
                *(more for sign, more in _PARTS_OF_KIND.items() if sign in present)
            )
            if prefix == f"{self._home}/.local":  # Its share/ is where applications keep data.
                parts = {"lib"}
            for part in parts & present:
                self.add_path(f"{prefix}/{part}")
        if os.path.exists(f"{programs}/rustup"):
            for part in ("settings.toml", "toolchains"):
                self.add_path(f"{self._rustup_home}/{part}")

    def _is_visible(self, path: str) -> bool:
        in_system = any(is_inside(path, folder) for folder in _SYSTEM_FOLDERS)
        is_hidden = any(is_inside(path, folder) for folder in self._hidden)
        return (in_system and not is_hidden) or is_inside(path, self._project)

    def _depends_on_project(self, path: str) -> bool:
        real, links = _follow(path)
        return any(is_inside(step, self._project) for step in (real, *links))

    def resolve(self, path: str) -> str:
        """Like `os.path.realpath`, but records the symlinks that the sandbox would lack."""
        real, links = _follow(path)
        for link, target in links.items():
            if not self._is_visible(link) and not any(is_inside(link, p) for p in self._paths):
                self.links[link] = target
        return real


def _follow(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and the target of each symlink on the way."""
    done, waiting, followed, links = "/", path.split("/")[::-1], 0, {}
    while waiting:
        step = os.path.normpath(os.path.join(done, waiting.pop()))
        if followed == _MAX_LINKS or not os.path.islink(step):
            done = step
            continue
        followed += 1
        links[step] = target = os.readlink(step)
        waiting += target.split("/")[::-1]
        done = "/" if target.startswith("/") else done
    return done, links


def _is_installed_python(path: str) -> bool:
    """Whether `path` leads to a Python interpreter that has its standard library beside it."""
    programs, name = os.path.split(os.path.realpath(path))
    if not re.fullmatch(r"(python|pypy)[\d.]*t?", name) or os.path.basename(programs) != "bin":
        return False
    libraries = filter(os.path.isdir, (f"{programs}/../lib", f"{programs}/../lib64"))
    return any(os.path.isfile(f"{lib}/{n}/os.py") for lib in libraries for n in os.listdir(lib))
