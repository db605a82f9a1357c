"""A run governed by the project's `.awm/` files."""

import os
import shlex
from collections.abc import Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from amplifier_agent.awm.commands import call, read_payload
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.progress import ReceiptProgress
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.runner import Invocation, InvocationResult
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.tree import LocalTree
from amplifier_agent.checks.commands import OUTPUT_CHARACTERS, RESUME, Round
from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import agent_home
from amplifier_agent.core.program import archive_path
from amplifier_agent.core.text import one_line, truncate_middle
from amplifier_agent.engine.runtime import Runtime, TurnContext
from amplifier_agent.environments.base import Environment, is_inside

if TYPE_CHECKING:
    from amplifier_agent.checks.isolation import IsolatedWork


class Gate:
    """Reads and validates the definitions. Stores nothing until `open_receipt`."""

    def __init__(self, runtime: Runtime, options: CheckOptions, cancel: CancelToken) -> None:
        self._env, self._cwd = runtime.env, os.path.realpath(runtime.spec.cwd)
        self._scope = options.scope_paths
        self._commands = options.checks
        self._outputs: dict[Hashable, str] = {}  # awm keeps only short excerpts of them.
        self.database_files: Collection[str] = ()
        with _as_agent_error():
            self._load(cancel)
            read_payload("context", self._payload(""))
            if os.path.exists(self._project.settings.database):
                with self._project.store():
                    pass

    def _load(self, cancel: CancelToken) -> None:
        self._project = project = Project(AwmSettings(self._env, self._cwd))
        project.tree = _TreeWithoutSessions(project.settings, cancel)
        project.enforces_scope = bool(self._scope)
        definitions = project.definitions.load()
        if not definitions.checks and not any(gate.command for gate in definitions.gates):
            raise AgentError(
                "gate_unavailable",
                f"--gate found no check in {project.root}/.awm/awm-tests.yaml.",
                "Define one there, or use --check.",
            )

    def _payload(self, task: str) -> Json:
        payload: Json = {"task_text": task or "Continue the session.", "phase": "execute"}
        if self._scope:
            paths = (os.path.join(self._cwd, path) for path in self._scope)
            payload["initial_scope_paths"] = [os.path.relpath(p, self._project.root) for p in paths]
        return payload

    def open_receipt(self, turn: TurnContext, isolated: "IsolatedWork | None") -> None:
        """Each turn is one task, under the definitions as they are when it starts."""
        with _as_agent_error():
            self._load(turn.cancel)
            task = one_line(turn.prompt.text if turn.prompt else "", 2000)
            receipt = call(self._project, "context", self._payload(task))["receipt"]
        project = self._project
        self._receipt = {"receipt_id": receipt["_meta"]["receipt_id"]}
        self._scripts = self._named_scripts()
        self.instructions = _instructions(project, receipt)
        self.has_checked = False  # Its selectors may pick no check at all.
        if isolated:
            applier = isolated.applier
            from amplifier_agent.checks.gate_tree import PatchTree

            project.tree = tree = PatchTree(LocalTree(project.settings, turn.cancel), applier)
            self.database_files = tree.database_files
            # Otherwise the model could send back a history that it wrote itself.
            isolated.sandbox.changes.withheld.update(tree.database_files)
            commands = (shlex.join(check.command.argv) for check in project.definitions.checks)
            applier.commands = [*self._commands, *commands]

    def run_unrecorded(self, checks: Round) -> None:
        """Run every check, whatever its selector, and tell awm nothing. For the baseline."""
        for check in self._project.definitions.checks:
            script = _script(check.command, self._project.root, checks.environment)
            checks.check(_check_name(check.id, check.command), script, check.command.timeout)

    def _named_scripts(self) -> set[str]:
        """The project's files that are a check's program, or that a reviewer's command names."""
        definitions = self._project.definitions
        named = [(check.command.cwd, _program(check.command)) for check in definitions.checks]
        for gate in definitions.gates:
            if command := gate.command:
                named += [(command.cwd, word) for word in (_program(command), *gate.scripts)]
        paths = (os.path.realpath(os.path.join(self._project.root, *words)) for words in named)
        return {os.path.relpath(path, self._project.root) for path in paths if os.path.isfile(path)}

    def judge(self, checks: Round) -> None:
        project = self._project

        def run(command: Invocation) -> InvocationResult:
            self.has_checked = True
            try:
                script = _script(command, project.root, checks.environment)
            except OSError as error:
                return InvocationResult(None, f"Could not start: {error}")
            status, output, timed_out = checks.execute(script, command.timeout)
            self._outputs[_key(command)] = output
            return InvocationResult(status, output, timed_out=timed_out)

        project.runner = run
        with _as_agent_error():
            if rewritten := self._scripts.intersection(self._progress().changes.files):
                problem = f"{', '.join(sorted(rewritten))} is run by the gate. Restore it."
                checks.report("awm gate", False, problem, 0)
                return
            if project.definitions.checks:
                for result in call(project, "verify", self._receipt).get("results", ()):
                    self._report_check(result, checks)
            for gate in self._progress().required_gates():
                if gate.command and not checks.failures:  # A reviewer's attempts may be few.
                    self._review(gate.key, checks)
            progress = self._progress()
            faults = [f"{path} is outside the scope." for path in progress.out_of_scope()]
            faults += [] if checks.failures else progress.issues()
        if faults or not checks.failures:
            checks.report(
                "awm done", not faults, truncate_middle("\n".join(faults), OUTPUT_CHARACTERS), 0
            )

    def _progress(self) -> ReceiptProgress:
        return ReceiptProgress(self._project, self._receipt["receipt_id"])

    def _report_check(self, result: Json, checks: Round) -> None:
        check = next(c for c in self._project.definitions.checks if c.id == result["test_id"])
        output = self._outputs.get(_key(check.command)) or result.get("stdout_excerpt", "")
        name, passed = _check_name(check.id, check.command), result["status"] == "passed"
        checks.report(name, passed, output, result["duration_ms"])

    def _review(self, key: str, checks: Round) -> None:
        watch = Stopwatch()
        result = call(self._project, "review", {**self._receipt, "key": key, "run": True})
        said = result.get("skipped_reason") or result["execution"].get("stdout_excerpt", "")
        passed = result["review_status"] == "complete"
        checks.report(f"awm review {key}", passed, said, watch.milliseconds)

    def close(self, reply: str, turn: TurnContext) -> None:
        """The strict `done`, which puts the run in awm's history."""
        actor = {"harness": "amplifier-agent", "session_id": turn.session_id[:100]}
        actor["model"] = turn.model.endpoint.model[:100]
        outcome = one_line(reply, 1000) or "The checks passed."
        payload = {**self._receipt, "outcome": outcome, "scope_mode": "strict", "actor": actor}
        with _as_agent_error():
            result = call(self._project, "done", payload)
        if not result["accepted"]:
            faults = [f"{v['path']} is {v['reason']}" for v in result["violations"] or ()]
            faults += result.get("definition_of_done_issues", [])
            message = f"awm did not accept the work: {'; '.join(faults)}."
            raise AgentError("checks_failed", message, RESUME)


class _TreeWithoutSessions(LocalTree):
    """AMPLIFIER_AGENT_HOME may lie in the project, and what a run stores there is not its work."""

    def __init__(self, settings: AwmSettings, cancel: CancelToken) -> None:
        super().__init__(settings, cancel)
        self._store = os.path.realpath(agent_home(settings.env))

    def states(self, paths: Iterable[str]) -> dict[str, str]:
        if not is_inside(self.root, self._store):
            paths = (path for path in paths if not is_inside(f"{self.root}/{path}", self._store))
        return super().states(paths)


@contextmanager
def _as_agent_error() -> Iterator[None]:
    try:
        yield
    except AwmError as error:
        remedy = "`amplifier-agent awm health` checks the project's definitions."
        raise AgentError("gate_unavailable", error.message, remedy) from error


def _program(command: Invocation) -> str:
    is_shell = os.path.basename(command.argv[0]) in ("sh", "bash") and len(command.argv) > 1
    return command.argv[1 if is_shell else 0]


def _instructions(project: Project, receipt: Json) -> str:
    lines = ["# The project's rules\n"]
    for rule in receipt["rules"]:
        lines.append(
            f"- ({rule['enforcement']}) {rule['summary']} {rule.get('content', '')}".strip()
        )
    if scope := receipt.get("initial_scope_paths"):
        lines.append(f"- Change nothing outside: {', '.join(scope)}")
    lines.append("- When you stop, the project's checks and reviews are run for you. They include:")
    lines += (f"  `{shlex.join(check.command.argv)}`" for check in project.definitions.checks)
    return "\n".join(lines)


def _check_name(check_id: str, command: Invocation) -> str:
    return f"awm verify {check_id}: {shlex.join(command.argv)}"


def _key(command: Invocation) -> Hashable:
    return command.cwd, tuple(command.argv)


def _script(command: Invocation, root: str, environment: Environment) -> str:
    """A shell command that runs a check or a reviewer in `environment`."""
    env = dict(command.env)
    if archive := archive_path():  # The checks that `awm init` writes call it.
        env["AWM_EXECUTABLE"] = os.path.realpath(archive)
    exports = "".join(f"export {shlex.quote(f'{k}={v}')} && " for k, v in env.items())
    folder = shlex.quote(os.path.join(root, command.cwd))
    script = f"cd {folder} && {exports}exec {shlex.join(command.argv)}"
    # Through a file: the variables may be longer than one argument can be, and may be secret.
    return f". {shlex.quote(environment.save(os.fsencode(script)))}"
