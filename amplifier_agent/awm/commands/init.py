"""`init`: create what is missing, apply templates, and index the project."""

import json
import os
import re
from collections import Counter

from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.index import Index
from amplifier_agent.awm.paths import CANDIDATES, SOURCES
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.tags import BUILT_IN_WORDS
from amplifier_agent.awm.templates import ALIASES, TEMPLATES
from amplifier_agent.awm.templates.targets import read_text, scaffold, write_text
from amplifier_agent.awm.values import omit_empty, readable_json
from amplifier_agent.core.jsonio import Json

_MAX_SUGGESTED_TAGS = 12
_LIST_OR_NOTHING = r'\s*(\{\s*"candidates"\s*:|$)'
_EXAMPLE_VARIABLES = {
    "AWM_PROJECT_ID": "",
    "AWM_SQLITE_PATH": ".awm/context.db",
    "AWM_UNBOUNDED": "false",
    "AWM_LOG_LEVEL": "warn",
    "AWM_LOG_SINK": "stderr",
}


def perform(project: Project, payload: Json) -> Json:
    names = sorted({ALIASES.get(name, name) for name in payload.get("apply_templates", ())})
    if unknown := [name for name in names if name not in TEMPLATES]:
        known = ", ".join(TEMPLATES)
        raise AwmError(INVALID_INPUT, f"Unknown template {unknown[0]}. The templates are {known}.")
    output = _candidates_file(project, payload)
    root, index, respect = project.root, Index(project), payload["respect_gitignore"]
    locations = _create_definitions(project, index.candidates(respect))
    ignore_database(project)
    _document_variables(project)
    applied = [
        {"template_id": name, **TEMPLATES[name].apply(project.settings, locations)}
        for name in names
    ]

    project.definitions = project.definitions.reloaded()
    candidates = index.candidates(respect)
    found = index.examine(candidates)
    index.reload_rules()
    index.save([*found.new, *found.updated])
    if output:
        write_text(os.path.join(root, output), readable_json({"candidates": candidates}) + "\n")
    warnings = [TEMPLATES[name].next_step for name in names if TEMPLATES[name].next_step]
    return {
        "candidate_count": len(candidates),
        "indexed_stubs": len(found.new),
        "candidates_persisted": bool(output),
        **omit_empty(output_candidates_path=output, warnings=warnings, template_results=applied),
    }


def _candidates_file(project: Project, payload: Json) -> str:
    """Where the list goes; empty if nowhere. Only an earlier list may be overwritten."""
    if not (name := payload.get("output_candidates_path", "")):
        if not payload.get("persist_candidates"):
            return ""
        project.settings.require_access(CANDIDATES)
        return CANDIDATES
    path = os.path.join(project.root, name)
    is_list = os.path.isfile(path) and re.match(_LIST_OR_NOTHING, read_text(path) or "")
    if os.path.exists(path) and not is_list:
        raise AwmError(
            INVALID_INPUT, f"{name} exists and is not a list of candidates. Name another file."
        )
    return str(name)


def _create_definitions(project: Project, files: list[str]) -> dict[str, str]:
    """Returns the file in use for each kind."""
    definitions = project.definitions
    empty = {
        "rules": scaffold("rules"),
        "tags": _suggested_tags(files),
        "tests": scaffold("tests"),
        "workflows": "version: awm.workflows.v1\ncompletion:\n  required_tasks: []\n",
    }
    locations = {
        kind: (definitions.sources(kind) or definitions.locations(kind))[0] for kind in SOURCES
    }
    for kind, path in locations.items():
        if not definitions.sources(kind):
            if path in SOURCES[kind]:  # Otherwise the caller named it.
                project.settings.require_access(path)
            write_text(os.path.join(project.root, path), empty[kind])
    return locations


def _suggested_tags(files: list[str]) -> str:
    """The words that name several files' folders."""
    folders = (os.path.dirname(path).lower() for path in files if not path.startswith("."))
    counts = Counter(
        w for folder in folders for w in set(re.findall("[a-z][a-z0-9]{2,30}", folder))
    )
    ranked = sorted((word for word in counts if counts[word] > 1), key=lambda w: (-counts[w], w))
    words = sorted([w for w in ranked if w not in BUILT_IN_WORDS][:_MAX_SUGGESTED_TAGS])
    entries = "".join(f"\n  {json.dumps(word)}: []" for word in words)
    return f"version: awm.tags.v1\ncanonical_tags:{entries or ' {}'}\n"


def ignore_database(project: Project) -> None:
    database = os.path.relpath(project.settings.database, project.root)
    if not database.startswith("../"):
        path = project.settings.require_access(".gitignore")
        listed = {line.strip().lstrip("/") for line in (read_text(path) or "").splitlines()}
        wanted = (database + suffix for suffix in ("", "-shm", "-wal"))
        _append(path, [line for line in wanted if line not in listed])


def _document_variables(project: Project) -> None:
    path = project.settings.require_access(".env.example")
    named = re.findall(r"(AWM_\w+)\s*=", read_text(path) or "")
    _append(path, [f"{k}={value}" for k, value in _EXAMPLE_VARIABLES.items() if k not in named])


def _append(path: str, lines: list[str]) -> None:
    if lines:
        with open(path, "a+b") as file:
            file.seek(0)
            old = file.read()
            end = b"\r\n" if b"\r\n" in old else b"\n"
            gap = end if old and not old.endswith(b"\n") else b""
            file.write(gap + b"".join(os.fsencode(line) + end for line in lines))
