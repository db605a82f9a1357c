"""A kill during awm's writes loses nothing that was acknowledged, and leaves nothing half done."""

import json
import os
import random
import sqlite3
import time
from contextlib import closing

import pytest

from tests.awm.workspace import Workspace, check, task

ROUNDS = int(os.environ.get("KILL_ROUNDS", 6))


def assert_sound(database):
    with closing(sqlite3.connect(database)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def calls(receipt):
    """Many writes in a row through one server, so that the kill is likely to land in one."""
    for number in range(400):
        pair = [task(f"{number}{half}", outcome="x" * 1500) for half in "ab"]
        name, arguments = [
            ("work", {"tasks": pair}),
            ("done", {"outcome": str(number)}),
            ("work", {"tasks": pair}),
            ("review", {"key": f"note{number}"}),
        ][number % 4]
        params = {"name": name, "arguments": {"receipt_id": receipt, **arguments}}
        yield json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params})


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_kill_while_writing(program, seed):
    chance, awm = random.Random(seed), Workspace(program)
    awm.open()
    script = awm.write(program.home / "calls", "\n".join(calls(awm.receipt)))
    with open(script) as source:
        server = program.start("awm", "mcp", stdin=source)
    replies = [server.stdout.readline() for _ in range(chance.randint(1, 40))]
    time.sleep(chance.uniform(0, 0.02))
    server.kill()
    with server:
        replies += [line for line in server.stdout if line.endswith("\n")]

    keys = {entry["key"] for entry in awm.plan()["tasks"]}
    outcomes = {run["summary"] for run in awm("history", "--entity=run", "--unbounded")["items"]}
    for reply in map(json.loads, replies):
        number = reply["id"]
        assert not reply["result"]["isError"]
        assert {f"{number}a", f"note{number}", str(number)} & (keys | outcomes)
    first, second = ({key[:-1] for key in keys if key.endswith(half)} for half in "ab")
    assert first == second
    assert awm.done()["accepted"]
    assert_sound(awm.database)


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_kill_during_the_first_init(program, seed):
    awm = Workspace(program)
    awm.checks(check("unit"))
    init = ("init", "--apply-template=starter-contract", "--apply-template=claude-hooks")
    moment = [awm.root / ".awm/awm-rules.yaml", awm.database][seed % 2]
    with program.start("awm", *init) as child:
        while child.poll() is None and not moment.exists():
            pass
        time.sleep(random.Random(seed).uniform(0, 0.01))
        child.kill()

    reports = awm(*init)["template_results"]

    assert not any("skipped_conflicts" in report for report in reports)
    assert len(awm.open()["rules"]) == 5
    assert_sound(awm.database)
