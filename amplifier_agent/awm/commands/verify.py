"""`verify`: run the checks that the changes select, and record the results."""

import os
import time

from amplifier_agent.awm import plans
from amplifier_agent.awm.definitions import CheckDefinition, SelectionContext
from amplifier_agent.awm.errors import INVALID_INPUT, NOT_FOUND, AwmError
from amplifier_agent.awm.progress import ReceiptProgress, receipt_id_in
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import now, omit_empty
from amplifier_agent.core.clock import Stopwatch
from amplifier_agent.core.jsonio import Json


def perform(project: Project, payload: Json) -> Json:
    receipt_id = receipt_id_in(payload)
    progress = ReceiptProgress(project, receipt_id) if receipt_id else None
    declared = SelectionContext("", [], sorted(set(payload.get("files_changed", ()))))
    selection_context = progress.selection_context if progress else declared
    selection_context = selection_context._replace(
        phase=payload.get("phase", selection_context.phase)
    )
    selected = _select(project, selection_context, payload.get("test_ids"))
    selection = {
        "selected_test_ids": [check.id for check, _ in selected],
        "selected": [
            {"test_id": check.id, "summary": check.summary, "selection_reasons": reasons}
            for check, reasons in selected
        ],
    }
    if not selected or payload.get("dry_run"):
        status = "dry_run" if payload.get("dry_run") else "no_tests_selected"
        return {"status": status, **selection, "passed": False}

    variables = {
        "VERIFY_TAGS_JSON": selection_context.tags,
        "VERIFY_FILES_CHANGED_JSON": selection_context.files,
    }
    variables |= omit_empty(RECEIPT_ID=receipt_id, PLAN_KEY=receipt_id and f"plan:{receipt_id}")
    variables |= omit_empty(VERIFY_PHASE=selection_context.phase, PROJECT_ID=project.id)
    results = [_run(project, check, variables) for check, _ in selected]
    passed = all(result["status"] == "passed" for result in results)
    batch = f"verify-{time.time_ns()}-{os.urandom(8).hex()}"
    verification = {
        "batch_run_id": batch,
        "results": results,
        # The state before the first check, so that an edit made meanwhile is unverified.
        "files": dict(progress.changes.files) if progress else {},
        "at": now(),
        **omit_empty(actor=payload.get("actor"), tests_file=payload.get("tests_file")),
    }
    problem = _record(project, receipt_id, verification)
    return {
        "status": "passed" if passed else "failed",
        "batch_run_id": batch,
        **selection,
        "passed": passed,
        "results": results,
        **omit_empty(warnings=passed and problem and [f"{plans.VERIFY_TASK} {problem}"]),
    }


def _select(
    project: Project, selection_context: SelectionContext, names: list[str] | None
) -> list[tuple[CheckDefinition, list[str]]]:
    checks = {check.id: check for check in project.definitions.checks}
    if not project.definitions.sources("tests"):
        raise AwmError(NOT_FOUND, "There is no .awm/awm-tests.yaml. Run `init`, then add checks.")
    if not names:
        matches = ((check, check.selector.reasons(selection_context)) for check in checks.values())
        return [(check, reasons) for check, reasons in matches if reasons]
    names = list(dict.fromkeys(map(str.lower, names)))
    if unknown := [name for name in names if name not in checks]:
        known = ", ".join(checks) or "none"
        raise AwmError(INVALID_INPUT, f"Unknown test id {', '.join(unknown)}. Defined: {known}.")
    return [(checks[name], [f"explicit test_id={name}"]) for name in names]


def _run(project: Project, check: CheckDefinition, variables: Json) -> Json:
    stopwatch = Stopwatch()
    outcome = project.runner(check.command.with_variables(**variables))
    if outcome.exit_code is None:
        status = "timed_out" if outcome.timed_out else "errored"
    else:
        status = "passed" if outcome.exit_code == check.exit_code else "failed"
    head = {"test_id": check.id, "status": status, "definition_hash": check.hash}
    return head | {"duration_ms": stopwatch.milliseconds} | outcome.report()


def _record(project: Project, receipt_id: str, verification: Json) -> str:
    """Store the batch and set the receipt's task. Returns why that is not complete, if so."""
    problem = (
        ReceiptProgress(project, receipt_id).verification_problem(verification)
        if receipt_id
        else ""
    )
    batch, results = f"verifyrun:{verification['batch_run_id']}", verification["results"]
    passed = sum(result["status"] == "passed" for result in results)
    with project.store(write=True) as store:
        store.add_verification(receipt_id, verification)
        if receipt_id:
            listed = plans.find_task(plans.stored_or_new(store, receipt_id), plans.VERIFY_TASK)
            task = {
                "key": plans.VERIFY_TASK,
                "summary": listed.get("summary", "Run the project's checks"),
                "status": "blocked" if problem else "complete",
                "blocked_reason": problem and f"The verification {problem}",
                "outcome": f"{passed} of {len(results)} checks passed",
                "evidence": [batch, *(f"{batch}#{result['test_id']}" for result in results)],
            }
            plans.record_task(store, receipt_id, task)
    return problem
