"""The database: shared by many processes, and left alone when it is not ours."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.awm.workspace import task


def query(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_twenty_writers_on_a_new_database_lose_nothing(awm):
    def start(n):
        flags = [f"--discovered-path=p{n}", "--tasks-json", json.dumps([task(f"t{n}")])]
        return awm.program.start("awm", "work", "--task-text=Shared", *flags)

    replies = [json.loads(child.communicate()[0]) for child in [start(n) for n in range(20)]]

    assert all(reply["ok"] for reply in replies), replies
    (key,) = {reply["result"]["plan_key"] for reply in replies}
    plan = awm.content(key)
    assert len(plan["tasks"]) == len(plan["discovered_paths"]) == 20
    assert query(awm.database, "PRAGMA journal_mode") == [("wal",)]


@pytest.mark.parametrize("kind", ["sqlite", "sqlite in use", "text"])
def test_a_foreign_database_is_left_alone(awm, kind):
    def snapshot():
        return {path.name: path.read_bytes() for path in awm.database.parent.iterdir()}

    with closing(sqlite3.connect(awm.database, isolation_level=None)) as other:
        other.executescript("PRAGMA journal_mode = WAL; CREATE TABLE receipts (theirs)")
        if kind != "sqlite in use":
            other.close()
        if kind == "text":
            awm.database.write_text("notes\n")
        before = snapshot()

        for call in (["context", "--task-text=x"], ["history"], ["init"]):
            assert "-wal and -shm files, or set AWM_SQLITE_PATH" in awm.error(*call)["message"]

        assert snapshot() == before
    assert awm.open(env={"AWM_SQLITE_PATH": ".awm/agent.db"})


def test_a_damaged_database_is_a_clear_error(awm):
    awm.open()
    awm.database.write_bytes(awm.database.read_bytes()[:5000])

    assert "move it aside" in awm.error("history")["message"]


def test_reading_creates_nothing(folder):
    assert folder("history")["items"] == []
    assert not folder("status")["summary"]["ready"]
    assert folder("health")["check"]["summary"]["ok"]
    assert not list(folder.root.iterdir())


def test_postgres_is_refused_without_showing_its_address(awm):
    awm.write(".env", "AWM_PG_DSN=postgres://user:hunter2@127.0.0.1/db\n")

    message = awm.error("context", "--task-text=x")["message"]

    assert "AWM_PG_DSN" in message and "hunter2" not in message
    assert not awm.database.exists()
