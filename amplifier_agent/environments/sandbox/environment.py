"""A twin as the environment of the tools.

Commands inside do all reading and writing, so links resolve there and never on this machine.
"""

import copy
import errno
import os
import shlex
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.output_buffer import KEPT_BYTES, OutputBuffer
from amplifier_agent.core.pipes import ProcessResult, Sink, communicate, tee
from amplifier_agent.core.program import helper_command
from amplifier_agent.environments.base import FileInfo
from amplifier_agent.environments.local import UNATTENDED
from amplifier_agent.twin.machine import HOME, Machine
from amplifier_agent.twin.namespaces.machine import NamespaceMachine
from amplifier_agent.twin.records import NAMESPACES

_SECONDS = 120
_MAX_NOTES = 10
_INFO = '[ ! -e "$1" ] || stat -L -c "%f %s" -- "$1"'
_READ = """
[ -f "$1" ] || { echo "Not a regular file" >&2; exit 1; }
dd if="$1" iflag=skip_bytes,count_bytes skip="$2" count="$3" bs=64K status=none
"""
# These scripts also run in container images with BusyBox, whose tools lack GNU's options.
_RESOLVE = r"""
resolve() {
    readlink -m -- "$1" 2>/dev/null && return
    at= rest=$1/ links=0
    while [ "$rest" ]; do
        part=${rest%%/*} rest=${rest#*/}
        if [ "$part" = .. ]; then at=${at%/*}
        elif [ "${part:-.}" = . ]; then continue
        elif [ -L "$at/$part" ] && [ $((links += 1)) -le 40 ]; then
            rest=$(readlink -n -- "$at/$part"; echo /)$rest
            case $rest in /*) at= ;; esac
        else at=$at/$part
        fi
    done
    printf '%s\n' "${at:-/}"
}
"""
_WRITE = """
target=$(resolve "$1"; echo .); target=${target%??}
[ -f "$target" ] || [ ! -e "$target" ] || { echo "Not a regular file" >&2; exit 1; }
mkdir -p -- "${target%/*}/"
new=${target%/*}/.amplifier-$$.tmp
trap 'rm -f -- "$new"' EXIT
cat >"$new"
[ "$(wc -c <"$new")" -eq "$2" ]
if [ -e "$target" ]; then
    chown "$(stat -c %u:%g -- "$target")" "$new" || true
    chmod "$(stat -c %a -- "$target")" "$new"
fi
mv -f -- "$new" "$target"
"""
_NAMES = r"""
ls -- "$1/" >/dev/null
for path in "$1"/* "$1"/.[!.]* "$1"/..?*; do
    if [ -d "$path" ]; then printf '%s/\0' "${path##*/}"
    elif [ -e "$path" ] || [ -L "$path" ]; then printf '%s\0' "${path##*/}"
    fi
done
"""
_SAVE = """
name=${TMPDIR:-/tmp}/amplifier-agent-XXXXXXXX
path=$(mktemp "$name.log" 2>/dev/null || mktemp "$name"); cat >"$path"; printf %s "$path"
"""


class TwinEnvironment:
    """With `login`, commands run in a login shell, which has the exports of the twin's profile."""

    def __init__(
        self,
        machine: Machine,
        project: str,
        cwd: str,
        variables: Mapping[str, str],
        login: bool,
        can_run_helpers: bool,
    ) -> None:
        self.machine = machine
        self.cwd = cwd
        self.after_change: Callable[[], None] = lambda: None
        self.network_failures: dict[str, None] = {}  # In order, and not yet shown to the user.
        self._start = machine.start
        self._project = project
        self._variables = {**variables, **UNATTENDED}
        self._login = login
        self._can_run_helpers = can_run_helpers
        self._set_umask = f"umask {_our_umask()}; "  # New files come back with their modes.

    def as_user(self) -> "TwinEnvironment":
        """The same sandbox, with commands that have the user's permissions instead of root's."""
        other = copy.copy(self)
        # Under Landlock, all commands run as the user.
        if isinstance(self.machine, NamespaceMachine) and self.machine.record.backend == NAMESPACES:
            other._start = self.machine.start_as_user
        return other

    def resolve(self, path: str) -> str:
        return os.fsdecode(self._script(_RESOLVE + 'resolve "$1"', path)[:-1])

    def info(self, path: str) -> FileInfo | None:
        if not (fields := self._script(_INFO, path).split()):
            return None
        mode = int(fields[0], 16)
        if stat.S_ISREG(mode):
            return FileInfo("file", int(fields[1]))
        return FileInfo("folder" if stat.S_ISDIR(mode) else "other", 0)

    def read(self, path: str, offset: int, size: int) -> bytes:
        return self._script(_READ, path, str(offset), str(size), limit=size)

    def write(self, path: str, data: bytes) -> None:
        self._script(_RESOLVE + _WRITE, path, str(len(data)), stdin=data)
        self.after_change()

    def remove(self, path: str) -> None:
        self._script('rm -- "$1"', path)
        self.after_change()

    def names(self, path: str) -> list[str]:
        return sorted(os.fsdecode(self._script(_NAMES, path, limit=64 << 20)).split("\0")[:-1])

    def run(
        self,
        command: str,
        timeout: float | None,
        cancel: CancelToken,
        on_output: Sink | None = None,
    ) -> ProcessResult:
        output = OutputBuffer(KEPT_BYTES)
        argv = self._shell(command, " 2>&1")
        finished = self._run(argv, output, output, timeout, cancel, on_output)
        failures = self.machine.network_failures()
        self.network_failures.update(dict.fromkeys(failures))
        notes = [*self.machine.explain(finished.status, output.data(4000)), *failures[:_MAX_NOTES]]
        output.add("".join(f"\n[sandbox: {note}]" for note in notes).encode())
        self.after_change()
        return finished

    def run_with_input(
        self, command: str, stdin: bytes, timeout: float, cancel: CancelToken
    ) -> ProcessResult:
        captures = OutputBuffer(KEPT_BYTES), OutputBuffer(KEPT_BYTES)
        finished = self._run(self._shell(command, ""), *captures, timeout, cancel, stdin=stdin)
        self.after_change()
        return finished

    def _shell(self, command: str, redirection: str) -> list[str]:
        # In a twin without bash, sh is started instead.
        script = f'{self._set_umask}exec "${{BASH_VERSION:+ba}}sh" -c "$1"{redirection}'
        argv = ["bash", "-c", script, "bash", command]
        if self._login:  # Login files set PATH anew, and may change folder.
            path = self._variables.get("PATH")
            restore = f'PATH={shlex.quote(path)}:"$PATH"; ' if path else ""
            argv[1:3] = "-lc", f"{restore}cd {shlex.quote(self.cwd)} && {argv[2]}"
        return argv

    def search(self, query: Json, cancel: CancelToken) -> Json:
        from amplifier_agent.environments.search import parse_search_output, search_timeout

        if not self._can_run_helpers:
            from amplifier_agent.environments.sandbox.remote import search_downloaded_copy

            names = self.names(self._project)
            return search_downloaded_copy(query, self._project, names, self.machine, cancel)
        argv = [*helper_command("tools.search"), dumps(query)]
        captures = OutputBuffer(KEPT_BYTES), OutputBuffer(KEPT_BYTES)
        return parse_search_output(self._run(argv, *captures, search_timeout(query), cancel))

    def save(self, data: bytes) -> str:
        return os.fsdecode(self._script(_SAVE, "/", stdin=data))

    def _run(
        self,
        argv: Sequence[str],
        stdout: OutputBuffer,
        stderr: OutputBuffer,
        timeout: float | None,
        cancel: CancelToken,
        on_output: Sink | None = None,
        stdin: bytes = b"",
    ) -> ProcessResult:
        try:
            job = self._start(argv, self._variables, self.cwd)
            status = communicate(
                job, stdin, tee(stdout.add, on_output), stderr.add, timeout, cancel
            )
        except AgentError as error:
            raise OSError(errno.EIO, error.message) from error
        return ProcessResult(status or 0, status is None, stdout, stderr)

    def _script(
        self, script: str, path: str, *words: str, stdin: bytes = b"", limit: int = 1 << 16
    ) -> bytes:
        """The output of a script whose first word is the absolute path."""
        if "\0" in path:
            raise OSError(errno.EINVAL, "A path cannot hold a NUL character")
        if path == "~" or path.startswith("~/"):
            path = self._variables.get("HOME", HOME) + path[1:]
        argv = ["sh", "-ec", self._set_umask + script, "sh", os.path.join(self.cwd, path), *words]
        try:
            ran = self.machine.run(argv, cwd="/", stdin=stdin, timeout=_SECONDS, limit=limit + 2)
        except AgentError as error:
            raise OSError(errno.EIO, error.message) from error
        if ran.status != 0 or ran.stdout.omitted:
            reason = ran.stderr.text(500).strip().rpartition(": ")[2] or "It could not be reached"
            raise OSError(errno.EIO, reason, path)
        return ran.stdout.data()


def _our_umask() -> str:
    """`os.umask` reads it only by changing it, which would race with other threads."""
    with suppress(FileNotFoundError), open("/proc/self/status", errors="replace") as status:
        return next((line.split()[1] for line in status if line.startswith("Umask:")), "022")
    return "022"
