"""The current state of a receipt's work: its changes, its scope, and the gates that it has not met.

A gate is judged by the record of what ran, never by a task's status alone, which anyone can set.
"""

from contextlib import suppress

from amplifier_agent.awm import plans
from amplifier_agent.awm.definitions import (
    CheckDefinition,
    Definitions,
    GateDefinition,
    SelectionContext,
)
from amplifier_agent.awm.paths import MANAGED, clean_path, in_scope
from amplifier_agent.awm.plans import VERIFY_TASK
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import digest
from amplifier_agent.core.jsonio import Json


def receipt_id_in(payload: Json) -> str:
    return str(payload.get("receipt_id") or payload.get("plan_key", "").removeprefix("plan:"))


class ReceiptProgress:
    def __init__(self, project: Project, receipt_id: str) -> None:
        self.project = project
        self.receipt_id = receipt_id
        with project.store() as store:
            self.receipt = store.receipt(receipt_id)
            self.baseline = store.baseline(receipt_id)
            self.plan = plans.stored_or_new(store, receipt_id)
            self.verification = store.last_verification(receipt_id)
        self.changes = project.tree.changes(self.baseline)
        self.selection_context = SelectionContext(
            self.receipt["phase"], self.receipt["resolved_tags"], self.changes.paths
        )
        self.scope = self._scope()

    def out_of_scope(self) -> list[str]:
        return [path for path in self.changes.paths if not in_scope(path, self.scope)]

    def required_gates(self) -> list[GateDefinition]:
        declared = self.project.definitions.gates
        if not declared:
            return [GateDefinition(VERIFY_TASK)] if self.changes.files else []
        required: dict[str, GateDefinition] = {}
        for gate in declared:
            if gate.applies(self.selection_context):
                required.setdefault(gate.key, gate)
        return list(required.values())

    def issues(self) -> list[str]:
        """A sentence for each required gate that is not met."""
        problems = ((gate.key, self._gate_problem(gate)) for gate in self.required_gates())
        return [f"{key} {problem}" for key, problem in problems if problem]

    def review_fingerprint(self, gate: GateDefinition) -> str:
        reviewer = (gate.key, gate.source, gate.command, gate.scripts)
        work = (self.project.id, self.receipt_id, sorted(self.scope), self.changes.fingerprint)
        return f"sha256:{digest(reviewer, work)}"

    def verification_problem(self, verification: Json | None) -> str:
        """Why a verification does not cover the current files; empty if it does."""
        required = [
            c for c in self._checks(verification) if c.selector.reasons(self.selection_context)
        ]
        if not verification:
            if required:
                return "is missing: run `verify` with this receipt"
            return (
                "is missing, and no check selects these changes: "
                "add one to .awm/awm-tests.yaml, or name one to `verify` with --test-id"
            )
        results = verification["results"]
        if failed := [result["test_id"] for result in results if result["status"] != "passed"]:
            return f"is blocked: {', '.join(failed)} did not pass"
        if changed := self.changed_since(verification["files"]):
            return (
                f"is stale: {abbreviate_paths(changed)} changed after `verify` began; run it again"
            )
        passed = {result["definition_hash"] for result in results}
        if skipped := [check.id for check in required if check.hash not in passed]:
            return f"is incomplete: the last `verify` did not run {', '.join(skipped)}"
        return ""

    def changed_since(self, files: Json) -> list[str]:
        return sorted({path for path, _ in files.items() ^ self.changes.files.items()})

    def _checks(self, verification: Json | None) -> list[CheckDefinition]:
        """The project's own checks. Another file counts only where it has none."""
        definitions = self.project.definitions
        if verification and "tests_file" in verification:
            definitions = Definitions(self.project.settings)
            if not definitions.checks:
                definitions = Definitions(
                    self.project.settings, {"tests": verification["tests_file"]}
                )
        return definitions.checks

    def _gate_problem(self, gate: GateDefinition) -> str:
        if gate.key == VERIFY_TASK and not gate.command:
            return self.verification_problem(self.verification)
        how = f"run `review --key {gate.key}{' --run' if gate.command else ''}`"
        if not (task := plans.find_task(self.plan, gate.key)):
            return f"is missing: {how}"
        if task["status"] != "complete":
            return f"is {task['status']}: {task.get('blocked_reason', 'it must be complete')}"
        with self.project.store() as store:
            attempts = store.attempts(self.receipt_id, gate.key)
        if not gate.command:
            if attempts and attempts[-1].get("imported"):
                return f"was imported, which satisfies no gate: {how}"
            reviewed = [attempt["files"] for attempt in attempts if "files" in attempt]
            changed = self.changed_since(reviewed[-1]) if reviewed else []
            return (
                f"is stale: {abbreviate_paths(changed)} changed after the review; {how}"
                if changed
                else ""
            )
        if not any("fingerprint" in attempt for attempt in attempts):
            return f"has never been run: {how}"
        if not (latest := self.latest_attempt(gate, attempts)):
            return f"is stale: the files or the scope changed after the review; {how}"
        return "" if latest["passed"] else f"did not pass its last attempt: {how}"

    def latest_attempt(self, gate: GateDefinition, attempts: list[Json]) -> Json | None:
        """The last run of the reviewer on the work as it is now."""
        fingerprint = self.review_fingerprint(gate)
        return next((a for a in reversed(attempts) if a.get("fingerprint") == fingerprint), None)

    def _scope(self) -> set[str]:
        scope = {*MANAGED, *self.receipt["initial_scope_paths"]}
        scope.update(self.plan.get("discovered_paths", ()))
        for entry in self.plan.get("in_scope", ()):
            with suppress(ValueError):  # These are free text, and only some are paths.
                scope.add(clean_path(entry))
        if not self.project.enforces_scope:
            scope.update(self.changes.files or self.changes.uncommitted)
        return scope


def abbreviate_paths(paths: list[str], shown: int = 5) -> str:
    more = f" and {len(paths) - shown} more" if len(paths) > shown else ""
    return ", ".join(paths[:shown]) + more
