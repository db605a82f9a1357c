"""`review`: run one gate's reviewer, or record a manual review."""

from amplifier_agent.awm import plans
from amplifier_agent.awm.definitions import GateDefinition
from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.paths import in_scope
from amplifier_agent.awm.progress import ReceiptProgress, abbreviate_paths, receipt_id_in
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.runner import Invocation, InvocationResult
from amplifier_agent.awm.store import Store
from amplifier_agent.awm.values import now, omit_empty
from amplifier_agent.core.jsonio import Json

_NOTHING_IN_SCOPE = (
    "files have changed, but none of them is in the scope; "
    "declare them with `work --discovered-path`, or open a new receipt with `context`"
)


def perform(project: Project, payload: Json) -> Json:
    progress = ReceiptProgress(project, receipt_id_in(payload))
    key = payload["key"]
    # Where a key is declared twice, the entry that `done` will ask for comes first.
    declared = [*progress.required_gates(), *project.definitions.gates]
    gate = next((gate for gate in declared if gate.key == key), GateDefinition(key))
    summary = payload.get("summary") or gate.summary or "Cross-LLM review"
    review = _Review(progress, gate, summary, omit_empty(actor=payload.get("actor")))
    if not payload.get("run"):
        return review.record_manual(payload)
    if not gate.command:
        raise AwmError(
            INVALID_INPUT, f"No task {key} with a `run` block is in .awm/awm-workflows.yaml."
        )
    return review.run(gate.command)


class _Review:
    def __init__(
        self, progress: ReceiptProgress, gate: GateDefinition, summary: str, actor: Json
    ) -> None:
        self.progress = progress
        self.project = progress.project
        self.receipt_id = progress.receipt_id
        self.gate = gate
        self.summary = summary
        self.attempt = {"key": gate.key, "at": now(), **actor}
        self.fingerprint = progress.review_fingerprint(gate)

    def record_manual(self, payload: Json) -> Json:
        key = self.gate.key
        status = payload.get("status", "blocked" if "blocked_reason" in payload else "complete")
        if key == plans.VERIFY_TASK:
            raise AwmError(INVALID_INPUT, f"Only `verify` sets {key}.")
        if status == "complete" and self.gate.command:
            raise AwmError(INVALID_INPUT, f"{key} has a `run` block: complete it with --run.")
        details = omit_empty(
            outcome=payload.get("outcome"), blocked_reason=payload.get("blocked_reason")
        )
        with self.project.store(write=True) as store:
            if status == "complete":
                reviewed = {"files": dict(self.progress.changes.files)}
                store.save_attempt(self.receipt_id, self.attempt | reviewed)
            return self._set_task(store, {"status": status, **details}, payload.get("evidence", []))

    def run(self, command: Invocation) -> Json:
        with self.project.store(write=True) as store:
            previous = self._runs(store)
            if skipped := self._skip(store, previous):
                return skipped | self._attempt_counts(store)
            # Stored before it runs, so that an interrupted attempt counts as well.
            started = self.attempt | {"fingerprint": self.fingerprint, "passed": False}
            attempt = store.save_attempt(self.receipt_id, started)
        outcome = self.project.runner(self._with_variables(command, previous))
        execution = {
            "source_path": self.gate.source,
            "command_argv": list(command.argv),
            "command_cwd": command.cwd,
            "timeout_sec": command.timeout,
            "exit_code": -1,
            **outcome.report(),
            **omit_empty(timed_out=outcome.timed_out),
        }
        attempt |= {"passed": outcome.exit_code == 0, "execution": execution}
        with self.project.store(write=True) as store:
            store.save_attempt(self.receipt_id, attempt)
            result = self._set_task(
                store, _task_fields(outcome), [f"reviewattempt:{attempt['id']}"]
            )
            result |= self._attempt_counts(store) | {"executed": True, "execution": execution}
        return result | omit_empty(warnings=attempt["passed"] and self._stale_warnings())

    def _stale_warnings(self) -> list[str]:
        """A reviewer that writes into the project makes its own result stale on every run."""
        after = ReceiptProgress(self.project, self.receipt_id)
        if not (changed := after.changed_since(dict(self.progress.changes.files))):
            return []
        return [
            f"{self.gate.key} is stale: {abbreviate_paths(changed)} changed while the reviewer ran"
        ]

    def _skip(self, store: Store, previous: list[Json]) -> Json | None:
        changes, budget = self.progress.changes, self.gate.max_attempts
        changed = changes.files or changes.uncommitted
        latest = self.progress.latest_attempt(self.gate, previous)
        if changed and not any(in_scope(path, self.progress.scope) for path in changed):
            status, reason = "blocked", _NOTHING_IN_SCOPE
        elif self.gate.skip_if_passed and latest and latest["passed"]:
            status, reason = "complete", "the reviewer has already passed this fingerprint"
        elif budget and len(previous) >= budget:
            status, reason = "blocked", f"max_attempts is used up ({len(previous)} of {budget})"
        else:
            return None
        task = {"status": status, "blocked_reason": reason, "outcome": f"Not run: {reason}"}
        return self._set_task(store, task, []) | {"skipped_reason": reason}

    def _runs(self, store: Store) -> list[Json]:
        return [a for a in store.attempts(self.receipt_id, self.gate.key) if "fingerprint" in a]

    def _attempt_counts(self, store: Store) -> Json:
        runs = self._runs(store)
        return omit_empty(
            attempts_run=len(runs),
            max_attempts=self.gate.max_attempts,
            passing_runs=sum(attempt["passed"] for attempt in runs),
            fingerprint=self.fingerprint,
        )

    def _set_task(self, store: Store, fields: Json, evidence: list[str]) -> Json:
        task = {"key": self.gate.key, "summary": self.summary, **fields}
        result = plans.update_result(plans.record_task(store, self.receipt_id, task, evidence), 1)
        return result | {"review_key": self.gate.key, "review_status": task["status"]}

    def _with_variables(self, command: Invocation, previous: list[Json]) -> Invocation:
        settings = self.project.settings
        names = ("SQLITE_PATH", "UNBOUNDED", "LOG_LEVEL", "LOG_SINK")
        return command.with_variables(
            **omit_empty(**{name: settings.get(f"AWM_{name}") for name in names}),
            PROJECT_ID=self.project.id,
            PROJECT_ROOT=self.project.root,
            RECEIPT_ID=self.receipt_id,
            PLAN_KEY=self.progress.plan["plan_key"],
            WORKFLOW_SOURCE_PATH=self.gate.source,
            REVIEW_KEY=self.gate.key,
            REVIEW_SUMMARY=self.summary,
            REVIEW_ATTEMPT=len(previous) + 1,
            REVIEW_MAX_ATTEMPTS=self.gate.max_attempts,
            REVIEW_PASSING_RUNS=sum(attempt["passed"] for attempt in previous),
            REVIEW_FINGERPRINT=self.fingerprint,
            REVIEW_BASELINE_CAPTURED=True,
            REVIEW_EFFECTIVE_SCOPE_PATHS_JSON=sorted(self.progress.scope),
            REVIEW_CHANGED_PATHS_JSON=self.progress.changes.paths,
            REVIEW_TASK_DELTA_SOURCE="receipt_baseline",
        )


def _task_fields(outcome: InvocationResult) -> Json:
    if outcome.exit_code is not None:
        ending = f"exited with status {outcome.exit_code}"
    else:
        ending = "timed out" if outcome.timed_out else "did not start"
    return {
        "status": "complete" if outcome.exit_code == 0 else "blocked",
        "blocked_reason": f"the reviewer {ending}",
        "outcome": (outcome.stdout.strip() or outcome.stderr.strip())[-1600:] or f"It {ending}",
    }
