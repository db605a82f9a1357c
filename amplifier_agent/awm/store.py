"""One project's records, within one transaction."""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from typing import Any

from amplifier_agent.awm.errors import NOT_FOUND, AwmError
from amplifier_agent.awm.values import now
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.text import well_formed


class Store:
    def __init__(self, connection: sqlite3.Connection, project: str, timestamp: str = "") -> None:
        """Records are saved with `timestamp` as their time, or else the current time."""
        self._timestamp = timestamp
        self._connection = connection
        self._project = project

    def find_receipt(self, receipt_id: str) -> Json | None:
        return self._one("receipts", "id = ?", well_formed(receipt_id))

    def receipt(self, receipt_id: str) -> Json:
        if receipt := self.find_receipt(receipt_id):
            return receipt
        raise AwmError(
            NOT_FOUND,
            f"The project {self._project} has no receipt {receipt_id}. Open one with `context`, "
            "or look for it with `history`.",
        )

    def baseline(self, receipt_id: str) -> Json:
        return self._all("baselines", "receipt = ?", receipt_id)[0]

    def save_receipt(self, receipt: Json, baseline: Json) -> None:
        name = receipt["receipt_id"]
        self._put("baselines", baseline, receipt=name)
        self._put_listed("receipts", receipt, [f"receipt:{name}", receipt["task_text"]], id=name)

    def plan(self, receipt_id: str) -> Json | None:
        return self._one("plans", "receipt = ?", well_formed(receipt_id))

    def save_plan(self, plan: Json) -> None:
        name = plan["receipt_id"]
        words = [plan["plan_key"], self.receipt(name)["task_text"]]
        words += [plan.get(field, "") for field in ("title", "objective")]
        for task in plan["tasks"]:
            words += [task.get(field, "") for field in ("key", "summary", "outcome")]
        kind = plan.get("kind", "")
        self._put_listed("plans", plan, words, receipt=name, status=plan["status"], kind=kind)

    def last_verification(self, receipt_id: str) -> Json | None:
        return self._one("verifications", "receipt = ? ORDER BY id DESC", receipt_id)

    def add_verification(self, receipt_id: str, verification: Json) -> None:
        self._put("verifications", verification, receipt=receipt_id)

    def attempts(self, receipt_id: str, key: str) -> list[Json]:
        """The reviews of one gate, oldest first."""
        attempts = self._all("attempts", "receipt = ? ORDER BY id", receipt_id)
        return [attempt for attempt in attempts if attempt["key"] == key]

    def save_attempt(self, receipt_id: str, attempt: Json) -> Json:
        attempt = {"id": self._next_id("attempts")} | attempt
        self._put("attempts", attempt, id=attempt["id"], receipt=receipt_id)
        return attempt

    def run(self, run_id: int) -> Json | None:
        return self._one("runs", "id = ?", run_id)

    def last_run(self, receipt_id: str) -> Json | None:
        return self._one("runs", "receipt = ? ORDER BY id DESC", receipt_id)

    def runs_of(self, receipt_id: str) -> list[Json]:
        return self._all("runs", "receipt = ?", receipt_id)

    def runs_since(self, timestamp: str) -> list[Json]:
        return self._all("runs", "updated_at >= ? ORDER BY updated_at", timestamp)

    def add_run(self, run: Json, preferred_id: int = 0) -> int:
        """Ids only grow, so `preferred_id` is used only if it is above all others."""
        number, name = max(self._next_id("runs"), preferred_id), run["receipt_id"]
        words = [f"run:{number}", name, run["task_text"], run["outcome"], *run["files"]]
        self._put_listed("runs", {"run_id": number, **run}, words, id=number, receipt=name)
        return number

    def newest(
        self, table: str, limit: int, query: str = "", statuses: Sequence[str] = (), kind: str = ""
    ) -> list[Json]:
        """From receipts, plans or runs; only plans have a status and a kind. Limit 0 gives all."""
        conditions = {
            "instr(search, ?)": [_searchable(query)] if query else [],
            f"status IN ({', '.join('?' * len(statuses))})": list(statuses),
            "kind = ?": [kind] if kind else [],
        }
        where = " AND ".join(test for test, values in conditions.items() if values) or "1"
        values = [value for values in conditions.values() for value in values]
        return self._all(table, f"{where} ORDER BY updated_at DESC LIMIT ?", *values, limit or -1)

    def pointer(self, address: str) -> Json | None:
        return self._one("pointers", "address = ?", _as_blob(address))

    def pointers(self) -> dict[str, Json]:
        return {pointer["address"]: pointer for pointer in self._all("pointers", "1")}

    def save_pointer(self, pointer: Json) -> None:
        self._put("pointers", pointer, address=_as_blob(pointer["address"]))

    def remove_pointer(self, address: str) -> None:
        statement = "DELETE FROM pointers WHERE project = ? AND address = ?"
        self._connection.execute(statement, (self._project, _as_blob(address)))

    def session(self, session_id: str) -> Json | None:
        return self._one("sessions", "id = ?", well_formed(session_id))

    def save_session(self, session_id: str, session: Json) -> None:
        self._put("sessions", session, id=well_formed(session_id))

    def _all(self, table: str, where: str, *values: Any) -> list[Json]:
        statement = f"SELECT body FROM {table} WHERE project = ? AND {where}"
        rows = self._connection.execute(statement, (self._project, *values))
        return [json.loads(body) for (body,) in rows]

    def _one(self, table: str, where: str, *values: Any) -> Json | None:
        return next(iter(self._all(table, f"{where} LIMIT 1", *values)), None)

    def _next_id(self, table: str) -> int:
        return int(self._connection.execute(f"SELECT max(id) FROM {table}").fetchone()[0] or 0) + 1

    def _put(self, table: str, body: Json, **columns: Any) -> None:
        columns |= {"project": self._project, "body": dumps(body)}
        names, placeholders = ", ".join(columns), ", ".join("?" * len(columns))
        statement = f"REPLACE INTO {table} ({names}) VALUES ({placeholders})"
        self._connection.execute(statement, list(columns.values()))

    def _put_listed(self, table: str, body: Json, words: Iterable[str], **columns: Any) -> None:
        """Store a record that `history` lists and searches."""
        stamp = {"updated_at": self._timestamp or now()}
        self._put(table, body | stamp, search=_searchable("\n".join(words)), **stamp, **columns)


def _searchable(text: str) -> str:
    return well_formed(text).casefold()


def _as_blob(name: str) -> bytes:
    """A file's name need not be valid UTF-8, which SQLite's text has to be."""
    return name.encode(errors="surrogatepass")
