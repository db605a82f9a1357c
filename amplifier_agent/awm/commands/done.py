"""`done`: decide whether the work is finished, and record it if so."""

from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.paths import normalize_path
from amplifier_agent.awm.progress import ReceiptProgress, receipt_id_in
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json


def perform(project: Project, payload: Json) -> Json:
    progress = ReceiptProgress(project, receipt_id_in(payload))
    changes, declared = progress.changes, payload.get("files_changed", [])
    if payload.get("no_file_changes") and (files := changes.paths or declared):
        how = "has changed since `context`" if changes.files else "is in files_changed"
        raise AwmError(INVALID_INPUT, f"no_file_changes is set, but {files[0]} {how}.")
    violations, issues = _violations(progress, set(declared)), progress.issues()
    has_problems = bool(violations or issues)
    findings = {"violations": violations or None, **omit_empty(definition_of_done_issues=issues)}
    if has_problems and payload["scope_mode"] == "strict":
        return {"accepted": False, **findings}
    run = {
        **{key: progress.receipt[key] for key in ("receipt_id", "task_text", "phase")},
        "status": "accepted_with_warnings" if has_problems else "accepted",
        "files": dict(changes.files),
        "outcome": payload["outcome"],
        **omit_empty(
            request_id=project.request_id,
            actor=payload.get("actor"),
            vcs=omit_empty(sha=changes.head, branch=changes.branch),
            **findings,
        ),
    }
    with project.store(write=True) as store:
        return {"accepted": True, **findings, "run_id": store.add_run(run)}


def _violations(progress: ReceiptProgress, declared: set[str]) -> list[Json]:
    # Declared paths are normalized, so a name with a backslash is compared in that form too.
    changed = {normalize_path(path): path for path in progress.changes.files}
    paths_by_reason = {
        "declared in files_changed, but unchanged since the receipt": declared - changed.keys(),
        "changed since the receipt, but not declared in files_changed": {
            path for name, path in changed.items() if declared and name not in declared
        },
        "outside the effective scope": set(progress.out_of_scope()),
    }
    return [
        {
            "path": path,
            "reason": "; ".join(why for why, paths in paths_by_reason.items() if path in paths),
        }
        for path in sorted(set().union(*paths_by_reason.values()))
    ]
