"""`work`: create or update a receipt's plan."""

from amplifier_agent.awm import plans
from amplifier_agent.awm.commands.context import open_receipt
from amplifier_agent.awm.plans import VERIFY_TASK
from amplifier_agent.awm.progress import receipt_id_in
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json


def perform(project: Project, payload: Json) -> Json:
    receipt_id = receipt_id_in(payload) or open_receipt(project, payload)["receipt_id"]
    fields = omit_empty(title=payload.get("plan_title")) | payload.get("plan", {})
    tasks = {task["key"]: task for task in payload.get("tasks", ())}
    updated, warnings = len(tasks), []
    with project.store(write=True) as store:
        store.receipt(receipt_id)
        plan = plans.stored_or_new(store, receipt_id)
        # A plan may list the verification, but only `verify` sets its status.
        verified = plans.find_task(plan, VERIFY_TASK) if store.last_verification(receipt_id) else {}
        if wanted := tasks.get(VERIFY_TASK):
            status = verified.get("status", "pending")
            if wanted["status"] != status:
                warnings.append(f"{VERIFY_TASK} stays {status}: only `verify` sets its status")
            recorded = {
                k: v for k, v in verified.items() if k in ("outcome", "blocked_reason", "evidence")
            }
            tasks[VERIFY_TASK] = wanted | recorded | {"status": status}
        if payload["mode"] == "replace":
            plan = plans.new_plan(receipt_id) | {"tasks": [verified] if verified else []}
        if added := payload.get("add_discovered_paths"):
            fields["discovered_paths"] = (plan | fields).get("discovered_paths", []) + added
        plan = plans.merge(plan, fields, tasks.values())
        store.save_plan(plan)
    return plans.update_result(plan, updated) | omit_empty(warnings=warnings)
