"""Fetching a repository of skills into the cache. Only `prepare` does this.

The repository is untrusted, so it is never checked out: its files are read from git's objects and
written here, which runs no hook or filter.
"""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote

from amplifier_agent.bundle.git_skills import PIN_FILE, PIN_FORMAT, SkillRepository
from amplifier_agent.core.commands import CommandError
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.files import locked, make_private_folder, write_atomic
from amplifier_agent.core.git import run_git
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.secrets import redact

MAX_FETCHED_FILES = 20_000
MAX_FETCHED_BYTES = 256 << 20

_LOCK = ".lock"
_LINK, _EXECUTABLE = b"120000", b"100755"
_LISTED_FILE = re.compile(rb"(\d+) blob (\w+) +(\d+)\t([^\0]+)")
# In place of the user's helpers, which might store the login. It stays out of every argv.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$SKILLS_USER" "$SKILLS_PASSWORD"; }; f"""

Warn = Callable[[str], object]


class _GitFile(NamedTuple):
    mode: bytes
    id: bytes
    size: int
    path: str


def fetch_skills(repository: SkillRepository, env: Mapping[str, str], warn: Warn) -> str:
    """Pin the commit that the ref names now, and return it. A failure leaves the earlier pin."""
    folder = repository.cache_folder(env)
    try:
        make_private_folder(folder)
        with locked(f"{folder}/{_LOCK}"):
            if (earlier := repository.pinned_commit(env)) and earlier == repository.ref.lower():
                return earlier
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                commit = _download(repository, folder, scratch, env, warn)
            pin = {"format": PIN_FORMAT, "source": repository.label, "commit": commit}
            write_atomic(f"{folder}/{PIN_FILE}", f"{dumps(pin)}\n".encode())
            # A running turn may still be reading the earlier commit.
            for name in set(os.listdir(folder)) - {_LOCK, PIN_FILE, commit, earlier}:
                shutil.rmtree(f"{folder}/{name}", ignore_errors=True)
            return commit
    except CommandError as error:
        reason = error.reason
    except OSError as error:
        reason = describe_os_error(error)
    except ValueError as error:
        reason = str(error)
    reason = redact(reason, map(unquote, repository.login.split(":", 1)), shortest=4)
    kept = repository.pinned_commit(env)
    remedy = f"Turns still use commit {kept[:12]}." if kept else "Turns run without them."
    message = f"Cannot fetch the skills of {repository.label}: {reason.rstrip('.')}."
    raise AgentError("runtime", message, remedy)


def _download(
    repository: SkillRepository, folder: str, scratch: str, env: Mapping[str, str], warn: Warn
) -> str:
    def git(*words: str, stdin: bytes = b"", missing: str = "") -> bytes:
        variables = {"GIT_DIR": f"{scratch}/git"}
        found = run_git(
            words, cwd="/", env=env, variables=variables, stdin=stdin, check=not missing
        )
        if found.status:
            raise ValueError(missing)
        return found.stdout.data()

    _clone(repository, f"{scratch}/git", env)
    ref = repository.ref or "HEAD"
    missing = f"it has no branch, tag or commit {ref}"
    commit = git("rev-parse", "--verify", f"{ref}^{{commit}}", missing=missing).decode().strip()
    if not os.path.isdir(f"{folder}/{commit}"):
        tree, missing = repository.subdirectory, f"it has no folder {repository.subdirectory}"
        files = list(_files(git("ls-tree", "-rlz", f"{commit}:{tree}", missing=missing)))
        if not any(os.path.basename(file.path).lower() == "skill.md" for file in files):
            raise ValueError("there is no SKILL.md in it")
        contents = git("cat-file", "--batch", stdin=b"".join(f.id + b"\n" for f in files))
        # No link can leave a folder whose name it cannot know, and then come back.
        root = os.path.realpath(tempfile.mkdtemp(dir=scratch))
        _write(files, BytesIO(contents), root, warn)
        os.rename(root, f"{folder}/{commit}")
    return commit


def _clone(repository: SkillRepository, target: str, env: Mapping[str, str]) -> None:
    config, variables = {}, {}
    if repository.login:
        user, _, password = map(unquote, repository.login.partition(":"))
        origin = "/".join(repository.url.split("/")[:3])
        config = {"credential.helper": "", f"credential.{origin}.helper": _HELPER}
        variables = {"SKILLS_USER": user, "SKILLS_PASSWORD": password}
    words = ["clone", "--quiet", "--bare", "--template=", "--", repository.url, target]
    run_git(words, cwd="/", env=env, config=config, variables=variables)


def _files(listing: bytes) -> Iterator[_GitFile]:
    """Without submodules."""
    total = 0
    rows = filter(None, map(_LISTED_FILE.fullmatch, listing.split(b"\0")))
    for count, row in enumerate(rows, 1):
        file = _GitFile(row[1], row[2], int(row[3]), os.fsdecode(row[4]))
        total += file.size
        if count > MAX_FETCHED_FILES or total > MAX_FETCHED_BYTES:
            raise ValueError(
                f"it is past the limit of {MAX_FETCHED_FILES:,} files or "
                f"{MAX_FETCHED_BYTES >> 20} MiB. Name the skills' folder with #subdirectory="
            )
        if {"", ".", "..", ".git"} & set(file.path.lower().split("/")):
            raise ValueError(f"it has the unsafe path {file.path[:200]!r}")
        yield file


def _write(files: list[_GitFile], contents: BytesIO, root: str, warn: Warn) -> None:
    """Links come last, so that nothing is written through one."""
    links = {}
    for file in files:
        contents.readline()
        data, path = contents.read(file.size + 1)[:-1], f"{root}/{file.path}"
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if file.mode == _LINK:
            links[file.path] = data
            continue
        with open(path, "xb") as written:
            written.write(data)
        os.chmod(path, 0o755 if file.mode == _EXECUTABLE else 0o644)
    for name, target in links.items():
        os.symlink(os.fsdecode(target), f"{root}/{name}")
    for name in [name for name in links if not _leads_inside(f"{root}/{name}", root)]:
        warn(f"Left out the link {name}, which leads to none of the fetched files.")
        os.unlink(f"{root}/{name}")


def _leads_inside(link: str, root: str) -> bool:
    return os.path.exists(link) and f"{os.path.realpath(link)}/".startswith(f"{root}/")
