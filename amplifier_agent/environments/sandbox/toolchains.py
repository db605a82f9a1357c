"""Finding what the programs on PATH need in order to work, and nothing that lies beside it."""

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
_MAX_LINKS = 40


def _is_installed_python(path: str) -> bool:
    """Whether `path` leads to a Python interpreter that has its standard library beside it."""
    programs, name = os.path.split(os.path.realpath(path))
    if not re.fullmatch(r"(python|pypy)[\d.]*t?", name) or os.path.basename(programs) != "bin":
        return False
    libraries = filter(os.path.isdir, (f"{programs}/../lib", f"{programs}/../lib64"))
    return any(os.path.isfile(f"{lib}/{n}/os.py") for lib in libraries for n in os.listdir(lib))


class Toolchains:
    def __init__(self, project: str, home: str, hidden: list[str]) -> None:
        self._hidden = hidden
        self.links: dict[str, str] = {}  # Those on the way to a path, which lie in hidden folders.
        self._paths: set[str] = set()
        self._project, self._home = project, home
        self._seen: set[str] = set()

    @property
    def paths(self) -> list[str]:
        """Free of links, and none inside another."""
        paths = self._paths
        return [p for p in paths if not any(p != other and is_inside(p, other) for other in paths)]

    def add_programs(self, folder: str) -> None:
        """A folder on PATH, and the installations that its links lead into."""
        if not os.path.isabs(folder) or not os.path.isdir(folder):
            return
        folder = self.resolve(folder)
        if folder in self._seen or folder in ("/usr/bin", "/usr/sbin"):
            return
        self._add_installation(folder)
        if folder in self._paths or self._is_shown(folder):
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in filter(os.DirEntry.is_symlink, entries):
                    self.add_program(entry.path)

    def add_program(self, path: str) -> None:
        if is_inside(path, self._project) and not _is_installed_python(path):
            return  # A model may have made this link, so it must not choose what is mounted.
        if os.path.isfile(path) and os.access(path, os.X_OK):
            for step in (path, real := self.resolve(path)):
                if os.path.basename(folder := os.path.dirname(step)) in _PROGRAM_FOLDERS:
                    self._add_installation(self.resolve(folder))
            self.add_path(real)

    def add_virtual_environment(self, folder: str) -> None:
        """Read-only, unless it is in the project."""
        if os.path.isabs(folder) and os.path.isfile(f"{folder}/pyvenv.cfg"):
            real = self.resolve(folder)
            if real in self._seen or is_inside(self._project, real) or is_inside(self._home, real):
                return
            self._seen.add(real)
            if not (in_project := is_inside(real, self._project)):
                self._paths.add(real)
            with open(f"{real}/pyvenv.cfg", errors="surrogateescape") as settings:
                for key, _, value in (line.partition("=") for line in settings):
                    python = f"{value.strip()}/python3"
                    if key.strip() == "home" and (not in_project or _is_installed_python(python)):
                        self.add_program(python)
            self.add_program(f"{real}/bin/python")

    def add_path(self, path: str) -> None:
        if not os.path.exists(path):
            return
        real = self.resolve(path)
        holds_more = any(is_inside(other, real) for other in (self._project, *self._hidden))
        if not (holds_more or self._is_shown(real)):
            self._paths.add(real)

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
                self.add_path(f"{self._home}/.rustup/{part}")

    def _is_shown(self, path: str) -> bool:
        in_system = any(is_inside(path, folder) for folder in _SYSTEM_FOLDERS)
        is_hidden = any(is_inside(path, folder) for folder in self._hidden)
        return (in_system and not is_hidden) or is_inside(path, self._project)

    def resolve(self, path: str) -> str:
        """As `os.path.realpath`, noting the links on the way."""
        done, waiting, followed = "/", path.split("/")[::-1], 0
        while waiting:
            step = os.path.normpath(os.path.join(done, waiting.pop()))
            if followed == _MAX_LINKS or not os.path.islink(step):
                done = step
                continue
            followed, target = followed + 1, os.readlink(step)
            if not self._is_shown(step) and not any(is_inside(step, p) for p in self._paths):
                self.links[step] = target
            waiting += target.split("/")[::-1]
            done = "/" if target.startswith("/") else done
        return done
