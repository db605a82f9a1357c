"""`fetch`: read stored records and indexed files by key."""

import os
import re
from collections.abc import Callable
from contextlib import suppress

from amplifier_agent.awm import plans
from amplifier_agent.awm.errors import AwmError
from amplifier_agent.awm.progress import ReceiptProgress
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.tree import DELETED
from amplifier_agent.awm.values import digest, omit_empty, readable_json
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.output_buffer import OutputBuffer

MAX_FILE_BYTES = 1 << 20


def perform(project: Project, payload: Json) -> Json:
    keys = sorted(set(payload.get("keys") or [f"plan:{payload['receipt_id']}"]))
    reader = _KeyReader(project)
    found = {key: reader.read(key) for key in keys}
    items = [{"key": key, **item} for key, item in found.items() if item]
    expected = payload.get("expected_versions", {})
    mismatches = [
        {"key": item["key"], "expected": expected[item["key"]], "actual": item["version"]}
        for item in items
        if expected.get(item["key"], item["version"]) != item["version"]
    ]
    missing = [key for key, item in found.items() if not item]
    return {"items": items, **omit_empty(not_found=missing, version_mismatches=mismatches)}


class _KeyReader:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._plans: dict[str, Json | None] = {}

    def read(self, key: str) -> Json | None:
        readers: dict[str, Callable[..., Json | None]] = {
            "plan:(.+)": self._plan,
            "task:plan:([^#]+)#(.+)": self._task,
            "receipt:(.+)": self._receipt,
            "run:([0-9]{1,18})": self._run,
            f"{re.escape(self.project.id)}:(.+)": self._pointer,
        }
        for pattern, read in readers.items():
            if (match := re.fullmatch(pattern, key, re.DOTALL)) and (item := read(*match.groups())):
                return item
        return None

    def _current_plan(self, receipt_id: str) -> Json | None:
        """Until the work is done, a verification is shown as complete only while it is current."""
        if receipt_id in self._plans:
            return self._plans[receipt_id]
        with self.project.store() as store:
            plan = store.plan(receipt_id)
            unfinished = plan and not store.last_run(receipt_id)
        task = plans.find_task(plan, plans.VERIFY_TASK) if plan else {}
        if plan and unfinished and task.get("status") == "complete":
            with suppress(AwmError):  # An error from git or a YAML file must not hide the plan.
                progress = ReceiptProgress(self.project, receipt_id)
                if problem := progress.verification_problem(progress.verification):
                    stale = {"status": "pending", "outcome": f"The verification {problem}"}
                    plan = plans.merge(plan, {}, [task | stale])
        self._plans[receipt_id] = plan
        return plan

    def _plan(self, receipt_id: str) -> Json | None:
        if not (plan := self._current_plan(receipt_id)):
            return None
        body = {key: value for key, value in plan.items() if key != "updated_at"}
        return _record("plan", plans.summary_of(plan), body, plan["status"])

    def _task(self, receipt_id: str, key: str) -> Json | None:
        plan = self._current_plan(receipt_id)
        if not plan or not (task := plans.find_task(plan, key)):
            return None
        body = {"plan_key": plan["plan_key"], **task}
        return _record("task", task["summary"], body, task["status"])

    def _receipt(self, receipt_id: str) -> Json | None:
        with self.project.store() as store:
            if not (receipt := store.find_receipt(receipt_id)):
                return None
            files = store.baseline(receipt_id).get("files", {})
            plan, run = plans.stored_or_new(store, receipt_id), store.last_run(receipt_id) or {}
        del receipt["updated_at"]
        receipt["baseline_captured"] = True
        receipt["baseline_paths"] = [
            {"path": path, "deleted": state == DELETED, "content_hash": state.partition(" ")[0]}
            for path, state in sorted(files.items())
        ]
        if run:
            progress = {"plan_status": plan["status"], "tasks": plan["tasks"]}
            receipt["latest_run"] = {"run_id": run["run_id"], "status": run["status"], **progress}
        return _record("receipt", receipt["task_text"], receipt, run.get("status", ""))

    def _run(self, number: str) -> Json | None:
        with self.project.store() as store:
            if not (run := store.run(int(number))):
                return None
        run["files_changed"] = sorted(run.pop("files"))
        run.setdefault("actor", {})
        return _record("run", run["outcome"], run, run["status"])

    def _pointer(self, address: str) -> Json | None:
        with self.project.store() as store:
            if not (pointer := store.pointer(address)):
                return None
        path = os.path.join(self.project.root, pointer["path"])
        is_rule = pointer["kind"] == "rule"
        if not self.project.settings.may_access(path) or not os.path.isfile(path):
            return None
        buffer = OutputBuffer(MAX_FILE_BYTES)
        with open(path, "rb") as file:
            while chunk := file.read(1 << 16):
                buffer.add(chunk)
        return _item("rule" if is_rule else "pointer", pointer["label"], buffer.text())


def _record(kind: str, summary: str, body: Json, status: str) -> Json:
    return _item(kind, summary, readable_json(body, indent=None), status)


def _item(kind: str, summary: str, content: str, status: str = "") -> Json:
    optional = omit_empty(content=content, status=status)
    return {"type": kind, "summary": summary, **optional, "version": digest(content)[:16]}
