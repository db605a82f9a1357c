"""Tags and checkouts from a git repository."""

import os
import re
import shutil

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.git import git_environment, run_git
from amplifier_agent.update.refs import version_key
from amplifier_agent.update.source import without_credentials


def environment(repository: str) -> dict[str, str]:
    """Git is given the public URL, and gets any password through these variables."""
    url = without_credentials(repository)
    rewrite = {} if url == repository else {f"url.{repository}.insteadOf": url}
    return git_environment(os.environ, rewrite)


def latest_tag(repository: str) -> str:
    """The highest version among the tags, pre-releases aside."""
    url = without_credentials(repository)
    query = ["ls-remote", "--symref", "--", url, "HEAD", "refs/tags/v*"]
    listing = _git(query, repository, f"Cannot list the tags of {url}", timeout=60)
    if not (tags := re.findall(r"\trefs/tags/(v\d+\.\d+\.\d+)$", listing, re.MULTILINE)):
        remedy = "Name a branch or a commit with --tag."
        # By its name, since pip and uv cannot install HEAD. It is pasted into a shell.
        if branch := re.search(r"^ref: refs/heads/(\w[\w./-]*)\tHEAD$", listing, re.MULTILINE):
            remedy = f"For its default branch, run `amplifier-agent update --tag {branch[1]}`."
        raise AgentError("runtime", f"{url} has no release tag, such as v1.2.0.", remedy)
    return str(max(tags, key=version_key))


def check_out(repository: str, ref: str, folder: str) -> None:
    url = without_credentials(repository)
    _git(
        ["clone", "--quiet", "--no-checkout", "--", url, folder], repository, f"Cannot clone {url}"
    )
    missing = f"{url} has no tag, branch or commit named {ref}"
    _git(["checkout", "--quiet", ref, "--"], repository, missing, cwd=folder)


def _git(
    arguments: list[str], repository: str, failure: str, timeout: float = 900, cwd: str = "/"
) -> str:
    if not shutil.which("git"):
        remedy = "Install git. Only a published release can be installed without it."
        raise AgentError(
            "runtime", f"git is needed to reach {without_credentials(repository)}.", remedy
        )
    env = environment(repository)
    return run_git(arguments, cwd=cwd, env=env, timeout=timeout, failure=failure).stdout.text()
