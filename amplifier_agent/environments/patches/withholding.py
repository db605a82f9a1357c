"""Changes that never come back from a sandbox, because they would act on this machine unasked."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import agent_home, expand_user, user_home
from amplifier_agent.environments.base import is_inside
from amplifier_agent.environments.patches.state import Change, ancestors, is_folder, parent_of
from amplifier_agent.environments.patches.tree import Tree

# Searched for in a path in lower case, after a slash.
_GIT_ENTRY = re.compile(
    r"/(?:head|orig_head|fetch_head|branches|commondir|config|config\.worktree|description"
    r"|gitdir|hooks|index|info|logs|modules|objects|packed-refs|refs|remotes|shallow|worktrees)"
    r"(?=/|\Z)"
)
_HOOK = re.compile(
    r"(?:pre|post|prepare|applypatch|commit|push|proc|reference|sendemail|fsmonitor|p4)-[a-z-]+"
    r"|update"
)
_CONFIG_KEYS = (
    r"^(core\.(hookspath|fsmonitor|pager|editor|sshcommand)|include\.path|includeif\..*\.path"
    r"|filter\..*\.(clean|smudge|process)|diff\.(external|.*\.(command|textconv))"
    r"|merge\..*\.driver|hook\..*\.command|credential\..*helper)$"
)
# What this program finds through PATH, and the files that tell Python where its library is.
_OUR_PROGRAMS = re.compile(
    r"python[\d.]*t?|git|rg|(ba)?sh|env|docker|incus|new[ug]idmap|openssl|amplifier-agent"
    r"|pyvenv\.cfg|pybuilddir\.txt|.*\._pth",
    re.IGNORECASE,
)


def git_directory_paths(changes: Sequence[Change], project: Tree) -> set[str]:
    """The changes to git's own files, in any folder that would be a git directory afterwards."""
    suspects = [change for change in changes if _GIT_ENTRY.search(f"/{change.path.lower()}")]
    planned = {change.path.lower(): change.after for change in suspects if change.after}
    removed = {change.path for change in suspects if not change.after}

    def will_exist(path: str) -> bool:
        return path.lower() in planned or (path not in removed and bool(project.stat(path)))

    @cache
    def is_git_directory(folder: str) -> bool:
        def has(name: str) -> bool:
            return will_exist(os.path.join(folder, name))

        return has("HEAD") and (has("commondir") or (has("objects") and has("refs")))

    paths = {
        path
        for path, _, _ in suspects
        for depth, name in enumerate(path.split("/"))
        if _GIT_ENTRY.match(f"/{name.lower()}")
        and is_git_directory("/".join(path.split("/")[:depth]))
    }
    if paths:  # A new folder that would be left empty stays behind too.
        new_folders = {c.path for c in changes if is_folder(c.after) and not c.before}
        emptied = {parent_of(path) for path in paths} & new_folders
        paths |= emptied - {parent_of(c.path) for c in changes if c.path not in paths}
    return paths


def git_program_paths(changes: Sequence[Change], project: str, env: Mapping[str, str]) -> set[str]:
    """The changes to hooks, programs and included config files that git uses outside .git."""
    if not changes:
        return set()
    folders = {parent_of(change.path) for change in changes}
    folders.update(*map(ancestors, list(folders)), [""])
    repositories = (os.path.normpath(f"{project}/{folder}") for folder in folders)
    guarded = {
        os.path.relpath(path, project)
        for repository in repositories
        if os.path.lexists(f"{repository}/.git")
        for named in _paths_named_by_git(repository, env)
        for path in (os.path.normpath(named), os.path.realpath(named))
        if is_inside(path, project)
    }
    below = tuple(f"{path.lower()}/" for path in guarded)
    above = {folder.lower() for path in guarded for folder in ancestors(path)}
    return {
        path
        for path, _, after in changes
        if f"{path.lower()}/".startswith(below)
        or (after and after.kind == "link" and path.lower() in above)
        or ("." in guarded and _HOOK.fullmatch(path))
    }


def _paths_named_by_git(repository: str, env: Mapping[str, str]) -> Iterator[str]:
    from amplifier_agent.core.git import run_git

    def with_hooks(folder: str) -> Iterator[str]:
        """A hook is often a link to one of the project's scripts."""
        yield folder
        with suppress(OSError):
            yield from (entry.path for entry in os.scandir(folder) if entry.is_symlink())

    yield from with_hooks(f"{repository}/.git/hooks")
    arguments = ["config", "-z", "--show-origin", "--get-regexp", _CONFIG_KEYS]
    try:
        listing = run_git(arguments, cwd=repository, env=env, check=False).stdout.data()
    except AgentError:  # Without git, nothing runs them.
        return
    fields = os.fsdecode(listing).split("\0")[:-1]
    for origin, entry in zip(fields[::2], fields[1::2], strict=True):
        key, _, value = entry.partition("\n")
        if value and key == "core.hookspath":
            yield from with_hooks(os.path.join(repository, expand_user(value, env)))
        elif value and key.startswith("include"):
            folder = os.path.dirname(origin.removeprefix("file:"))
            yield os.path.join(repository, folder, expand_user(value, env))
        else:  # A shell command.
            words = (os.path.join(repository, word) for word in re.split(r"[\s'\"!;&|]+", value))
            yield from filter(os.path.isfile, words)


def folders_on_path(project: str, env: Mapping[str, str]) -> set[str]:
    """The project's folders that are on PATH, such as an active virtual environment's `bin`."""
    named = (os.path.join(project, folder) for folder in os.get_exec_path(env))
    folders = {form(path) for path in named for form in (os.path.normpath, os.path.realpath)}
    return {path[len(project) :].lstrip("/") for path in folders if is_inside(path, project)}


def own_program_paths(changes: Sequence[Change], project: str, env: Mapping[str, str]) -> set[str]:
    """The changes that this program itself would run, through PATH or as its Python's library."""
    on_path = folders_on_path(project, env)
    library = os.path.relpath(os.path.dirname(os.path.realpath(os.__file__)), project) + "/"
    if not on_path and library.startswith("../"):
        return set()
    searched = on_path | set(map(parent_of, on_path))
    leading_there = on_path.union(*map(ancestors, on_path))
    return {
        path
        for path, _, after in changes
        if after
        and not is_folder(after)
        and (
            (parent_of(path) in searched and _OUR_PROGRAMS.fullmatch(os.path.basename(path)))
            or (after.kind == "link" and path in leading_there)
            or (path.startswith(library) and not path.startswith(f"{library}site-packages/"))
        )
    }


def private_link_paths(
    changes: Sequence[Change], project: str, shown: Sequence[str], env: Mapping[str, str]
) -> set[str]:
    """New links into the user's home, through which a later run would read or write there.

    Links to the project, and to the paths that the sandbox was `shown`, are harmless.
    """
    homes = [os.path.realpath(home) for home in (user_home(env), agent_home(env))]

    def is_private(path: str, target: str) -> bool:
        if re.search(r"(?:\A|/)(?!\.\.?/)[^/]+/+(?:\./+)*\.\.(?:/|\Z)", target):
            return True  # Where `name/..` leads depends on what `name` is made to link to.
        named = os.path.normpath(os.path.join(project, parent_of(path), target))
        if is_inside(named, project):
            return is_inside(named, homes[1]) and not is_inside(project, homes[1])
        real = os.path.realpath(named)
        if is_inside(named, "/proc"):
            return True
        if any(is_inside(real, folder) for folder in (project, *shown)):
            return False
        return any(is_inside(real, home) or is_inside(home, real) for home in homes)

    return {
        path
        for path, _, after in changes
        if after and after.kind == "link" and is_private(path, after.content)
    }
