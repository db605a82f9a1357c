"""`--branch`: passing work as a commit on a new branch. No checkout changes, and none is pushed."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from tempfile import TemporaryDirectory

from amplifier_agent.batch.output import PATCH, BatchOutput
from amplifier_agent.batch.repositories import (
    Env,
    check_out,
    fetch_commit,
    git,
    is_local,
    public_name,
)
from amplifier_agent.batch.tasks import BatchTask, folder_name
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.parallel import parallel_map
from amplifier_agent.core.text import one_line

_IDENTITY = {"user.name": "amplifier-agent", "user.email": "agent@localhost"}


class BranchMaker:
    """Works from stored results, so it can follow a kill, or a run without `--branch`."""

    def __init__(self, name: str, all_tasks: Sequence[BatchTask], env: Env) -> None:
        self._name, self._env = name, env
        self._stores = {task.repo: public_name(task.repo) for task in all_tasks}
        for repo in self._stores:
            if is_local(repo):  # Worktrees share their branches.
                shared = git(repo, env, "rev-parse", "--git-common-dir")
                self._stores[repo] = os.path.realpath(os.path.join(repo, shared))
        self._tasks_in = Counter(self._stores[task.repo] for task in all_tasks)

    def name_for(self, task: BatchTask) -> str:
        is_shared = self._tasks_in[self._stores[task.repo]] > 1
        return f"{self._name}-{folder_name(task.id)}" if is_shared else self._name

    def refuse_taken(self, tasks: Sequence[BatchTask]) -> None:
        """Before these tasks are paid for."""
        branches: dict[str, list[str]] = {}
        for task in (task for task in tasks if is_local(task.repo)):
            if task.repo not in branches:
                listing = git(task.repo, self._env, "rev-parse", "--symbolic", "--branches")
                branches[task.repo] = listing.split()
            name = f"{self.name_for(task)}/"
            for other in branches[task.repo]:
                if name.startswith(f"{other}/") or f"{other}/".startswith(name):
                    message = f"--branch: {task.repo} has a branch {other} already."
                    remedy = "Choose another name, or delete that branch. No task was started."
                    raise AgentError("argv_branch_invalid", message, remedy)

    def make_all(
        self, tasks: Sequence[BatchTask], output: BatchOutput, cancel: CancelToken
    ) -> Iterator[tuple[BatchTask, Json | AgentError]]:
        """For each task that passed with changes: its branch, or why it has none."""

        def make(task: BatchTask) -> tuple[BatchTask, Json | AgentError | None]:
            cancel.check()
            try:
                return task, self._make(task, output, cancel)
            except (AgentError, OSError) as error:
                cancel.check()
                return task, AgentError.wrap(error)

        entries = output.entries
        passed = [task for task in tasks if task.id in entries and entries[task.id].passed]
        for task, made in parallel_map(make, passed, cancel):
            if isinstance(made, dict) and (record := output.record(task.id)).get("branch") != made:
                output.add(record | {"branch": made}, {})
            if made:
                yield task, made

    def _make(self, task: BatchTask, output: BatchOutput, cancel: CancelToken) -> Json | None:
        env, name, record = self._env, self.name_for(task), output.record(task.id)
        if not (patch := output.read(task.id, PATCH)):
            if record["files"]:  # Raises if the file was deleted.
                os.stat(f"{output.task_folder(task.id)}/{PATCH}")
            return None
        folder = task.repo if is_local(task.repo) else f"{output.task_folder(task.id)}/clone"
        earlier = record.get("branch") or {}
        if (earlier.get("name"), earlier.get("repository")) == (name, folder):
            return dict(earlier)  # The user may have merged and deleted it since.
        base = str(record["baseCommit"])
        if not base.isalnum():
            raise AgentError("runtime", "Its result names no base commit.")
        if not is_local(task.repo):
            fetch_commit(task.repo, base, folder, env, cancel, shallow=True)
            git(folder, env, "config", "remote.origin.url", public_name(task.repo))
        commit = self._commit(folder, base, patch, _message(task, record), record["finishedAt"])
        ref = f"refs/heads/{name}"
        found = git(folder, env, "rev-parse", "--quiet", "--verify", ref, check=False)
        if found not in ("", commit):
            raise AgentError("runtime", f"{folder} has a branch {name} already.")
        if not found:
            git(folder, env, "update-ref", "--no-deref", ref, commit, "")
        if not is_local(task.repo) and not os.path.exists(f"{folder}/.git/index"):
            git(folder, env, "symbolic-ref", "HEAD", ref)
            check_out(task.repo, folder, env, cancel, name)
        return {"name": name, "commit": commit, "repository": folder}

    def _commit(self, folder: str, base: str, patch: bytes, message: str, time: str) -> str:
        """The same result always gives the same commit."""
        with TemporaryDirectory() as scratch:
            variables = {"GIT_INDEX_FILE": f"{scratch}/index"}
            variables |= {"GIT_AUTHOR_DATE": time, "GIT_COMMITTER_DATE": time}
            config = {"core.splitIndex": "false", "core.sparseCheckout": "false"}
            known = git(folder, self._env, "config", "--get-regexp", r"^user\.", check=False)
            config |= {key: value for key, value in _IDENTITY.items() if f"{key} " not in known}

            def run(*arguments: str, stdin: bytes = b"") -> str:
                return git(
                    folder, self._env, *arguments, stdin=stdin, variables=variables, config=config
                )

            run("read-tree", base)
            run("apply", "--cached", "--whitespace=nowarn", stdin=patch)
            return run("commit-tree", run("write-tree"), "-p", base, stdin=message.encode())


def _message(task: BatchTask, record: Json) -> str:
    subject = one_line(task.prompt.partition("\n")[0], 72)
    checks = "".join(f"Checked with: {one_line(c['command'], 200)}\n" for c in record["checks"])
    body = "" if subject == task.prompt else f"{task.prompt[:4000]}\n\n"
    return f"{subject}\n\n{body}Task: {task.id}\n{checks}"
