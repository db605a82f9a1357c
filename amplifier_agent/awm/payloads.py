"""Each command's payload, described once for validation, the MCP schemas and the flags."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from amplifier_agent.awm.paths import clean_path
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.validation import (
    Boolean,
    Choice,
    Field,
    Integer,
    ListOf,
    Location,
    MapOf,
    Record,
    String,
)

FIXERS = ("sync_working_tree", "index_unindexed_files", "sync_ruleset")
STAGES = ("spec_outline", "refined_spec", "implementation_plan")
EXPORTABLE = ("context", "fetch", "history", "status")

ID = String(128, "[A-Za-z0-9._:-]{8,128}")
PROJECT_ID = String(64, "[A-Za-z0-9][A-Za-z0-9._-]{1,63}")
PHASE = Choice(("plan", "execute", "review"))
KEY = String(512)
SUMMARY = String(600)
_PLAN_KEY = String(133, f"plan:{ID.pattern}")
STATUS = Choice(("pending", "in_progress", "complete", "blocked", "superseded"))
_KIND = String(64, "[a-z][a-z0-9_-]{0,63}")
_OUTCOME = String(1600)
_MAX_TEST_IDS, _MAX_FILES = 512, 100_000
_PATH = String(normalize=clean_path)
_NOTES = ListOf(String())


class CommandSpec(NamedTuple):
    summary: str
    payload: Record


def _command(
    summary: str,
    /,
    any_of: Sequence[str] = (),
    rule: Callable[[Json, Location], None] | None = None,
    **fields: Field,
) -> CommandSpec:
    project = Field(PROJECT_ID, "Default: AWM_PROJECT_ID, or the root's name.", flag="project")
    return CommandSpec(summary, Record({"project_id": project, **fields}, any_of, rule))


def _same_receipt(payload: Json, location: Location) -> None:
    if "plan_key" in payload and "receipt_id" in payload:
        agree = payload["plan_key"] == f"plan:{payload['receipt_id']}"
        location.at("plan_key").require(agree, "must be plan:<receipt_id> when both are given")


def _review_rule(payload: Json, location: Location) -> None:
    _same_receipt(payload, location)
    if payload.get("status") == "blocked" and not payload.get("run"):
        location.at("blocked_reason").require(
            "blocked_reason" in payload, "is required when blocked"
        )


def _health_rule(payload: Json, location: Location) -> None:
    checks = payload.keys() & {"include_details", "max_findings_per_check"}
    fixes = payload.keys() & {"fixers", "apply"}
    location.require(not (checks and fixes), "mixes options for checking with options for fixing")


def _history_rule(payload: Json, location: Location) -> None:
    narrowed = payload.get("scope", "all") != "all" or "kind" in payload
    location.require(
        payload["entity"] == "work" or not narrowed, "needs entity work for scope or kind"
    )


def _export_rule(payload: Json, location: Location) -> None:
    selectors = payload.keys() & EXPORTABLE
    location.require(len(selectors) == 1, f"needs exactly one of {', '.join(EXPORTABLE)}")


_TASK = Record(
    {
        "key": Field(KEY, required=True),
        "summary": Field(SUMMARY, required=True),
        "status": Field(STATUS, required=True),
        "parent_task_key": Field(KEY),
        "blocked_reason": Field(_OUTCOME),
        "outcome": Field(_OUTCOME),
    }
    | dict.fromkeys(
        ("depends_on", "acceptance_criteria", "references", "external_refs", "evidence"),
        Field(_NOTES),
    )
)
_PLAN = Record(
    {
        "title": Field(SUMMARY),
        "objective": Field(String()),
        "kind": Field(_KIND),
        "parent_plan_key": Field(_PLAN_KEY),
        "status": Field(STATUS),
        "stages": Field(Record(dict.fromkeys(STAGES, Field(STATUS)))),
        "discovered_paths": Field(
            ListOf(_PATH), "Files and folders that the task may also change."
        ),
    }
    | dict.fromkeys(
        ("in_scope", "out_of_scope", "constraints", "references", "external_refs"), Field(_NOTES)
    )
)

_ACTOR = Field(
    Record(dict.fromkeys(("harness", "model", "session_id"), Field(String(256)))), "Who is acting."
)
_RECEIPT = Field(ID, "The receipt that `context` returned.")
_RECEIPT_PLAN = Field(_PLAN_KEY, "The receipt's plan, plan:<receipt id>.")
_ROOT = Field(String(), "A folder of the project to act on.")
_RULES = Field(String(), "Read the rules from this file.")
_TAGS = Field(String(), "Read the tags from this file.")
_TESTS = Field(String(), "Read the checks from this file.")

COMMANDS = {
    "context": _command(
        "Open a receipt for a task, and get the project's rules and open plans. Do this first.",
        task_text=Field(String(), "What the task is.", required=True, source="task"),
        phase=Field(PHASE, "The phase of the work.", required=True),
        initial_scope_paths=Field(
            ListOf(_PATH), "A file or folder that the task may change.", flag="scope-path"
        ),
        tags_file=_TAGS,
        actor=_ACTOR,
    ),
    "work": _command(
        "Create or update a receipt's plan and tasks.",
        any_of=("plan_key", "receipt_id", "task_text"),
        rule=_same_receipt,
        plan_key=_RECEIPT_PLAN,
        receipt_id=_RECEIPT,
        task_text=Field(String(), "Open a receipt for this task, when none is named."),
        phase=Field(PHASE, "The phase of a receipt opened here.", default="execute"),
        plan_title=Field(SUMMARY, "The plan's title."),
        mode=Field(Choice(("merge", "replace")), "Update the plan or rebuild it.", default="merge"),
        add_discovered_paths=Field(
            ListOf(_PATH), "A file or folder to add to the scope.", flag="discovered-path"
        ),
        plan=Field(_PLAN, "The plan's fields.", source="plan"),
        tasks=Field(ListOf(_TASK), "Tasks, matched by key.", source="tasks"),
        actor=_ACTOR,
    ),
    "verify": _command(
        "Run the project's checks that the changes select.",
        any_of=("receipt_id", "plan_key", "phase", "test_ids", "files_changed"),
        rule=_same_receipt,
        receipt_id=_RECEIPT,
        plan_key=_RECEIPT_PLAN,
        phase=Field(PHASE, "Select checks for this phase. Default: the receipt's."),
        test_ids=Field(
            ListOf(String(128), _MAX_TEST_IDS, allow_empty=False),
            "Run only the checks named.",
            flag="test-id",
        ),
        files_changed=Field(
            ListOf(_PATH, _MAX_FILES, allow_empty=False),
            "The changed files, if no receipt is given.",
            flag="file-changed",
            source="files-changed",
        ),
        tests_file=_TESTS,
        tags_file=_TAGS,
        dry_run=Field(Boolean(), "Only list the selected checks."),
        actor=_ACTOR,
    ),
    "review": _command(
        "Run a review gate of the workflow, or record a review's result.",
        any_of=("receipt_id", "plan_key"),
        rule=_review_rule,
        receipt_id=_RECEIPT,
        plan_key=_RECEIPT_PLAN,
        run=Field(Boolean(), "Run the gate's command, which then decides the status."),
        key=Field(KEY, "The gate's task key.", default="review:cross-llm"),
        summary=Field(SUMMARY, "The task's summary."),
        status=Field(STATUS, "Default: complete, or blocked when a reason is given."),
        outcome=Field(_OUTCOME, "What the review found.", source="outcome"),
        blocked_reason=Field(_OUTCOME, "Why the work cannot pass."),
        evidence=Field(
            ListOf(String(), allow_empty=False),
            "Evidence to add.",
            flag="evidence",
            source="evidence",
        ),
        tags_file=_TAGS,
        actor=_ACTOR,
    ),
    "done": _command(
        "Check the scope and the gates, and record the finished work.",
        any_of=("receipt_id", "plan_key"),
        rule=_same_receipt,
        receipt_id=_RECEIPT,
        plan_key=_RECEIPT_PLAN,
        outcome=Field(_OUTCOME, "What was achieved.", required=True, source="outcome"),
        files_changed=Field(
            ListOf(_PATH),
            "The files that you changed, to compare with those detected.",
            flag="file-changed",
            source="files-changed",
        ),
        no_file_changes=Field(Boolean(), "Declare that no file changed."),
        scope_mode=Field(
            Choice(("strict", "warn")), "Refuse work with problems, or only warn.", default="warn"
        ),
        tags_file=_TAGS,
        actor=_ACTOR,
    ),
    "fetch": _command(
        "Read plans, tasks, receipts, runs, rules and indexed files by key.",
        any_of=("keys", "receipt_id"),
        keys=Field(ListOf(String(), allow_empty=False), "What to read.", flag="key", source="keys"),
        receipt_id=Field(ID, "Without keys, read this receipt's plan."),
        expected_versions=Field(
            MapOf(String(), String(128)),
            "The version that you hold of each key.",
            source="expected-versions",
        ),
    ),
    "history": _command(
        "List or search plans, receipts and runs, newest first.",
        rule=_history_rule,
        entity=Field(Choice(("all", "work", "receipt", "run")), "What to list.", default="all"),
        query=Field(String(), "Text to look for, in any letter case.", source="query"),
        scope=Field(Choice(("current", "deferred", "completed", "all")), "Which plans to list."),
        kind=Field(_KIND, "Only plans of this kind."),
        limit=Field(Integer(1, 100), "The most items to list.", default=20),
        unbounded=Field(Boolean(), "List every item."),
    ),
    "init": _command(
        "Create the .awm folder, index the project and apply templates.",
        project_root=_ROOT,
        apply_templates=Field(
            ListOf(String(128), allow_empty=False), "Templates to apply.", flag="apply-template"
        ),
        persist_candidates=Field(Boolean(), "Write the list of indexed files."),
        respect_gitignore=Field(Boolean(), "Leave out what git ignores.", default=True),
        output_candidates_path=Field(String(), "Write the list of indexed files here."),
        rules_file=_RULES,
        tags_file=_TAGS,
    ),
    "sync": _command(
        "Bring the index of files and rules up to date.",
        mode=Field(
            Choice(("changed", "full", "working_tree")),
            "The files of a range, all of them, or the uncommitted ones.",
            default="changed",
        ),
        git_range=Field(String(), "The commits for mode changed. Default: HEAD~1..HEAD."),
        project_root=_ROOT,
        insert_new_candidates=Field(Boolean(), "Index files that are new.", default=True),
        rules_file=_RULES,
        tags_file=_TAGS,
    ),
    "health": _command(
        "Find drift in the index and the plans, or fix the index.",
        rule=_health_rule,
        include_details=Field(Boolean(), "List samples of each finding. Default: true."),
        max_findings_per_check=Field(Integer(1, 500), "The most samples. Default: 100."),
        fixers=Field(
            ListOf(Choice((*FIXERS, "all")), allow_empty=False), "Fixers to use.", flag="fix"
        ),
        apply=Field(Boolean(), "Apply the fixes. With no fixer named, all of them."),
        project_root=_ROOT,
        rules_file=_RULES,
        tags_file=_TAGS,
    ),
    "status": _command(
        "Show the project's set-up and what it lacks.",
        project_root=_ROOT,
        rules_file=_RULES,
        tags_file=_TAGS,
        tests_file=_TESTS,
        workflows_file=Field(String(), "Read the gates from this file."),
        task_text=Field(String(), "Preview the context for this task.", source="task"),
        phase=Field(PHASE, "The phase of that preview.", default="execute"),
    ),
}
COMMANDS["export"] = _command(
    "Render the result of context, fetch, history or status as JSON or Markdown.",
    (),
    _export_rule,
    format=Field(Choice(("json", "markdown")), "The form of the content.", required=True),
    **{name: Field(COMMANDS[name].payload, f"A payload of {name}.") for name in EXPORTABLE},
)
