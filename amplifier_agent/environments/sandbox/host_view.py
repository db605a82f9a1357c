"""The paths and variables of this machine that a sandbox gets, besides the system folders."""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

import amplifier_agent
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import agent_home, expand_user, user_home
from amplifier_agent.core.program import archive_path
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.environments.sandbox.toolchains import Toolchains
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces.layout import Mount, hidden_homes, mount_points
from amplifier_agent.twin.records import LANDLOCK

# Any other variable may hold a secret, so it stays outside unless the user names it.
_PASSED = """
CI CONDA_PREFIX GOROOT JAVA_HOME LANG LANGUAGE LD_LIBRARY_PATH NO_COLOR PYENV_ROOT PYENV_VERSION
PYTHONPATH RUSTUP_HOME RUSTUP_TOOLCHAIN TERM TZ VIRTUAL_ENV
"""
_PROXIES = "ALL_PROXY HTTPS_PROXY HTTP_PROXY NO_PROXY PIP_INDEX_URL"
_CERTIFICATES = """
CARGO_HTTP_CAINFO CURL_CA_BUNDLE GIT_SSL_CAINFO NODE_EXTRA_CA_CERTS PIP_CERT REQUESTS_CA_BUNDLE
SSL_CERT_DIR SSL_CERT_FILE
"""
# Passed unless the URL contains credentials.
_REGISTRIES = "GOPROXY NPM_CONFIG_REGISTRY PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_URL"
_INSTALLATIONS = ("CONDA_PREFIX", "GOROOT", "JAVA_HOME", "PYENV_ROOT")
_SEARCH_PATHS = ("LD_LIBRARY_PATH", "PYTHONPATH", *_CERTIFICATES.split())
# The user's git settings are hidden, and the project may have an owner other than the twin's root.
_GIT = {
    "GIT_CONFIG_COUNT": "3",
    "GIT_CONFIG_KEY_0": "user.name",
    "GIT_CONFIG_VALUE_0": "amplifier-agent",
    "GIT_CONFIG_KEY_1": "user.email",
    "GIT_CONFIG_VALUE_1": "agent@localhost",
    "GIT_CONFIG_KEY_2": "safe.directory",
    "GIT_CONFIG_VALUE_2": "*",
}
_NEVER_PROJECTS = ("/", "/etc", "/home", "/tmp", "/usr", "/var")
_MAX_ALTERNATE_DEPTH = 5  # As in git.
_MAKE_LINKS = """
mkdir -p -- "$1"; shift
while [ $# -gt 0 ]; do
    [ -L "$1" ] || [ -e "$1" ] || { mkdir -p -- "${1%/*}/" && ln -s -- "$2" "$1"; } || true
    shift 2
done
"""


def find_project(cwd: str, env: Mapping[str, str]) -> str:
    """The git repository that holds `cwd`, else `cwd`. Never a home, which has to be hidden."""
    refused = (*_NEVER_PROJECTS, *map(os.path.realpath, (user_home(env), agent_home(env))))
    if cwd in refused:
        message = f"{cwd} cannot be a sandbox's project: everything in it would be exposed."
        raise AgentError("twin_invalid", message, "Start in the project's own folder.")
    folder = cwd
    while folder not in refused:
        if os.path.exists(f"{folder}/.git"):
            return folder
        folder = os.path.dirname(folder)
    return cwd


def _is_passed(name: str, value: str, spec: SandboxSpec) -> bool:
    names = _PASSED.split()
    if spec.network:
        names += _PROXIES.split()
    if spec.network or spec.allow_hosts:
        names += _CERTIFICATES.split() + ([] if "@" in value else _REGISTRIES.split())
    return name.upper() in names or name.startswith("LC_")


class HostView:
    def __init__(self, project: str, cwd: str, env: Mapping[str, str], spec: SandboxSpec) -> None:
        self._project, self._cwd, self._env = project, cwd, env
        self._home = os.path.realpath(user_home(env))
        self._spec = spec
        hidden = [mount.path for mount in hidden_homes(env)]
        rustup_home = env.get("RUSTUP_HOME") or f"{self._home}/.rustup"
        self._toolchains = Toolchains(project, self._home, hidden, rustup_home)
        self._exposed = [os.path.join(cwd, expand_user(path, env)) for path in spec.expose]
        if missing := [path for path in self._exposed if not os.path.exists(path)]:
            raise AgentError("twin_invalid", f"Cannot expose {missing[0]}: there is no such path.")
        self.passed_variables = _GIT | {
            name: env[name] for name in spec.passed_names if name in env
        }
        inherited = {name: value for name, value in env.items() if _is_passed(name, value, spec)}
        path = env.get("PATH", os.defpath)
        self.variables = {**inherited, "HOME": self._home, "PATH": path, **self.passed_variables}

    def mounts(self, with_programs: bool = True, with_git: bool = True) -> list[Mount]:
        chains = self._toolchains
        if with_programs:
            for folder in (*self.variables["PATH"].split(":"), "/usr/local/bin"):
                chains.add_programs(folder)
            candidates = (
                f"{at}/{name}" for at in (self._cwd, self._project) for name in (".venv", "venv")
            )
            for folder in (self._env.get("VIRTUAL_ENV", ""), *candidates):
                chains.add_virtual_environment(folder)
            for name in filter(self.variables.get, _INSTALLATIONS):
                chains.add_programs(f"{self.variables[name]}/bin")
            for name in _SEARCH_PATHS:
                for path in self.variables.get(name, "").split(":"):
                    chains.add_path(path)
            # `grep` and `glob` run this program inside.
            chains.add_program(sys.executable)
            chains.add_path(archive_path() or os.path.dirname(amplifier_agent.__file__))
        for folder in self._spec.skill_folders:
            self._add_skills(folder)
        git = self._git_folder() if with_git else None
        if with_git:
            self._add_alternates(f"{git or self._project + '/.git'}/objects", _MAX_ALTERNATE_DEPTH)
        exposed = (chains.resolve(path) for path in self._exposed)
        read_only = {*chains.paths, *exposed} - {self._project}
        mounts = [Mount(path, "read-only") for path in sorted(read_only)]
        # An overlay stops at a mount, and would hide its files from the model and the checks.
        mounts.append(Mount(self._project, "hidden" if self._has_mounts() else "copy-on-write"))
        if git:
            mounts.append(Mount(git, "copy-on-write"))
        return mounts

    def _add_skills(self, folder: str) -> None:
        """A skill may refer to files beside it. Skills are often symlinks to a checkout."""
        self._toolchains.add_path(folder)
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in filter(os.DirEntry.is_symlink, entries):
                if any(os.path.isfile(f"{entry.path}/{name}.md") for name in ("SKILL", "skill")):
                    self._toolchains.add_path(entry.path)

    def _add_alternates(self, objects: str, depth: int) -> None:
        """The object stores that `git clone --shared` and `--reference` borrow from."""
        with suppress(OSError), open(f"{objects}/info/alternates", "rb") as file:
            for line in os.fsdecode(file.read(1 << 16)).splitlines() if depth else ():
                store = os.path.normpath(os.path.join(objects, line))
                if os.path.basename(store) == "objects" and os.path.isdir(f"{store}/pack"):
                    self._toolchains.add_path(store)
                    self._add_alternates(store, depth - 1)

    def describe(self, is_host: bool, is_copy: bool) -> str:
        """For the system prompt: what is read-only, and what can be reached."""
        spec = self._spec
        sentences = [
            "Your tools act on a copy of the project in a disposable machine. Only changes to the "
            "project's files come back: commits and anything else do not."
        ]
        if not is_copy:
            sentences.append("rename() of an existing folder fails, so use `mv`, not `git mv`.")
        if spec.isolation == LANDLOCK:
            sentences.append(
                "Only the project, $TMPDIR and $HOME are writable, not /tmp. Elsewhere chmod, "
                "chown and touch fail too. Unix sockets do not work, "
                "and background processes are killed when you stop."
            )
        elif is_host:
            system = "" if os.geteuid() == 0 else ", as are most system files"
            sentences.append(
                "The project, /tmp and the emptied home are writable. Toolchains and virtual "
                f"environments elsewhere are read-only{system}."
            )
        if self._exposed:
            sentences.append(f"Read-only: {', '.join(self._exposed)}.")
        if spec.hide:
            sentences.append(f"Hidden from you, but not from the checks: {', '.join(spec.hide)}.")
        if spec.allow_hosts:
            sentences.append(f"The network reaches only {', '.join(spec.allow_hosts)}.")
        elif spec.twin and spec.twin.startswith("image:"):
            sentences.append("The network is open.")
        elif spec.twin:
            sentences.append("The machine's profile decides which hosts can be reached.")
        elif spec.isolation == LANDLOCK and not spec.network:
            sentences.append("There is no network, not even on localhost.")
        else:
            sentences.append("The network is open." if spec.network else "There is no network.")
        if limits := spec.limits.describe():
            sentences.append(f"All commands together may use {', '.join(limits.values())}.")
        return " ".join(sentences)

    def _has_mounts(self) -> bool:
        points = mount_points() if sys.platform == "linux" else ()
        return any(point != self._project and is_inside(point, self._project) for point in points)

    def prepare(self, machine: Machine) -> None:
        """Give the sandbox an empty home, and the links through which toolchains are reached."""
        links = (word for link in self._toolchains.links.items() for word in link)
        machine.script("prepare the sandbox", _MAKE_LINKS, self._home, *links)

    def _git_folder(self) -> str | None:
        """The repository of a worktree or submodule, which is outside it."""
        if not os.path.isfile(pointer := f"{self._project}/.git"):
            return None
        with open(pointer, "rb") as file:
            named = os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()
        folder = os.path.realpath(os.path.join(self._project, named))
        if os.path.exists(f"{folder}/commondir"):
            folder = os.path.dirname(os.path.dirname(folder))
        is_git = os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")
        return folder if is_git and not is_inside(folder, self._project) else None
