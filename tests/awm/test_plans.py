"""`work`, and reading what is stored with `fetch` and `history`."""

from tests.awm.workspace import task


def test_merge_keeps_what_is_not_given(awm):
    awm.open()
    stuck = task("b", "blocked", blocked_reason="Waiting", references=["z", " a ", "z"])
    plan = {"title": "T", "kind": "feature", "constraints": ["one"]}
    first = awm.work("--plan-json", plan, "--tasks-json", [stuck, task("a", "complete")])
    awm.work("--plan-json", {"title": "", "constraints": ["two"]}, "--tasks-json", [task("b")])

    key = f"plan:{awm.receipt}"
    assert first == {"plan_key": key, "plan_status": "blocked", "updated": 2, "task_count": 2}
    plan = awm.plan()
    assert (plan["title"], plan["constraints"], plan["status"]) == ("T", ["two"], "pending")
    assert plan["tasks"] == [task("a", "complete"), task("b", references=["a", "z"])]


def test_replace_rebuilds_all_but_the_verification(awm):
    awm.open()
    awm.work("--plan-title=Old", "--tasks-json", [task("old")])
    awm.verify()

    awm.work("--mode=replace", "--tasks-json", [task("new")])

    plan = awm.plan()
    assert "title" not in plan
    statuses = [(entry["key"], entry["status"]) for entry in plan["tasks"]]
    assert statuses == [("new", "pending"), ("verify:tests", "complete")]


def test_closed_tasks_close_the_plan_and_its_stages(awm):
    awm.open()
    told = ("--plan-json", {"status": "in_progress"})
    assert awm.work(*told, "--tasks-json", [task("a")])["plan_status"] == "in_progress"

    closed = [task("a", "superseded"), task("stage:refined-spec", "complete")]
    assert awm.work(*told, "--tasks-json", closed)["plan_status"] == "complete"
    assert awm.plan()["stages"]["refined_spec"] == "complete"


def test_fetch_reports_misses_and_changed_versions(awm):
    awm.open()
    awm.work("--tasks-json", [task("a#1")])
    (held,) = awm.on_receipt("fetch")["items"]
    expect = ("--expect", f"{held['key']}={held['version']}")
    assert "version_mismatches" not in awm.on_receipt("fetch", *expect)
    awm.work("--plan-title=Renamed")

    keys = [f"task:{held['key']}#a#1", "run:" + "9" * 30, "project:src/app.py"]
    result = awm("fetch", "--key", held["key"], "--keys-json", keys, *expect)

    assert [item["type"] for item in result["items"]] == ["plan", "task"]
    assert result["not_found"] == sorted(keys[1:])
    assert result["version_mismatches"][0]["expected"] == held["version"]


def test_history_filters_and_searches(awm):
    def found(*flags, **options):
        return [(i["entity"], i["summary"]) for i in awm("history", *flags, **options)["items"]]

    awm.open(text="Straße 100%")
    awm.work(
        "--plan-json", {"title": "Roads", "kind": "epic"}, "--tasks-json", [task("a", "blocked")]
    )
    awm.open(text="Second")
    awm.write("src/Bridge.py", "new\n")
    awm.on_receipt("done", "--outcome=Built")

    everything = [
        ("run", "Built"),
        ("receipt", "Second"),
        ("work", "Roads"),
        ("receipt", "Straße 100%"),
    ]
    assert found() == found("--limit=1", "--unbounded") == everything
    assert found("--limit=1", env={"AWM_UNBOUNDED": "true"}) == everything
    assert found("--limit=1") == found("--query=bridge") == everything[:1]
    assert found("--query=STRASSE") == found("--query=%") == everything[2:]
    assert found("--entity=work", "--scope=deferred", "--kind=epic") == [("work", "Roads")]
    assert found("--entity=work", "--scope=current") == found("--entity=work", "--kind=x") == []
    assert awm.error("history", "--kind=epic")["code"] == "INVALID_PAYLOAD"
    run, receipt, plan, _ = awm("history")["items"]
    assert (run["files_changed"], receipt["status"]) == (
        ["src/Bridge.py"],
        "accepted_with_warnings",
    )
    assert (plan["scope"], plan["task_counts"]["blocked"]) == ("deferred", 1)
