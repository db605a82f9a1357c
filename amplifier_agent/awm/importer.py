"""`awm import`: copy the records of the original awm's SQLite database into ours."""

import os
import re
import shutil
import sqlite3
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import closing, suppress

from amplifier_agent.awm import plans
from amplifier_agent.awm.commands.init import ignore_database
from amplifier_agent.awm.database import is_foreign, transaction
from amplifier_agent.awm.errors import INVALID_INPUT, NOT_FOUND, AwmError
from amplifier_agent.awm.git import Git
from amplifier_agent.awm.paths import DATABASE, clean_path, imported_database
from amplifier_agent.awm.payloads import ID, PHASE, STAGES, STATUS
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.store import Store
from amplifier_agent.awm.tree import DELETED
from amplifier_agent.awm.values import format_time, omit_empty
from amplifier_agent.core.jsonio import Json, loads
from amplifier_agent.core.validation import ListOf, Location, OfType

_UNKNOWN_STATE = "unknown"  # The original did not record what a run's files held.
_INDEX = "the index is rebuilt by `awm init`"
_MEMORIES = "this awm has no memories"
# Tables without the awm_ prefix. Any other table that has rows is reported as unknown.
_IMPORTED = {"receipts", "work_plans", "work_plan_tasks", "work_items", "runs", "review_attempts"}
_IMPORTED |= {"verification_batches", "verification_results", "schema_migrations"}
_SKIPPED = dict.fromkeys(("pointers", "pointer_links", "pointer_candidates"), _INDEX)
_SKIPPED |= dict.fromkeys(("memories", "memory_candidates"), _MEMORIES)
_STRINGS = ListOf(OfType(str), max_items=1_000_000)

Tables = dict[str, list[Json]]


def import_database(settings: AwmSettings, source: str | None) -> Json:
    """Import everything in one transaction, and return the report. Nothing is overwritten."""
    project = Project(settings)
    settings.check_database_path()
    occupied = is_foreign(settings.database)
    source = os.path.abspath(source) if source else _default_source(settings)
    tables = _read_tables(source)
    if occupied:
        settings.database = imported_database(settings.database)
        if os.path.islink(settings.database):
            raise AwmError(INVALID_INPUT, f"{settings.database} is a symbolic link. Remove it.")
    git = Git(settings.root, settings.env)
    commits = git.first_parents() if settings.repository and git.usable() else None
    ignore_database(project)
    with transaction(settings.database, write=True) as connection:
        report = _Import(connection, tables, commits).run()
    if report["projects"] and project.id not in report["projects"]:
        report["warnings"] = [
            f"No record belongs to {project.id}, the name that commands use here. "
            f"Set AWM_PROJECT_ID in .env to one of: {', '.join(report['projects'])}."
        ]
    return {"source": source, "database": settings.database, **report}


def _default_source(settings: AwmSettings) -> str:
    if is_foreign(settings.configured_database):
        return settings.configured_database
    return settings.require_access(DATABASE)


def _read_tables(source: str) -> Tables:
    """Reads a copy, because even a read-only connection writes to a database in WAL mode."""
    advice = "Name the original awm's context.db with --from."
    if not os.path.isfile(source):
        raise AwmError(NOT_FOUND, f"There is no file {source}. {advice}")
    with tempfile.TemporaryDirectory() as folder:
        _copy(os.path.realpath(source), f"{folder}/copy")
        try:
            with closing(sqlite3.connect(f"{folder}/copy")) as connection:
                connection.row_factory = sqlite3.Row
                connection.text_factory = lambda data: data.decode(errors="replace")
                listed = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
                tables = {
                    name[4:]: list(map(dict, connection.execute(f"SELECT * FROM {name}")))
                    for (name,) in listed.fetchall()
                    if re.fullmatch(r"awm_\w+", name)
                }
        except sqlite3.Error as error:
            raise AwmError(INVALID_INPUT, f"{source} cannot be read: {error}. {advice}") from error
    if "receipts" not in tables:
        raise AwmError(INVALID_INPUT, f"{source} is not a database of the original awm. {advice}")
    return defaultdict(list, tables)


def _copy(source: str, target: str) -> None:
    def versions() -> dict[str, tuple[int, int]]:
        found = {}
        for suffix in ("", "-wal", "-journal"):
            if os.path.isfile(source + suffix) and not os.path.islink(source + suffix):
                status = os.stat(source + suffix)
                found[suffix] = (status.st_size, status.st_mtime_ns)
        return found

    before = versions()
    for suffix in before:
        with suppress(FileNotFoundError):  # Noticed below.
            shutil.copyfile(source + suffix, target + suffix)
    if versions() != before:
        raise AwmError(INVALID_INPUT, f"{source} is being written. Stop that awm and try again.")


class _Import:
    def __init__(
        self, connection: sqlite3.Connection, tables: Tables, commits: list[tuple[int, str]] | None
    ) -> None:
        self._connection, self._tables, self._commits = connection, tables, commits
        self._imported: Counter[str] = Counter()
        self._present: Counter[str] = Counter()
        self._skipped: list[Json] = []
        # Each record takes its rows out of these, so that what remains can be reported.
        self._children = {
            table: _group(tables[table], column)
            for table, column in (
                ("work_plan_tasks", "plan_key"),
                ("work_items", "receipt_id"),
                ("verification_batches", "receipt_id"),
                ("verification_results", "batch_run_id"),
                ("review_attempts", "receipt_id"),
            )
        }

    def run(self) -> Json:
        self._each("receipts", "receipt_id", self._tables["receipts"], self._receipt)
        self._each("plans", "plan_key", self._tables["work_plans"], self._plan)
        # Early versions kept a receipt's tasks without a plan.
        items = [rows[0] for rows in self._children["work_items"].values()]
        bare = [item | {"plan_key": f"plan:{item.get('receipt_id')}"} for item in items]
        self._each("plans", "plan_key", [plan | {"status": None} for plan in bare], self._plan)
        self._each("runs", "run_id", self._tables["runs"], self._run)
        for table, groups in self._children.items():
            if count := sum(map(len, groups.values())):
                self._skip(f"{count} rows of awm_{table}", "they belong to no imported receipt")
        for table, rows in self._tables.items():
            if rows and table not in _IMPORTED:
                reason = _SKIPPED.get(table, "the table is unknown")
                self._skip(f"{len(rows)} rows of awm_{table}", reason)
        return {
            "projects": sorted({str(row.get("project_id")) for row in self._tables["receipts"]}),
            "imported": dict(self._imported),
            "already_present": dict(self._present),
            "not_imported": self._skipped,
        }

    def _each(
        self, kind: str, key: str, rows: list[Json], save: Callable[[Store, Json], bool]
    ) -> None:
        """`save` returns whether the record is new. It validates the row before it writes."""
        for row in rows:
            try:
                updated = format_time(row.get("updated_at") or row["created_at"])
                is_new = save(Store(self._connection, row["project_id"], updated), row)
            except (AwmError, ValueError, LookupError, TypeError, OverflowError) as error:
                self._skip(f"{kind[:-1]} {row.get(key)}", f"it cannot be read: {error}")
            else:
                (self._imported if is_new else self._present)[kind] += 1

    def _skip(self, what: str, reason: str) -> None:
        self._skipped.append({"what": what, "reason": reason})

    def _take(self, table: str, parent: Json, key: str) -> list[Json]:
        return self._children[table].pop((parent["project_id"], key), [])

    def _receipt(self, store: Store, row: Json) -> bool:
        name = ID.read(row["receipt_id"], Location(("receipt_id",)))
        receipt = {
            "receipt_id": name,
            "task_text": str(row.get("task_text", "")),
            "phase": PHASE.read(row.get("phase") or "execute", Location(("phase",))),
            **{key: _strings(row, key) for key in ("resolved_tags", "pointer_keys")},
            "initial_scope_paths": _strings(row, "initial_scope_paths"),
            **omit_empty(actor=_actor(row)),
        }
        baseline = self._baseline(row)
        # These stay on the receipt, as history. The gates read only what this program ran.
        verifications = [
            _decoded(batch) | {"results": self._results(batch)}
            for batch in self._take("verification_batches", row, name)
        ]
        reviews = list(map(_decoded, self._take("review_attempts", row, name)))
        history = {"imported": {"verifications": verifications, "reviews": reviews}}
        existing = store.find_receipt(name)
        if not existing:
            store.save_receipt(receipt | history, baseline)
        elif "imported" in existing:
            store.save_receipt(existing | history, store.baseline(name))
        counts = self._present if existing else self._imported
        counts += Counter(verifications=len(verifications), reviews=len(reviews))
        return not existing

    def _results(self, batch: Json) -> list[Json]:
        return list(map(_decoded, self._take("verification_results", batch, batch["batch_run_id"])))

    def _baseline(self, row: Json) -> Json:
        """The original stored no commit, so take the newest that existed at the time."""
        if self._commits is None:
            return {"files": {}}
        files = {
            clean_path(str(entry["Path"])): DELETED
            if entry["Deleted"]
            else str(entry["ContentHash"])
            for entry in loads(row.get("baseline_paths_json") or "[]") or ()
        }
        earlier = (commit for seconds, commit in self._commits if seconds <= row["created_at"])
        return {"head": next(earlier, ""), "files": files}

    def _plan(self, store: Store, row: Json) -> bool:
        name = ID.read(str(row["plan_key"]).removeprefix("plan:"), Location(("plan_key",)))
        items = self._take("work_items", row, name)
        tasks = [{"task_key": item["item_key"], "status": item["status"]} for item in items]
        tasks += self._take("work_plan_tasks", row, row["plan_key"])
        lists = ("in_scope", "out_of_scope", "constraints", "references", "external_refs")
        fields = omit_empty(
            **{key: row.get(key) for key in ("title", "objective", "kind", "parent_plan_key")},
            **{key: _strings(row, key) for key in (*lists, "discovered_paths")},
            status=row["status"] and _status(row["status"]),
            stages={stage: _status(row.get(f"stage_{stage}", "pending")) for stage in STAGES},
        )
        plan = plans.merge(plans.new_plan(name), fields, map(_task, tasks))
        if existing := store.plan(name):
            if existing["updated_at"] < format_time(row["updated_at"]):
                self._skip(f"later changes to plan:{name}", "a plan is imported only once")
            return False
        if not store.find_receipt(name):  # The original allowed a plan without one.
            stub = {"project_id": row["project_id"], "created_at": row["created_at"]}
            self._receipt(store, stub | {"receipt_id": name, "task_text": plans.summary_of(plan)})
        store.save_plan(plan)
        for task in plan["tasks"]:
            if task["key"].startswith("review:") and task["status"] == "complete":
                store.save_attempt(name, {"key": task["key"], "files": {}, "imported": True})
        self._imported += Counter(tasks=len(plan["tasks"]))
        return True

    def _run(self, store: Store, row: Json) -> bool:
        receipt = store.receipt(row["receipt_id"])
        origin = {"run_id": row["run_id"], "created_at": format_time(row["created_at"])}
        if any(run.get("imported") == origin for run in store.runs_of(row["receipt_id"])):
            return False
        summary = dict(loads(row.get("summary_json") or "{}"))
        run = {
            **{key: receipt[key] for key in ("receipt_id", "task_text", "phase")},
            "status": str(row["status"]),
            "files": dict.fromkeys(_strings(row, "files_changed"), _UNKNOWN_STATE),
            "outcome": str(row["outcome"]),
            **omit_empty(
                request_id=row.get("request_id"),
                actor=_actor(row),
                definition_of_done_issues=summary.get("definition_of_done_issues"),
            ),
            "imported": origin,
        }
        store.add_run(run, preferred_id=row["run_id"])
        return True


def _group(rows: list[Json], column: str) -> dict[tuple[object, object], list[Json]]:
    groups: dict[tuple[object, object], list[Json]] = {}
    for row in rows:
        groups.setdefault((row.get("project_id"), row.get(column)), []).append(row)
    return groups


def _task(row: Json) -> Json:
    lists = ("depends_on", "acceptance_criteria", "references", "external_refs", "evidence")
    return {
        "key": row["task_key"],
        "summary": row.get("summary") or row["task_key"],
        "status": _status(row["status"]),
        **{key: row.get(key) for key in ("parent_task_key", "blocked_reason") if row.get(key)},
        "outcome": row.get("outcome"),
        **{key: _strings(row, key) for key in lists},
    }


def _status(word: str) -> str:
    return STATUS.read("complete" if word == "completed" else word, Location(("status",)))


def _strings(row: Json, name: str) -> list[str]:
    """Older databases lack some columns."""
    return _STRINGS.read(loads(row.get(f"{name}_json") or "[]") or [], Location((name,)))


def _actor(row: Json) -> Json:
    harness, model, session = (row.get(f"actor_{part}") for part in ("harness", "model", "session"))
    return omit_empty(harness=harness, model=model, session_id=session)


def _decoded(row: Json) -> Json:
    """A row as it stands, with its JSON columns and times converted."""
    record = {}
    for column, value in row.items():
        if column == "project_id" or value in ("", None):
            continue
        if column.endswith("_json"):
            record[column.removesuffix("_json")] = loads(value)
        else:
            record[column] = format_time(value) if column.endswith("_at") else value
    return record
