"""Tags and checkouts from a git repository."""

import os
import re
import shutil

from amplifier_agent.core.errors import AgentError
from amplifier_agent.update.programs import run
from amplifier_agent.update.refs import rank
from amplifier_agent.update.source import public


def environment(repository: str) -> dict[str, str]:
    """Git is given the public URL, and learns of any password through these variables."""
    env = {**os.environ, "GIT_TERMINAL_PROMPT": "0"}
    # Set inside a git hook, these would turn our checkout on the user's own repository.
    for name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):
        env.pop(name, None)
    if repository != public(repository):
        count = int(env.get("GIT_CONFIG_COUNT") or 0)
        env["GIT_CONFIG_COUNT"] = str(count + 1)
        env[f"GIT_CONFIG_KEY_{count}"] = f"url.{repository}.insteadOf"
        env[f"GIT_CONFIG_VALUE_{count}"] = public(repository)
    return env


def latest_tag(repository: str) -> str:
    """The highest version among the tags, pre-releases aside."""
    url = public(repository)
    query = ["ls-remote", "--tags", "--", url]
    listing = _git(query, repository, f"Cannot list the tags of {url}", timeout=60)
    if not (tags := re.findall(r"\trefs/tags/(v\d+\.\d+\.\d+)$", listing, re.MULTILINE)):
        remedy = "Name a branch or a commit with --tag."
        raise AgentError("runtime", f"{url} has no release tag, such as v1.2.0.", remedy)
    return str(max(tags, key=rank))


def check_out(repository: str, ref: str, folder: str) -> None:
    url = public(repository)
    _git(
        ["clone", "--quiet", "--no-checkout", "--", url, folder], repository, f"Cannot clone {url}"
    )
    missing = f"{url} has no tag, branch or commit named {ref}"
    _git(["-C", folder, "checkout", "--quiet", ref, "--"], repository, missing)


def _git(arguments: list[str], repository: str, failure: str, timeout: float = 900) -> str:
    if not shutil.which("git"):
        remedy = "Install git. Only a published release can do without it."
        raise AgentError("runtime", f"git is needed to reach {public(repository)}.", remedy)
    return run(["git", *arguments], environment(repository), failure, timeout)
