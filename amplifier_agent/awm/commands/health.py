"""`health`: find drift in the index and the plans, or fix the index."""

import re
from collections import Counter

from amplifier_agent.awm.drift import drifting_plans
from amplifier_agent.awm.index import Index
from amplifier_agent.awm.payloads import FIXERS
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json

MAX_SAMPLES = 100

# Callers of awm.v1 look these up by name, but our index has nothing that they could find.
_ALWAYS_EMPTY = {
    "empty_descriptions": "warn",
    "orphan_relations": "info",
    "pending_quarantines": "info",
}


def perform(project: Project, payload: Json) -> Json:
    index = Index(project)
    if payload.keys() & {"fixers", "apply"}:
        return {"mode": "fix", "fix": _fix(index, payload)}
    shown = payload.get("max_findings_per_check", MAX_SAMPLES)
    findings = _findings(index)
    checks = [
        {"name": name, "severity": _ALWAYS_EMPTY.get(name, "warn"), "count": len(found)}
        | omit_empty(samples=payload.get("include_details", True) and sorted(found)[:shown])
        for name, found in sorted(findings.items())
    ]
    total = sum(map(len, findings.values()))
    summary = {"ok": not total, "total_findings": total}
    return {"mode": "check", "check": {"summary": summary, "checks": checks}}


def _findings(index: Index) -> dict[str, list[str]]:
    labels = Counter(rule["label"] for rule in index.rules.values())
    tags = {tag for rule in index.rules.values() for tag in rule["tags"]}
    return {
        **{name: [] for name in _ALWAYS_EMPTY},
        **{drift.check: keys for drift, keys in drifting_plans(index.project).items()},
        "duplicate_labels": [label for label, count in labels.items() if count > 1],
        "stale_pointers": [
            p for p, file in index.files.items() if file["stale"] and index.exists(p)
        ],
        "unindexed_files": index.unindexed(),
        "unknown_tags": [tag for tag in tags if not re.fullmatch(r"\w[\w.:/-]*", tag)],
    }


def _fix(index: Index, payload: Json) -> Json:
    asked, apply = payload.get("fixers", ["all"]), payload.get("apply", False)
    fixers = [fixer for fixer in FIXERS if fixer in asked or "all" in asked]
    planned = [_run_fixer(index, fixer, apply=False) for fixer in fixers]
    applied = [_run_fixer(index, fixer, apply=True) for fixer in fixers if apply]
    count = sum(action["count"] for action in applied or planned)
    return {
        "dry_run": not apply,
        "planned_actions": planned,
        "applied_actions": applied,
        "summary": f"{count} index entries {'were' if apply else 'would be'} changed",
    }


def _run_fixer(index: Index, fixer: str, apply: bool) -> Json:
    if fixer == "sync_ruleset":
        addresses = index.reload_rules(apply)
    else:
        if fixer == "sync_working_tree":
            # A file that was deleted and then restored is clean again, but still marked stale.
            stale = (path for path, file in index.files.items() if file["stale"])
            paths = sorted({*index.uncommitted(), *stale})
        else:
            paths = index.unindexed()
        pointers = [pointer for group in index.examine(paths) for pointer in group]
        addresses = sorted(pointer["address"] for pointer in pointers)
        if apply:
            index.save(pointers)
    return {"fixer": fixer, "count": len(addresses), **omit_empty(notes=addresses[:MAX_SAMPLES])}
