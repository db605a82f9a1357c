"""The repositories that tasks name: paths, URLs and bundles. None of them is trusted."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.git import run_git
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.secrets import redact

Env = Mapping[str, str]

_SCHEMES = ("file", "git", "http", "https", "ssh")
_URL = r"(\w+)://(?:([^/]*)@)?([^?#]*)(.*)"  # The scheme, credentials, host and path, and query.
_PRINT_LOGIN = '!printf "%s\\n" "$AMPLIFIER_AGENT_LOGIN"; :'
_FETCHED = "refs/amplifier-agent/base"


def git(folder: str, env: Env, *arguments: str, **options: Any) -> str:
    """The output of a command in the repository at `folder`, which may be bare."""
    variables = options.pop("variables", {})
    if not os.path.lexists(f"{folder}/.git") and os.path.isfile(f"{folder}/HEAD"):
        variables = {**variables, "GIT_DIR": folder}
    result = run_git(arguments, cwd=folder, env=env, variables=variables, **options)
    return result.stdout.text().strip()


def locate(repo: str, relative_to: str, env: Env) -> str:
    """A URL as it is, or a real path. Raises `ValueError`."""
    if not repo.isprintable() or repo.startswith("-") or re.match(r"[\w+.-]*::", repo):
        raise ValueError("repo must be a path, or an https, ssh, git or file URL")
    if url := re.match(r"([\w+.-]+)://", repo):
        if (scheme := url[1].lower()) not in _SCHEMES:
            raise ValueError(f"repo may not be a {scheme}:// URL; use https, ssh, git or file")
        if re.match(r"\w+://[^/@\[]*:(?!\d*(/|$))[^/@]*(/|$)", repo):
            raise ValueError("repo has a bad port, or a password with a / that is not written %2F")
        return scheme + repo[len(scheme) :]
    path = os.path.realpath(os.path.join(relative_to, expand_user(repo, env)))
    if os.path.isfile(path) or any(os.path.exists(f"{path}/{name}") for name in (".git", "HEAD")):
        return path
    if re.match(r"([\w.-]+@)?\w[\w.-]*:[^@]+$", repo):  # As in git@example.com:team/api.git.
        return repo
    if os.path.isdir(path):
        raise ValueError(f"{path} is not the top folder of a git repository")
    shown = repo.rpartition("@")[2]
    raise ValueError(f"there is no repository {shown} in {relative_to}, and it is not a git URL")


def is_local(repo: str) -> bool:
    """Whether what `locate` returned is a repository's folder, and not a URL or a bundle."""
    return repo.startswith("/") and os.path.isdir(repo)


def public_name(repo: str) -> str:
    """`repo` without credentials. Over HTTP, a user's name or a query may be a token too."""
    if not (url := re.fullmatch(_URL, repo)):
        return repo
    user = url[2].partition(":")[0] + "@" if url[2] and url[1].lower() == "ssh" else ""
    return f"{url[1]}://{user}{url[3]}"


def is_valid_ref(name: str) -> bool:
    """Git's rules for a name, and nothing that it would read as an option or a refspec."""
    forbidden = r"^[-+/]|[\s~^:?*\[\\]|\.\.|@\{|//|(^|/)\.|\.lock(/|$)|[./]$|^@?$"
    return name.isprintable() and len(name) <= 250 and not re.search(forbidden, name)


def find_commit(folder: str, ref: str, env: Env) -> str:
    """The full id, or an empty string. As in a clone, a name may be a branch of `origin`."""
    for name in (ref, f"refs/remotes/origin/{ref}"):
        arguments = ("rev-parse", "--quiet", "--verify", f"{name}^{{commit}}")
        try:
            return git(folder, env, *arguments, failure=f"git cannot read {folder}")
        except CommandError as error:
            if error.reason != "exit status 1":
                raise
    return ""


def fetch_commit(
    repo: str, ref: str, folder: str, env: Env, cancel: CancelToken, shallow: bool = False
) -> str:
    """Make `folder` a repository with `ref` and its history. Returns the commit's id.

    Unlike `git clone`, this brings no later commit, which could hold a task's answer, shares no
    file with the source, and leaves no URL where the model could read it.
    """
    os.makedirs(folder, exist_ok=True)
    has_long_ids = re.fullmatch(r"[0-9a-f]{64}", ref)
    options = ["--object-format=sha256"] if has_long_ids else []
    run_git(["init", "--quiet", "--template=", *options], cwd=folder, env=env)
    fetch = ("fetch", "--quiet", "--update-shallow", "--no-recurse-submodules")
    depth = ["--depth=1"] if shallow else []
    try:
        _with_remote(
            repo, folder, env, cancel, *fetch, *depth, "origin", f"+{ref or 'HEAD'}:{_FETCHED}"
        )
        commit = find_commit(folder, _FETCHED, env)
    except CommandError as error:
        if error.kind != "failed" or not re.fullmatch(r"[0-9a-fA-F]{4,64}", ref):
            raise
        # No server knows a short id, and some give out no commit by its id.
        everything = "+refs/heads/*:refs/remotes/origin/*"
        _with_remote(repo, folder, env, cancel, *fetch, "--tags", "origin", everything)
        commit = find_commit(folder, ref, env)
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/.git/FETCH_HEAD")
    if not commit:
        raise CommandError("failed", _failure(repo), f"it has no commit {ref}.")
    return commit


def check_out(repo: str, folder: str, env: Env, cancel: CancelToken, target: str) -> None:
    """Git LFS may need the remote for this."""
    _with_remote(repo, folder, env, cancel, "checkout", "--quiet", target, "--")


def _with_remote(repo: str, folder: str, env: Env, cancel: CancelToken, *arguments: str) -> None:
    config = {"remote.origin.url": repo, "core.logAllRefUpdates": "false"}
    variables = {"GIT_ALLOW_PROTOCOL": ":".join(_SCHEMES), "GIT_NO_LAZY_FETCH": "1"}
    url = re.fullmatch(_URL, repo)
    if url and url[1].startswith("http") and ":" in (url[2] or ""):
        # Git would put the whole URL on its helper's command line.
        user, password = map(unquote, url[2].split(":", 1))
        variables["AMPLIFIER_AGENT_LOGIN"] = f"username={user}\npassword={password}"
        config |= {
            "remote.origin.url": public_name(repo) + url[4],
            "credential.helper": "",
            f"credential.{url[1]}://{url[3].partition('/')[0]}.helper": _PRINT_LOGIN,
        }
    try:
        git(folder, env, *arguments, config=config, variables=variables, cancel=cancel)
    except CommandError as error:
        reason = error.reason
        if url:
            words = [url[4], *(url[2] or "").split(":")]
            reason = redact(reason, [*words, *map(unquote, words)], shortest=4)
        raise CommandError(error.kind, _failure(repo), reason) from None


def _failure(repo: str) -> str:
    return f"Cannot clone {public_name(repo)}"
