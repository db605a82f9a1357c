"""`export`: the result of a reading command as a document."""

import json

from amplifier_agent.awm import commands
from amplifier_agent.awm.markdown import render
from amplifier_agent.awm.payloads import EXPORTABLE
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import omit_empty, readable_json
from amplifier_agent.core.jsonio import Json

_RECORDS = {"plan": "plan_key", "receipt": "receipt_id", "task": "key", "run": "run_id"}


def perform(project: Project, payload: Json) -> Json:
    command = next(name for name in EXPORTABLE if name in payload)
    result = commands.call(project, command, payload[command])
    if command == "context":
        meta = result["receipt"]["_meta"]
        title = f"Context {meta['receipt_id']}"
        document = _document("context", title, meta["task_text"], result["receipt"])
    elif command == "history":
        summary = f"Entity {result['entity']}, {result['count']} found"
        document = _document("history", f"History of {project.id}", summary, result)
    elif command == "status":
        summary = "Ready" if result["summary"]["ready"] else "Not ready"
        document = _document("status", f"Status of {project.id}", summary, result)
    else:
        document = _fetched(result)
    as_json = payload["format"] == "json"
    content = readable_json(document) + "\n" if as_json else render(document)
    return {"format": payload["format"], "document": document, "content": content}


def _fetched(result: Json) -> Json:
    items = [_decoded(item) for item in result.pop("items")]
    if len(items) == 1 and not result and (kind := items[0]["kind"]) in _RECORDS:
        body = items[0][kind]
        return _document(kind, f"{kind.title()} {body[_RECORDS[kind]]}", items[0]["summary"], body)
    keys = sorted([*(item["key"] for item in items), *result.get("not_found", ())])
    head = {"kind": "fetch_bundle", "title": "Fetched items"}
    bundle = {"requested_keys": keys, "items": items, **result}
    return head | {"summary": f"{len(items)} of {len(keys)} found", "bundle": bundle}


def _decoded(item: Json) -> Json:
    kind, content = item["type"], item.pop("content", "")
    body = {kind: json.loads(content)} if kind in _RECORDS else omit_empty(content=content)
    return {"kind": kind, **item, **body}


def _document(kind: str, title: str, summary: str, body: Json) -> Json:
    return {"kind": kind, "title": title, "summary": summary, kind: body}
