"""Plans and their tasks: merging updates, and the statuses that follow."""

from collections.abc import Iterable

from amplifier_agent.awm.payloads import STAGES
from amplifier_agent.awm.store import Store
from amplifier_agent.core.jsonio import Json

VERIFY_TASK = "verify:tests"
OPEN = ("pending", "in_progress")
CLOSED = ("complete", "superseded")
_PRECEDENCE = ("blocked", "in_progress", "pending", "complete", "superseded")


def new_plan(receipt_id: str) -> Json:
    return {
        "plan_key": f"plan:{receipt_id}",
        "receipt_id": receipt_id,
        "status": "pending",
        "stages": dict.fromkeys(STAGES, "pending"),
        "tasks": [],
    }


def stored_or_new(store: Store, receipt_id: str) -> Json:
    return store.plan(receipt_id) or new_plan(receipt_id)


def find_task(plan: Json, key: str) -> Json:
    """Empty where the plan has no such task."""
    return next((task for task in plan["tasks"] if task["key"] == key), {})


def merge(plan: Json, fields: Json, updates: Iterable[Json]) -> Json:
    tasks = {task["key"]: task for task in plan["tasks"]}
    for update in updates:
        task = tasks[update["key"]] = _overlay(tasks.get(update["key"], {}), update)
        if task["status"] != "blocked":
            task.pop("blocked_reason", None)
    statuses = {task["status"] for task in tasks.values()}
    derived = next((status for status in _PRECEDENCE if status in statuses), "pending")
    status = fields.get("status", derived)
    stages = plan["stages"] | fields.get("stages", {})
    if derived in CLOSED:
        status = status if status in CLOSED else derived
        for stage in STAGES:
            if stage_task := tasks.get(f"stage:{stage.replace('_', '-')}"):
                stages[stage] = stage_task["status"]
    listed = [tasks[key] for key in sorted(tasks)]
    return _overlay(plan, fields) | {"status": status, "stages": stages, "tasks": listed}


def record_task(store: Store, receipt_id: str, task: Json, evidence: Iterable[str] = ()) -> Json:
    """Merge one task into the receipt's plan, adding to its evidence."""
    plan = stored_or_new(store, receipt_id)
    kept = find_task(plan, task["key"]).get("evidence", [])
    plan = merge(plan, {}, [{"evidence": [*kept, *evidence]} | task])
    store.save_plan(plan)
    return plan


def update_result(plan: Json, updated: int) -> Json:
    result = {"plan_key": plan["plan_key"], "plan_status": plan["status"], "updated": updated}
    return result | ({"task_count": len(plan["tasks"])} if plan["tasks"] else {})


def summary_of(plan: Json) -> str:
    return str(plan.get("title") or plan.get("objective") or f"Plan {plan['plan_key']}")


def _overlay(old: Json, new: Json) -> Json:
    normalized = {
        k: sorted(set(value)) if isinstance(value, list) else value for k, value in new.items()
    }
    return {key: value for key, value in (old | normalized).items() if value}
