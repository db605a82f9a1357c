"""awm's database as release 1 of the format wrote it."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from tests.awm.workspace import Workspace, check, reviewer, task

SAMPLE = Path(__file__).parent / "samples/awm-1.db"


def lay_out(awm):
    """The project as it was when the sample's receipt was opened."""
    awm.write("src/app.py", "one\n")
    awm.write(".awm/awm-rules.yaml", "version: awm.rules.v1\nrules: [{id: r, summary: Be kind}]\n")
    awm.checks(check("unit"))
    awm.gates({"key": "verify:tests"}, reviewer())


@pytest.fixture
def awm(program):
    awm = Workspace(program)
    lay_out(awm)
    awm.write("src/app.py", "two\n")
    shutil.copy(SAMPLE, awm.database)
    return awm


def test_the_records_can_be_read(awm):
    run, plan, receipt = awm("history")["items"]

    assert (run["summary"], run["files_changed"]) == ("Did it", ["src/app.py"])
    assert (run["actor"], receipt["summary"]) == ({"harness": "sample"}, "Change the code")
    assert awm.content(plan["key"])["tasks"][0] == task("edit", "complete", outcome="Café")
    indexed = awm("fetch", "--key=project:src/app.py", "--key=project:.awm/awm-rules.yaml#r")
    assert [item["type"] for item in indexed["items"]] == ["rule", "pointer"]


def test_its_verification_and_review_still_hold_until_an_edit(awm):
    awm.receipt = awm("history")["items"][0]["receipt_id"]

    assert awm.done() == {"accepted": True, "violations": None, "run_id": 2}
    awm.write("src/app.py", "three\n")
    assert awm.issues().count("is stale") == 2


def test_a_newer_format_is_refused_and_left_alone(awm):
    with closing(sqlite3.connect(awm.database)) as database:
        database.execute("PRAGMA user_version = 2")
    before = awm.database.read_bytes()

    assert "newer release" in awm.error("context", "--task-text=x")["message"]
    assert awm.database.read_bytes() == before
