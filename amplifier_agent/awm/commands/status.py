"""`status`: how the project is set up, and what it lacks. Stores nothing."""

import os
from collections.abc import Sized

from amplifier_agent.awm.commands.context import open_plans, resolve_tags
from amplifier_agent.awm.definitions import Definitions
from amplifier_agent.awm.drift import drifting_plans
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.paths import SOURCES
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.templates import TEMPLATES, Template
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json


def perform(project: Project, payload: Json) -> Json:
    settings = project.settings
    sources = [_source(project.definitions, kind) for kind in SOURCES]
    problems = {code: message for source in sources for code, message in _problems(source).items()}
    if not settings.repository:
        problems["project_root_not_repo"] = f"{project.root} is not in a git repository"
    preview = _preview(project, payload) if "task_text" in payload else {}
    if "error" in preview:
        problems["context_preview_error"] = preview["error"]
    missing = [{"code": code, "message": message} for code, message in sorted(problems.items())]
    warnings = [
        {"code": drift.warning, "message": f"{key} {drift.message}"}
        for drift, keys in drifting_plans(project).items()
        for key in keys
    ]
    summary = {"ready": not missing, "missing_count": len(missing)}
    return {
        "summary": summary | omit_empty(warning_count=len(warnings)),
        "project": {
            "project_id": project.id,
            "project_root": project.root,
            **omit_empty(detected_repo_root=settings.repository),
            "backend": "sqlite",
            "sqlite_path": settings.database,
            **omit_empty(uses_implicit_sqlite_path=not settings.get("AWM_SQLITE_PATH")),
            "unbounded": settings.enabled("AWM_UNBOUNDED"),
        },
        "sources": sources,
        "integrations": [_integration(project, *entry) for entry in TEMPLATES.items()],
        **omit_empty(context=preview, missing=missing, warnings=warnings),
    }


def _source(definitions: Definitions, kind: str) -> Json:
    found = definitions.sources(kind)
    path = (found or definitions.locations(kind))[0]
    source = {
        "kind": kind,
        "source_path": path,
        "absolute_path": os.path.normpath(os.path.join(definitions.root, path)),
        "exists": bool(found),
        "loaded": False,
    }
    if not found:
        return source
    try:
        count = len(_entries(definitions, kind))
    except AwmError as error:
        return source | {"notes": [error.message]}
    notes = [f"{other} is read as well" for other in found[1:]]
    return source | {"loaded": True, **omit_empty(item_count=count, notes=notes)}


def _entries(definitions: Definitions, kind: str) -> Sized:
    if kind == "tags":
        return definitions.tags.declared
    if kind == "rules":
        return definitions.rules
    return definitions.checks if kind == "tests" else definitions.gates


def _problems(source: Json) -> dict[str, str]:
    kind, path = source["kind"], source["source_path"]
    if not source["exists"]:
        return {f"{kind}_missing": f"{path} does not exist; `init` creates it"}
    if not source["loaded"]:
        return {"rules_unloaded" if kind == "rules" else f"{kind}_invalid": source["notes"][0]}
    code = {"rules": "rules_unloaded", "tests": "tests_empty"}.get(kind)
    return {code: f"{path} defines no {kind}"} if code and "item_count" not in source else {}


def _preview(project: Project, payload: Json) -> Json:
    preview = {"task_text": payload["task_text"], "phase": payload["phase"]}
    try:
        tags = resolve_tags(project.definitions, payload["task_text"])
    except AwmError as error:
        nothing = {"resolved_tags": [], "rule_count": 0, "plan_count": 0}
        return preview | {"status": "unavailable", **nothing, "error": error.message}
    with project.store() as store:
        counts = {
            "rule_count": len(project.definitions.rules),
            "plan_count": len(open_plans(store)),
        }
    return preview | {"status": "ok", "resolved_tags": tags, **counts}


def _integration(project: Project, name: str, template: Template) -> Json:
    targets = template.targets(project.settings)
    absent = [path for path, installed in targets.items() if not installed]
    return {
        "id": name,
        "summary": template.summary,
        "installed": not absent,
        "present_targets": len(targets) - len(absent),
        "expected_targets": len(targets),
        **omit_empty(missing_targets=absent),
    }
