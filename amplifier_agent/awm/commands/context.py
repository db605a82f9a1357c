"""`context`: open a receipt, and return the rules and the open plans."""

from amplifier_agent.awm import plans
from amplifier_agent.awm.definitions import Definitions, RuleDefinition
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.store import Store
from amplifier_agent.awm.values import digest, omit_empty
from amplifier_agent.core.jsonio import Json

MAX_PLANS = 8


def perform(project: Project, payload: Json) -> Json:
    receipt = open_receipt(project, payload)
    with project.store() as store:
        listed = open_plans(store) or [plans.new_plan(receipt["receipt_id"])]
    meta = {key: receipt[key] for key in ("receipt_id", "task_text", "phase", "resolved_tags")}
    return {
        "status": "ok",
        "receipt": {
            "rules": [_describe_rule(project, rule) for rule in project.definitions.rules],
            "plans": [_describe_plan(plan) for plan in listed],
            **omit_empty(initial_scope_paths=receipt["initial_scope_paths"]),
            "_meta": meta | {"project_id": project.id, "baseline_captured": True},
        },
    }


def open_receipt(project: Project, payload: Json) -> Json:
    """The same task on the same files gives the same receipt again."""
    rules = project.definitions.rules
    receipt = {
        "task_text": payload["task_text"],
        "phase": payload["phase"],
        "resolved_tags": resolve_tags(project.definitions, payload["task_text"]),
        "pointer_keys": [f"{project.id}:{rule.address}" for rule in rules],
        "initial_scope_paths": sorted(set(payload.get("initial_scope_paths", ()))),
    }
    baseline = project.tree.baseline()
    name = f"receipt-{digest(project.id, receipt, rules, baseline)[:24]}"
    receipt = {"receipt_id": name, **receipt, **omit_empty(actor=payload.get("actor"))}
    with project.store(write=True) as store:
        store.save_receipt((store.find_receipt(name) or {}) | receipt, baseline)
    return receipt


def resolve_tags(definitions: Definitions, task_text: str) -> list[str]:
    of_rules = (tag for rule in definitions.rules for tag in rule.tags)
    return sorted({*definitions.tags.found_in(task_text), *of_rules})


def open_plans(store: Store) -> list[Json]:
    return store.newest("plans", MAX_PLANS, statuses=plans.OPEN)


def _describe_rule(project: Project, rule: RuleDefinition) -> Json:
    return {
        "rule_id": rule.id,
        "key": f"{project.id}:{rule.address}",
        "summary": rule.summary,
        "enforcement": rule.enforcement,
        **omit_empty(content=rule.content != rule.summary and rule.content),
    }


def _describe_plan(plan: Json) -> Json:
    key = plan["plan_key"]
    summary = plans.summary_of(plan)
    return {"key": key, "summary": summary, "status": plan["status"], "fetch_keys": [key]}
