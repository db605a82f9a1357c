"""Receipts, rules, tags and settings."""

import json

import pytest

from tests.awm.workspace import task

RULES = """\
version: awm.rules.v1
rules:
  - id: b
    summary: Short
    content: The long form
    tags: [Invoice]
  - title: No id
    enforcement: soft
"""


def test_rules_come_from_both_files_and_tags_are_canonical(awm):
    awm.write(".awm/awm-rules.yaml", RULES)
    awm.write("awm-rules.yaml", "version: awm.rules.v1\nrules: [{id: a, content: At the root}]\n")
    awm.write(
        ".awm/awm-tags.yaml", "version: awm.tags.v1\ncanonical_tags: {billing: [invoice, ui]}"
    )

    receipt = awm.open(text="Fix the UI in api/routes.py")

    named, unnamed, at_root = receipt["rules"]
    assert named == {
        "rule_id": "b",
        "key": "project:.awm/awm-rules.yaml#b",
        "summary": "Short",
        "enforcement": "hard",
        "content": "The long form",
    }
    assert len(unnamed["rule_id"]) == len("rule-") + 16 and "content" not in unnamed
    assert (at_root["key"], at_root["summary"]) == ("project:awm-rules.yaml#a", "At the root")
    assert receipt["_meta"]["resolved_tags"] == [
        *("backend", "billing", "canonical-rule"),
        *("enforcement-hard", "enforcement-soft", "governance"),
    ]


def test_a_receipt_is_reopened_only_on_the_same_files_and_commit(awm):
    def receipt(*flags):
        return awm.open(*flags)["_meta"]["receipt_id"]

    first = receipt()
    assert receipt("--actor-model=other") == first
    awm.commit()
    second = receipt()
    awm.write("src/app.py", "two\n")

    assert len({first, second, receipt("--phase=plan"), receipt()}) == 4
    (entry,) = awm.content(f"receipt:{awm.receipt}")["baseline_paths"]
    sha256_of_two = "27dd8ed44a83ff94d557f9fd0412ed5a8cbca69ea04922d88c01184a07300a5a"
    assert entry == {"path": "src/app.py", "deleted": False, "content_hash": sha256_of_two}


def test_open_plans_are_offered(awm):
    assert awm.open()["plans"][0]["key"] == f"plan:{awm.receipt}"
    awm.work("--plan-title=Under way", "--tasks-json", [task("a", "in_progress")])
    awm("work", "--task-text=Finished", "--tasks-json", [task("a", "complete")])

    (plan,) = awm.open(text="Something else")["plans"]

    assert (plan["summary"], plan["status"]) == ("Under way", "in_progress")


@pytest.mark.parametrize("path", ["/etc", ".", "../up", "a/../..", "C:\\x"])
def test_scope_paths_stay_inside(awm, path):
    error = awm.error("context", "--task-text=x", "--scope-path", path)

    assert error["code"] == "INVALID_PAYLOAD" and "initial_scope_paths[0]" in error["message"]


def test_project_id_comes_from_the_flag_the_environment_dotenv_or_the_folder(awm):
    def project(*flags, **options):
        return awm.open(*flags, **options)["_meta"]["project_id"]

    assert project(cwd=awm.root / "src") == "project"
    awm.write(".env", "\ufeffSECRET=1\r\nexport AWM_PROJECT_ID='from-file' # ours\r\n")
    assert project(cwd=awm.program.home, env={"AWM_PROJECT_ROOT": awm.root / "src"}) == "from-file"
    assert project(env={"AWM_PROJECT_ID": "from-env"}) == "from-env"
    assert project("--project=from-flag", env={"AWM_PROJECT_ID": "from-env"}) == "from-flag"
    assert awm.error("work", "--receipt-id", awm.receipt)["code"] == "NOT_FOUND"


def test_actor_flags_override_variables_which_override_detection(awm):
    awm.open()
    env = {"CLAUDECODE": "1", "AWM_ACTOR_MODEL": "m", "AWM_ACTOR_SESSION": "s"}
    awm.done("--actor-session=mine", env=env)
    awm.done(env={"CLAUDECODE": "1", "AWM_ACTOR_HARNESS": "other"})
    awm.done()

    actors = [item.get("actor") for item in awm("history", "--entity=run")["items"]]

    first = {"harness": "claude-code", "model": "m", "session_id": "mine"}
    assert actors == [None, {"harness": "other"}, first]


def test_logs_are_quiet_unless_asked_for(awm):
    assert awm.raw("history").stderr == ""
    assert json.loads(awm.raw("history", env={"AWM_LOG_LEVEL": "info"}).stderr)["level"] == "info"
    assert (
        awm.raw("history", env={"AWM_LOG_LEVEL": "debug", "AWM_LOG_SINK": "discard"}).stderr == ""
    )
