"""What of this machine a sandbox is shown, besides the system's own folders."""

import os
import sys
from collections.abc import Mapping

import amplifier_agent
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import agent_home, expand_user, user_home
from amplifier_agent.core.program import archive_path
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.sandbox.spec import SandboxSpec
from amplifier_agent.environments.sandbox.toolchains import Toolchains
from amplifier_agent.twin.machine import Machine
from amplifier_agent.twin.namespaces.layout import Mount, hidden_homes, mount_points

# Any other variable may hold a secret, so it stays outside unless the user names it.
_HARMLESS = """
CI CONDA_PREFIX GOROOT JAVA_HOME LANG LANGUAGE LD_LIBRARY_PATH NO_COLOR PYENV_ROOT PYENV_VERSION
PYTHONPATH RUSTUP_HOME RUSTUP_TOOLCHAIN TERM TZ VIRTUAL_ENV
"""
_FOR_THE_NETWORK = (
    "ALL_PROXY HTTPS_PROXY HTTP_PROXY NO_PROXY PIP_INDEX_URL SSL_CERT_DIR SSL_CERT_FILE"
)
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
_NO_PROJECTS = ("/", "/etc", "/home", "/tmp", "/usr", "/var")
_MAKE_LINKS = """
mkdir -p -- "$1"; shift
while [ $# -gt 0 ]; do
    [ -L "$1" ] || [ -e "$1" ] || { mkdir -p -- "${1%/*}/" && ln -s -- "$2" "$1"; } || true
    shift 2
done
"""


def find_project(cwd: str, env: Mapping[str, str]) -> str:
    """The git repository that holds `cwd`, else `cwd`. Never a home, which has to be hidden."""
    refused = (*_NO_PROJECTS, *map(os.path.realpath, (user_home(env), agent_home(env))))
    if cwd in refused:
        message = f"{cwd} cannot be a sandbox's project: all that is in it would be shown."
        raise AgentError("twin_invalid", message, "Start in the project's own folder.")
    folder = cwd
    while folder not in refused:
        if os.path.exists(f"{folder}/.git"):
            return folder
        folder = os.path.dirname(folder)
    return cwd


class HostView:
    def __init__(self, project: str, cwd: str, env: Mapping[str, str], spec: SandboxSpec) -> None:
        self._project, self._cwd, self._env = project, cwd, env
        self._home = os.path.realpath(user_home(env))
        self._toolchains = Toolchains(project, self._home, [m.path for m in hidden_homes(env)])
        self._exposed = [os.path.join(cwd, expand_user(path, env)) for path in spec.expose]
        if missing := [path for path in self._exposed if not os.path.exists(path)]:
            raise AgentError("twin_invalid", f"Cannot expose {missing[0]}: there is no such path.")
        self.passed_variables = _GIT | {
            name: env[name] for name in spec.passed_names if name in env
        }
        names = (_HARMLESS + _FOR_THE_NETWORK * spec.network).split()
        harmless = {k: v for k, v in env.items() if k.upper() in names or k.startswith("LC_")}
        path = env.get("PATH", os.defpath)
        self.variables = {**harmless, "HOME": self._home, "PATH": path, **self.passed_variables}

    def mounts(self, with_programs: bool = True) -> list[Mount]:
        chains = self._toolchains
        if with_programs:
            for folder in (*self.variables["PATH"].split(":"), "/usr/local/bin"):
                chains.add_programs(folder)
            places = (
                f"{at}/{name}" for at in (self._cwd, self._project) for name in (".venv", "venv")
            )
            for folder in (self._env.get("VIRTUAL_ENV", ""), *places):
                chains.add_virtual_environment(folder)
            # `grep` and `glob` run this program inside.
            chains.add_program(sys.executable)
            chains.add_path(archive_path() or os.path.dirname(amplifier_agent.__file__))
        exposed = (chains.resolve(path) for path in self._exposed)
        read_only = {*chains.paths, *exposed} - {self._project}
        mounts = [Mount(path, "read-only") for path in sorted(read_only)]
        # An overlay stops at a mount, and would hide its files from the model and the checks.
        mounts.append(Mount(self._project, "hidden" if self._has_mounts() else "copy-on-write"))
        if git := self._git_folder():
            mounts.append(Mount(git, "copy-on-write"))
        return mounts

    def _has_mounts(self) -> bool:
        points = mount_points() if sys.platform == "linux" else ()
        return any(point != self._project and is_inside(point, self._project) for point in points)

    def furnish(self, machine: Machine) -> None:
        """Give the sandbox an empty home, and the links through which toolchains are reached."""
        links = (word for link in self._toolchains.links.items() for word in link)
        machine.script("prepare the sandbox", _MAKE_LINKS, self._home, *links)

    def _git_folder(self) -> str | None:
        """The repository of a worktree or submodule, which lies outside it."""
        if not os.path.isfile(pointer := f"{self._project}/.git"):
            return None
        with open(pointer, "rb") as file:
            named = os.fsdecode(file.readline(4096)).removeprefix("gitdir:").strip()
        folder = os.path.realpath(os.path.join(self._project, named))
        if os.path.exists(f"{folder}/commondir"):
            folder = os.path.dirname(os.path.dirname(folder))
        is_git = os.path.isfile(f"{folder}/HEAD") and os.path.isdir(f"{folder}/objects")
        return folder if is_git and not is_inside(folder, self._project) else None
