"""Run git without running any program that a repository's own config names.

A model or a cloned project may have written that config. The user's global and system config is
trusted, so credential helpers and Git LFS work.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.commands import CommandError, run_command
from amplifier_agent.core.files import StrPath
from amplifier_agent.core.pipes import ProcessResult

TIMEOUT_SECONDS = 600
MAX_OUTPUT_BYTES = 1 << 30

# Git sets these for its hooks. They would point our call at another repository or config file.
_REDIRECTING_VARIABLES = (
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_COMMON_DIR",
    "GIT_PREFIX",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_NAMESPACE",
    "GIT_CONFIG",
)
_SAFE_CONFIG = {
    "safe.bareRepository": "explicit",
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "core.alternateRefsCommand": "true",
    "diff.submodule": "short",
    "submodule.recurse": "false",
    "log.showSignature": "false",
    "commit.gpgSign": "false",
    "tag.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
}
# The repository chooses part of these keys' names, so they have to be looked up to be overridden.
_PROGRAM_KEYS = (
    r"^(filter\..*|merge\..*\.driver|hook\..*\.command|gpg\..*(program|command)"
    r"|lfs\.(extension|customtransfer)\..*)$"
)
_REMOTE_COMMANDS = ("clone", "ls-remote")
_DIFF_COMMANDS = ("diff", "diff-tree", "diff-index", "diff-files", "log", "show")
# These pass no file through a filter, so the lookup can be skipped.
_UNFILTERED_COMMANDS = ("config", "rev-parse", "ls-tree", "check-ignore", "init", *_REMOTE_COMMANDS)


def run_git(
    arguments: Sequence[str],
    *,
    cwd: StrPath,
    env: Mapping[str, str],
    timeout: float = TIMEOUT_SECONDS,
    cancel: CancelToken | None = None,
    stdin: bytes = b"",
    failure: str = "",
    check: bool = True,
    config: Mapping[str, str] | None = None,
    variables: Mapping[str, str] | None = None,
) -> ProcessResult:
    """Run the subcommand `arguments[0]`. Errors are those of `run_command`.

    `config` is passed in the environment, so it may hold a secret. `variables` are set after
    those that redirect git are cleared, for a caller that needs its own GIT_DIR or index.
    Only `clone` and `ls-remote` can reach a remote. `ls-remote` ignores the repository at `cwd`.
    """
    command, *rest = arguments
    failure = failure or f"git {command} failed"
    env = git_environment(env, config or {})
    if command == "ls-remote":
        env["GIT_DIR"] = os.devnull
    elif command != "clone":
        # A partial clone fetches missing objects on demand, with a command that its config names.
        env["GIT_ALLOW_PROTOCOL"] = "none"
    env |= variables or {}
    overrides = dict(_SAFE_CONFIG)

    def git(
        folder: StrPath, words: Sequence[str], stdin: bytes = b"", check: bool = False
    ) -> ProcessResult:
        options = [word for key, value in overrides.items() for word in ("-c", f"{key}={value}")]
        result = run_command(
            ["git", "--no-pager", "--no-optional-locks", *options, *words],
            env=env,
            cwd=folder,
            timeout=timeout,
            cancel=cancel,
            stdin=stdin,
            failure=failure,
            check=check,
            limit=MAX_OUTPUT_BYTES,
            supervise=command in _REMOTE_COMMANDS,
        )
        if result.stdout.omitted:
            raise CommandError("failed", failure, "its output is over the limit of 1 GiB.")
        return result

    repositories = [] if command in _UNFILTERED_COMMANDS else [os.path.realpath(cwd)]
    for folder in repositories:  # Grows as submodules are found: git runs itself in each.
        found = git(folder, ["config", "-z", "--show-scope", "--get-regexp", _PROGRAM_KEYS])
        if found.status not in (0, 1):
            raise CommandError("failed", failure, found.stderr.text().strip())
        overrides |= _program_overrides(found.stdout.data(), failure)
        if command != "ls-files":
            index = git(folder, ["ls-files", "-z", "--stage", ":/"]).stdout.data()
            repositories += set(_submodules(folder, index)).difference(repositories)
    no_drivers = ["--no-ext-diff", "--no-textconv"] if command in _DIFF_COMMANDS else []
    return git(cwd, [command, *no_drivers, *rest], stdin, check)


def git_environment(env: Mapping[str, str], config: Mapping[str, str]) -> dict[str, str]:
    """`env` with `config` added, for git or for a program such as pip that calls git."""
    env = {name: value for name, value in env.items() if name not in _REDIRECTING_VARIABLES}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_EDITOR": ":", "GIT_SEQUENCE_EDITOR": ":"}
    for key, value in config.items():
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        env |= {f"GIT_CONFIG_KEY_{count}": key, f"GIT_CONFIG_VALUE_{count}": value}
        env["GIT_CONFIG_COUNT"] = str(count + 1)
    return env


def _program_overrides(listing: bytes, failure: str) -> dict[str, str]:
    """For each key that the repository sets: the user's own value, or an empty one."""
    fields = os.fsdecode(listing).split("\0")[:-1]
    trusted, untrusted = {}, []
    for scope, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        if scope in ("system", "global", "command"):
            trusted[key] = value
        elif "=" in key:  # `git -c` would split it there.
            raise CommandError("failed", failure, f"remove {key!r} from the repository's config.")
        else:
            untrusted.append(key)
    return {key: trusted.get(key, "") for key in untrusted}


def _submodules(folder: str, index: bytes) -> Iterator[str]:
    for path in re.findall(rb"\x00160000 [^\t]+\t([^\0]+)", b"\0" + index):
        submodule = os.path.realpath(os.path.join(folder, os.fsdecode(path)))
        if os.path.lexists(f"{submodule}/.git"):
            yield submodule
