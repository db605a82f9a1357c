"""A clone's submodules. A repository's `.gitmodules` cannot choose what is read or contacted."""

import os
import posixpath
import re
from collections.abc import Sequence
from contextlib import suppress

from amplifier_agent.batch.repositories import Env, check_out, fetch_commit, git, is_local
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.git import run_git
from amplifier_agent.twin.folders import remove_tree

MAX_SUBMODULES = 500

Module = dict[str, str]  # The path and the commit, and from .gitmodules any name, url and update.

# A server's URL, or the like of git@example.com:team/api.git. Git would decode a % in the host.
_REMOTE = (
    r"(?P<server>(?:https?|ssh|git)://(?:[^/?#]*@)?(?P<host>\w[\w.-]*|\[[\w:]+\])(?P<port>:\d+)?/"
    r"|(?:\w[\w.-]*@)?(?P<alias>\w[\w.-]*):(?!//|:))(?P<path>[^?#]*)(?P<query>.*)"
)
_PLAIN_PATH = r"/?[\w~][\w./~%+ -]*"


class SubmoduleCloner:
    """`hosts` are those that the user allows, besides the server of a task's own repository."""

    def __init__(self, hosts: Sequence[str], env: Env, cancel: CancelToken) -> None:
        self._hosts, self._env, self._cancel = {host.lower() for host in hosts}, env, cancel
        self._count = 0
        self.left_empty: dict[str, str] = {}  # The reason, by folder.

    def fill(self, clone: str, repo: str) -> list[str]:
        """Check out the submodules of `clone`, which came from `repo`. Returns their paths."""
        modules = _submodules(clone, "HEAD", self._env)
        for module in modules:
            if reason := self._fill_one(clone, repo, module):
                self.left_empty[f"{clone}/{module['path']}"] = reason
        return [module["path"] for module in modules]

    def _fill_one(self, clone: str, repo: str, module: Module) -> str:
        """Returns why it stays empty, if it does."""
        env, folder, commit = self._env, f"{clone}/{module['path']}", module["commit"]
        self._count += 1
        if self._count > MAX_SUBMODULES:
            return f"A task may have at most {MAX_SUBMODULES} submodules."
        if os.path.realpath(folder) != folder or not os.path.isdir(folder) or os.listdir(folder):
            return "Something else is at its path."
        sources = _local_copies(repo, module, env)
        remotes, reason = self._remotes(repo, module.get("url", ""))
        if module.get("update") == "none":
            remotes, reason = [], "Its `update` is `none` in .gitmodules."
        for source in (*sources, *remotes):
            try:
                fetch_commit(source, commit, folder, env, self._cancel)
                check_out(source, folder, env, self._cancel, commit)
            except CommandError as error:
                reason = error.message
                remove_tree(folder)
                os.mkdir(folder)
                continue
            # Or git would take it for one that is not checked out.
            git(clone, env, "config", "submodule.active", ".")
            self.fill(folder, source)
            return ""
        return reason

    def _remotes(self, repo: str, url: str) -> tuple[list[str], str]:
        """Where `url` may be fetched from, and what to say if that is nowhere."""
        parent, own = re.fullmatch(_REMOTE, repo), re.fullmatch(_REMOTE, url)
        is_allowed = own and {_host(own), _host(own) + (own["port"] or "")} & self._hosts
        remotes = [url] if is_allowed and url.isprintable() else []
        path = ""
        if parent and url.startswith(("./", "../")):
            path = posixpath.normpath(f"{parent['path']}/{url}")
        elif parent and own and _host(own) == _host(parent):
            path = own["path"] if parent["alias"] else own["path"].lstrip("/")
        if parent and re.fullmatch(_PLAIN_PATH, path):
            # The parent's protocol, port and login are the ones that the user gave, and that work.
            remotes.insert(0, parent["server"] + path + parent["query"])
        fixes = [f"add `--submodule-host {_host(own)}`"] if own else []
        if is_local(repo):
            fixes.insert(0, "run `git submodule update --init --recursive` in your checkout")
        if fixes:
            return remotes, f"To include it, {', or '.join(fixes)}."
        return remotes, "Its URL in .gitmodules is missing, or is not on a server."


def _host(remote: re.Match[str]) -> str:
    return (remote["host"] or remote["alias"]).lower()


def pack_submodules(repo: str, folder: str, commit: str, env: Env, cancel: CancelToken) -> None:
    """Copy a local repository's submodules into `folder`/.git, for use on another machine."""
    queue = [(repo, folder, module) for module in _submodules(folder, commit, env)]
    for _ in range(MAX_SUBMODULES):
        if not queue:
            return
        repo, folder, module = queue.pop(0)
        commit = module["commit"]
        for source in _local_copies(repo, module, env):
            with suppress(CommandError):  # The cloner then warns of it.
                fetch_commit(source, commit, copy := f"{folder}/.git/modules/{commit}", env, cancel)
                queue += [(source, copy, nested) for nested in _submodules(copy, commit, env)]
                break


def _submodules(folder: str, commit: str, env: Env) -> list[Module]:
    tree = os.fsdecode(run_git(["ls-tree", "-rz", commit], cwd=folder, env=env).stdout.data())
    if not (links := re.findall(r"\x00160000 commit (\w+)\t([^\0]+)", f"\0{tree}")):
        return []
    arguments = ("config", "-z", "--no-includes", "--blob", f"{commit}:.gitmodules", "--list")
    by_name: dict[str, Module] = {}
    for entry in git(folder, env, *arguments, check=False).split("\0"):
        if found := re.fullmatch(r"submodule\.(.+)\.(path|url|update)\n(.*)", entry):
            by_name.setdefault(found[1], {"name": found[1]})[found[2]] = found[3]
    by_path = {module.get("path", "").rstrip("/"): module for module in by_name.values()}
    return [by_path.get(path, {}) | {"path": path, "commit": link} for link, path in links]


def _local_copies(repo: str, module: Module, env: Env) -> list[str]:
    """The user's checkout of a submodule, the clone that git keeps for it, or a packed one."""
    if not is_local(repo):
        return []
    store = os.path.join(repo, git(repo, env, "rev-parse", "--git-common-dir"), "modules")
    copies = []
    for top, inside, sign in (
        (repo, module["path"], ".git"),
        (store, module.get("name", ""), "HEAD"),
        (store, module["commit"], ".git"),
    ):
        folder = os.path.realpath(f"{top}/{inside}")
        if folder.startswith(f"{os.path.realpath(top)}/") and os.path.exists(f"{folder}/{sign}"):
            copies.append(folder)
    return copies
