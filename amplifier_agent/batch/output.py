"""The folder of `--out`. One driver at a time writes to it, and a kill at any point loses nothing.

batch.json      the format, the ids of all tasks, and the failures that are being retried
results.jsonl   a line for each finished task; until `compact`, a later line takes precedence
spent.jsonl     what each run has cost so far, including those that left no result
ID/             patch.diff and trajectory.json, written before the task's line
.pending/       outcomes that workers have saved, and that are not recorded yet
"""

import base64
import fcntl
import json
import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from decimal import Decimal
from typing import IO, Any, NamedTuple

from amplifier_agent.batch.tasks import BatchTask, folder_name
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.program import update_advice
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl

FORMAT = 1
STATE, RESULTS, SPENT, REPORT = "batch.json", "results.jsonl", "spent.jsonl", "report.html"
PATCH, TRAJECTORY = "patch.diff", "trajectory.json"

_RECORD_TYPES: dict[str, Any] = {
    **dict.fromkeys(("id", "status", "reply", "repo", "fingerprint", "finishedAt"), str),
    "passed": bool,
    "durationMs": int,
    "files": list,
    "checks": list,
    "usage": dict,
}


class ResultEntry(NamedTuple):
    """All that stays in memory of a result."""

    offset: int
    passed: bool
    fingerprint: str
    finished_at: str


class BatchResults:
    """Reads such a folder. A batch may be running in it."""

    def __init__(self, folder: str) -> None:
        self.folder = os.path.abspath(folder)
        self.ids: list[str] = []  # Of the whole task file, whichever shard ran here.
        self.retrying: dict[str, str] = {}  # When the result that is to be replaced was finished.
        self.entries: dict[str, ResultEntry] = {}
        self._lines = 0

    def load(self) -> None:
        path = f"{self.folder}/{STATE}"
        try:
            with open(path, "rb") as file:
                state = json.load(file)
            if state["format"] > FORMAT:
                message = f"{self.folder} was written by a newer release."
                raise AgentError("argv_out_invalid", message, update_advice())
            self.ids, self.retrying = list(map(str, state["ids"])), dict(state["retrying"])
        except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError):
            message = f"{self.folder} is not a batch's output: {STATE} is missing or damaged."
            raise AgentError("argv_out_invalid", message, "Name another folder.") from None
        self._index()

    def _index(self) -> None:
        self.entries, self._lines, offset = {}, 0, 0
        with suppress(FileNotFoundError), open(f"{self.folder}/{RESULTS}", "rb") as file:
            for self._lines, line in enumerate(file, 1):
                if record := _parse_record(line):
                    self._note(record, offset)
                elif line.strip() and line.endswith(b"\n"):
                    message = f"{file.name}, line {self._lines}: this is not a task's result."
                    remedy = "Delete the line. Its task then runs again."
                    raise AgentError("argv_out_invalid", message, remedy)
                offset += len(line)

    def _note(self, record: Json, offset: int) -> None:
        facts = record["passed"], record["fingerprint"], record["finishedAt"]
        self.entries[record["id"]] = ResultEntry(offset, *facts)

    def record(self, task_id: str) -> Json:
        with open(f"{self.folder}/{RESULTS}", "rb") as file:
            file.seek(self.entries[task_id].offset)
            return dict(json.loads(file.readline()))

    def records(self) -> Iterator[Json]:
        """In the order of the task file. Those of tasks that it no longer has come last."""
        ordered = dict.fromkeys([*self.ids, *self.entries])
        return (self.record(task_id) for task_id in ordered if task_id in self.entries)

    def task_folder(self, task_id: str) -> str:
        return f"{self.folder}/{folder_name(task_id)}"

    def read(self, task_id: str, name: str, limit: int = -1) -> bytes:
        """A folder may come from another machine, so no link in it is followed."""
        path = f"{self.task_folder(task_id)}/{name}"
        if not os.path.isfile(path) or any(map(os.path.islink, (path, os.path.dirname(path)))):
            return b""
        with open(path, "rb") as file:
            return file.read(limit)

    def costs(self) -> dict[str, Decimal]:
        """By run."""
        costs = {}
        with suppress(FileNotFoundError):
            for line in read_jsonl(f"{self.folder}/{SPENT}"):
                with suppress(TypeError, LookupError, ArithmeticError):
                    costs[line["run"]] = Decimal(line["cost"])
        return costs


class BatchOutput(BatchResults):
    """Locks the folder and writes to it. `ids` are the tasks that will get a place in it."""

    def __init__(self, folder: str, ids: Collection[str], resources: ExitStack) -> None:
        super().__init__(folder)
        is_new = not os.path.exists(f"{self.folder}/{STATE}")
        if is_new:
            self._refuse_to_overwrite(ids)
        os.makedirs(pending := f"{self.folder}/.pending", exist_ok=True)
        try:
            resources.enter_context(locked(f"{self.folder}/.lock", timeout=0))
        except TimeoutError:
            message = f"Another batch is running in {self.folder}."
            remedy = "Wait for it. Each shard needs an --out of its own."
            raise AgentError("batch_busy", message, remedy) from None
        if not os.path.exists(f"{self.folder}/{STATE}"):
            self.save_state()
        self.load()
        self._refuse_same_folder(ids)
        for name in (RESULTS, SPENT):
            with closing(JsonlFile(f"{self.folder}/{name}")) as file:
                file.repair_tail()
        self._spent = resources.enter_context(closing(JsonlFile(f"{self.folder}/{SPENT}")))
        # Workers inherit it, so that the next driver can wait for those of one that was killed.
        self.workers_lock = os.open(f"{pending}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        resources.callback(os.close, self.workers_lock)
        fcntl.flock(self.workers_lock, fcntl.LOCK_EX)

    def _refuse_to_overwrite(self, ids: Collection[str]) -> None:
        names = {RESULTS, SPENT, REPORT, *map(folder_name, ids)}
        taken = sorted(name for name in names if os.path.lexists(f"{self.folder}/{name}"))
        if taken or os.path.isfile(self.folder):
            problem = f"has {taken[0]}, which no batch wrote" if taken else "is a file"
            message = f"--out: {self.folder} {problem}."
            raise AgentError("argv_out_invalid", message, "Name a new folder.")

    def _refuse_same_folder(self, ids: Collection[str]) -> None:
        owners = {folder_name(task_id).lower(): task_id for task_id in self.entries}
        for task_id in ids:
            if (owner := owners.setdefault(folder_name(task_id).lower(), task_id)) != task_id:
                message = f"The ids {owner!r} and {task_id!r} would share a folder in --out."
                remedy = "Write the id as before, or use another --out."
                raise AgentError("argv_out_invalid", message, remedy)

    def save_state(self) -> None:
        state = {"format": FORMAT, "ids": self.ids, "retrying": self.retrying}
        write_atomic(f"{self.folder}/{STATE}", f"{dumps(state)}\n".encode())

    def note_cost(self, run: str, cost: Decimal) -> None:
        self._spent.append({"run": run, "cost": str(cost)}, durable=False)

    def add_outcome(self, outcome: Json) -> None:
        patch, trajectory = base64.b64decode(outcome["patch"]), outcome["trajectory"].encode()
        self.add(outcome["record"], {PATCH: patch, TRAJECTORY: trajectory})

    def add(self, record: Json, files: dict[str, bytes]) -> None:
        os.makedirs(folder := self.task_folder(record["id"]), exist_ok=True)
        for name, data in files.items():
            if data or name == PATCH:
                write_atomic(f"{folder}/{name}", data)
            else:
                with suppress(FileNotFoundError):
                    os.unlink(f"{folder}/{name}")
        sync_folder(folder)
        with closing(JsonlFile(f"{self.folder}/{RESULTS}")) as results:
            offset = results.stat().st_size
            results.append(record | {"folder": os.path.basename(folder)})
        self._note(record, offset)
        self._lines += 1

    def forget_outdated(self, tasks: Iterable[BatchTask]) -> None:
        """A result from before a task was edited must not count, or get a branch."""
        for task in tasks:
            if (entry := self.entries.get(task.id)) and entry.fingerprint != task.fingerprint:
                del self.entries[task.id]
        self.compact()

    def compact(self) -> None:
        """Leave one line for each task."""
        if self._lines > len(self.entries):
            with replacing(f"{self.folder}/{RESULTS}") as file:
                file.writelines(f"{dumps(record)}\n" for record in self.records())
            self._index()

    def pending_path(self, run: str) -> str:
        return f"{self.folder}/.pending/{run}"

    def pending_runs(self) -> list[str]:
        return os.listdir(self.pending_path(""))

    def pending_outcome(self, run: str) -> Json | None:
        with suppress(OSError, ValueError), open(self.pending_path(run), "rb") as file:
            return dict(json.load(file))
        return None

    def drop_pending(self, run: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self.pending_path(run))


@contextmanager
def replacing(path: str) -> Iterator[IO[str]]:
    """`write_atomic` for text that is too long to hold in memory."""
    temporary = f"{os.path.dirname(path)}/.{os.path.basename(path)}.tmp"
    try:
        fd = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW, 0o600)
        with open(fd, "w", encoding="utf-8", errors="replace") as file:
            yield file
            file.flush()
            os.fsync(fd)
        os.replace(temporary, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(temporary)


def _parse_record(line: bytes) -> Json | None:
    with suppress(ValueError, RecursionError, LookupError, TypeError):
        record = json.loads(line)
        if all(isinstance(record[name], kind) for name, kind in _RECORD_TYPES.items()):
            return dict(record)
    return None
