"""`history`: list and search plans, receipts and runs."""

from collections import Counter

from amplifier_agent.awm import plans
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.store import Store
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json

_SCOPES = {"current": plans.OPEN, "deferred": ("blocked",), "completed": plans.CLOSED}


def perform(project: Project, payload: Json) -> Json:
    entity, query, scope = payload["entity"], payload.get("query", ""), payload.get("scope", "all")
    unbounded = payload.get("unbounded", project.settings.enabled("AWM_UNBOUNDED"))
    limit = 0 if unbounded else payload["limit"]
    items: list[Json] = []
    with project.store() as store:
        if entity in ("all", "work"):
            statuses, kind = _SCOPES.get(scope, ()), payload.get("kind", "")
            items += map(_plan_item, store.newest("plans", limit, query, statuses, kind))
        if entity in ("all", "receipt"):
            items += (_receipt_item(store, r) for r in store.newest("receipts", limit, query))
        if entity in ("all", "run"):
            items += map(_run_item, store.newest("runs", limit, query))
    items = sorted(items, key=lambda item: item["updated_at"], reverse=True)[: limit or None]
    asked = omit_empty(scope=entity == "work" and scope, query=query)
    return {"entity": entity, **asked, "limit": limit, "count": len(items), "items": items}


def _item(entity: str, key: str, summary: str, record: Json, **more: object) -> Json:
    return {
        "key": key,
        "entity": entity,
        "summary": summary,
        "receipt_id": record["receipt_id"],
        **omit_empty(**more),
        "fetch_keys": [key],
        "updated_at": record["updated_at"],
    }


def _plan_item(plan: Json) -> Json:
    counts = Counter(task["status"] for task in plan["tasks"])
    counted = {status: counts[status] for status in (*plans.OPEN, "blocked", "complete")}
    return _item(
        "work",
        plan["plan_key"],
        plans.summary_of(plan),
        plan,
        scope=next(scope for scope, statuses in _SCOPES.items() if plan["status"] in statuses),
        task_counts={"total": len(plan["tasks"]), **counted},
        **{key: plan.get(key) for key in ("status", "plan_key", "kind", "parent_plan_key")},
    )


def _receipt_item(store: Store, receipt: Json) -> Json:
    name = receipt["receipt_id"]
    more = {"status": (store.last_run(name) or {}).get("status"), "phase": receipt["phase"]}
    return _item("receipt", f"receipt:{name}", receipt["task_text"], receipt, **more)


def _run_item(run: Json) -> Json:
    more = {key: run.get(key) for key in ("status", "run_id", "phase", "actor", "vcs")}
    key = f"run:{run['run_id']}"
    return _item("run", key, run["outcome"], run, **more, files_changed=sorted(run["files"]))
