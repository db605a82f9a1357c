"""`batch`: many checked tasks from one command."""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal

from amplifier_agent.app import SessionSpec
from amplifier_agent.batch.branches import BranchMaker
from amplifier_agent.batch.driver import BatchDriver, recover, unfinished
from amplifier_agent.batch.engine import TaskEngine
from amplifier_agent.batch.local import LocalPool
from amplifier_agent.batch.merging import all_ids, merge_shards, read_shards
from amplifier_agent.batch.output import REPORT, BatchOutput
from amplifier_agent.batch.predictions import check_predictions_path, write_predictions
from amplifier_agent.batch.repositories import is_valid_ref
from amplifier_agent.batch.task_files import read_repository_list, read_rows
from amplifier_agent.batch.tasks import BatchTask, load_tasks
from amplifier_agent.boot.bytecode_cache import warm_if_missing
from amplifier_agent.checks.options import PREFIX
from amplifier_agent.cli.batch.flags import build_parser, parse_flags
from amplifier_agent.cli.batch.progress import BatchProgress
from amplifier_agent.cli.code.flags import DEFAULT_MAX_TURNS
from amplifier_agent.cli.code.headless import UNATTENDED
from amplifier_agent.cli.code.inputs import read_text
from amplifier_agent.cli.code.screen import Screen
from amplifier_agent.cli.code.settings import build_spec, variables
from amplifier_agent.core.cancel import CancelToken, cancel_on_signals, raise_on_signals
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import Usage
from amplifier_agent.core.paths import working_directory
from amplifier_agent.engine.budget import Budget
from amplifier_agent.environments.patches.state import name_some
from amplifier_agent.twin.limits import parse_limits

__all__ = ["build_parser", "main"]

Env = Mapping[str, str]
# About 25 minutes. A task that gave up sooner would have to start over, and pay again.
RATE_LIMIT_RETRIES = 30


def main(argv: list[str], prog: str) -> int:
    raise_on_signals()
    flags, env = parse_flags(argv, prog), variables()
    flags.out = working_directory(flags.out, env)
    if flags.predictions is not None:
        flags.predictions = working_directory(flags.predictions, env)
        check_predictions_path(flags.predictions, flags.out)
    if flags.branch is not None and (flags.branch == "HEAD" or not is_valid_ref(flags.branch)):
        message = f"--branch: {flags.branch[:100]!r} cannot name a branch."
        raise AgentError("argv_branch_invalid", message, "Use a name such as drop-39.")
    with ExitStack() as resources:
        return _merge(flags, resources) if flags.merge else _run(flags, env, resources)


def _merge(flags: Namespace, resources: ExitStack) -> int:
    shards = read_shards(flags.merge)
    output = BatchOutput(flags.out, all_ids(shards), resources)
    merge_shards(shards, output)
    if missing := [name for name in output.ids if name not in output.entries]:
        message = f"[warning] A shard is missing or unfinished. No result: {name_some(missing, 10)}"
        Screen(sys.stderr).line(message, "yellow")
    with _reporting(flags, output, output.ids):
        return _exit_status(output, output.ids)


def _run(flags: Namespace, env: Env, resources: ExitStack) -> int:
    spec = _default_spec(flags, env)
    tasks = everything = _read_tasks(flags, spec, env)
    if flags.shard:
        tasks = everything[flags.shard[0] - 1 :: flags.shard[1]]
    ids = [task.id for task in tasks]
    output = BatchOutput(flags.out, [task.id for task in everything], resources)
    recover(output)
    to_run = unfinished(tasks, output, flags.retry_failed, flags.changed)
    branches = BranchMaker(flags.branch, everything, env) if flags.branch else None
    if branches:
        branches.refuse_taken(to_run)
    output.ids = [task.id for task in everything]
    output.save_state()
    output.forget_outdated(to_run)
    cancel = CancelToken()
    with cancel_on_signals(cancel), _reporting(flags, output, ids):
        if to_run:
            _run_tasks(to_run, len(tasks), spec, flags, output, env, cancel)
        if branches and not _make_branches(branches, tasks, output, cancel):
            return 1
        return _exit_status(output, ids)


def _default_spec(flags: Namespace, env: Env) -> SessionSpec:
    """Variables are resolved here, so that a task means the same on every machine."""
    try:
        spec = build_spec(flags, env)
    except AgentError as error:
        if flags.engine == "ray" and error.code == "provider_not_configured":
            remedy = "Ray's workers use their own keys. Name their provider with --provider."
            raise AgentError(error.code, "No provider is set up here.", remedy) from None
        raise
    checks = spec.checks._replace(sandbox=not flags.twin, clean=True, no_apply=True)
    if checks.checks or env.get(f"{PREFIX}CHECK", "").strip():
        checks = checks.with_variables(env)
    else:  # Attempts need a check, which each task may bring. That is validated with the task.
        checks = checks._replace(checks=["true"]).with_variables(env)._replace(checks=())
    parse_limits(checks.max_memory, checks.max_processes, checks.max_disk)
    limits = Budget(flags.max_turns, flags.max_cost, flags.max_time, env, Usage())
    provider = spec.config.provider
    if "max_rate_limit_retries" not in provider.config:
        provider = provider.with_settings(max_rate_limit_retries=RATE_LIMIT_RETRIES)
    settings = flags.settings and working_directory(flags.settings, env)
    return replace(
        spec,
        config=spec.config._replace(provider=provider),
        instructions=UNATTENDED,
        max_turns=limits.max_turns or DEFAULT_MAX_TURNS * (checks.attempts or 1),
        # With a cost limit, a run refuses a model whose price is not known.
        max_cost=limits.max_cost or flags.max_total_cost,
        max_time=limits.max_time,
        settings=spec.settings._replace(file=settings or ""),
        checks=checks._replace(expose=[working_directory(path, env) for path in checks.expose]),
    )


def _read_tasks(flags: Namespace, spec: SessionSpec, env: Env) -> list[BatchTask]:
    prompt = flags.prompt if flags.prompt_file is None else read_text(flags.prompt_file)
    given = {"prompt": prompt, "repo": flags.repo, "ref": flags.ref}
    defaults = {name: value.strip() for name, value in given.items() if value}
    if flags.repos is None:
        tasks = load_tasks(flags.tasks, read_rows(flags.tasks), defaults, spec, env)
    else:
        tasks = load_tasks(flags.repos, read_repository_list(flags.repos), defaults, spec, env)
    hosts = tuple(flags.submodule_host or ())
    return [task._replace(submodule_hosts=hosts) for task in tasks]


def _open_engine(
    flags: Namespace, output: BatchOutput, env: Env, progress: BatchProgress, cancel: CancelToken
) -> TaskEngine:
    if flags.engine == "ray":
        from amplifier_agent.batch.ray_engine import RayEngine

        engine = RayEngine(flags.ray_address, env, cancel)
        progress.notice(f"CPUs in the Ray cluster: {engine.cpus:,}. Each task needs a free one.")
        return engine
    warm_if_missing(env)  # Or on another Python, each child would compile the program anew.
    return LocalPool(output, env)


def _run_tasks(
    tasks: Sequence[BatchTask],
    total: int,
    spec: SessionSpec,
    flags: Namespace,
    output: BatchOutput,
    env: Env,
    cancel: CancelToken,
) -> None:
    notes = Screen(sys.stderr)
    earlier = f" {total - len(tasks):,} finished earlier." if total > len(tasks) else ""
    notes.line(f"Running {_count(len(tasks))}, {min(flags.jobs, len(tasks))} at a time.{earlier}")
    progress = BatchProgress(notes, len(tasks), flags.jobs)
    if unchecked := sum(not task.spec(spec).checks.has_checks for task in tasks):
        progress.notice(f"[warning] No check will judge the work of {_count(unchecked)}.")
    driver = BatchDriver(output, spec, progress, flags.jobs, flags.max_total_cost)
    try:
        with closing(_open_engine(flags, output, env, progress, cancel)) as engine:
            driver.run(tasks, engine, cancel)
    finally:
        progress.clear()


def _make_branches(
    branches: BranchMaker, tasks: Sequence[BatchTask], output: BatchOutput, cancel: CancelToken
) -> bool:
    """Returns whether all of them were made."""
    out, commands, is_complete = Screen(sys.stdout), [], True
    for task, made in branches.make_all(tasks, output, cancel):
        if isinstance(made, AgentError):
            Screen(sys.stderr).line(f"[error] {task.id} has no branch. {made.message}", "red")
            is_complete = False
        else:
            commands.append(["git", "-C", made["repository"], "push", "origin", made["name"]])
    if commands:
        out.line("The passing work is committed. To push it:")
    for command in commands:
        out.line(f"  {shlex.join(command)}")
    return is_complete


@contextmanager
def _reporting(flags: Namespace, output: BatchOutput, ids: Sequence[str]) -> Iterator[None]:
    """However the block ends, the files and the summary show the results so far."""
    try:
        yield
    finally:
        from amplifier_agent.cli.batch.report import write_report

        output.compact()
        write_report(output)
        if flags.predictions:
            write_predictions(flags.predictions, output)
        verdicts = [output.entries[name].passed for name in ids if name in output.entries]
        summary = f"{sum(verdicts):,} of {_count(len(ids))} passed"
        passed = (name for name in ids if name in output.entries and output.entries[name].passed)
        if unchanged := sum(not output.record(name)["files"] for name in passed):
            summary += f" ({unchanged:,} with no change)"
        if failed := verdicts.count(False):
            summary += f", {failed:,} did not (--retry-failed runs them again)"
        if missing := len(ids) - len(verdicts):
            summary += f", {missing:,} not run"
        if spent := sum(output.costs().values(), Decimal()):
            summary += f". ${spent:.4f} spent"
        Screen(sys.stdout).line(f"{summary}. Report: {os.path.join(output.folder, REPORT)}")


def _exit_status(output: BatchOutput, ids: Sequence[str]) -> int:
    return 0 if all(name in output.entries and output.entries[name].passed for name in ids) else 3


def _count(tasks: int) -> str:
    return "1 task" if tasks == 1 else f"{tasks:,} tasks"
