import json
import os

import pytest

from tests.support.model import calls, says

CAREFUL = """---
mode:
  name: careful
  description: Use when: it matters
  shortcut: c
  tools:
    safe: [read_file]
    confirm:
      - todo
    block: [bash]
  default_action: allow
---
Measure twice.
"""


@pytest.mark.parametrize("name", ["plan", "brainstorm"])
def test_the_built_in_modes_block_writes_and_warn_of_the_shell(agent, program, model, name):
    shell = calls("bash", command="echo ran")
    write = calls("write_file", file_path="a", content="x")

    blocked, again, warned, passed = agent.results(
        write, write, shell, shell, flags=("--mode", name)
    )

    assert "blocked" in blocked == again
    assert "Warning" in warned
    assert passed == "ran"
    assert not os.listdir(program.project)
    assert f"# Mode: {name}" in model.requests[0].system


def test_a_mode_lasts_one_turn(agent, model):
    model.always(says("Hi."))

    first = agent.run("--session-id", "s", "--mode", "plan")
    second = agent.run("--session-id", "s", "--resume")

    assert [r.envelope["metadata"]["activeMode"] for r in (first, second)] == ["plan", None]
    assert "Mode" not in model.requests[1].system


@pytest.mark.parametrize("text", [CAREFUL, "\ufeff" + CAREFUL.replace("\n", "\r\n")])
def test_a_users_mode_sets_the_rules_and_approval_still_applies(agent, program, model, text):
    program.write(".amplifier/modes/careful.md", text)
    steps = calls("todo", action="list") + calls("write_file", file_path="a", content="")
    steps += calls("bash", command="true")

    declined = agent.results(steps, flags=("--mode", "c"), approval="-n")
    approved = agent.results(steps, flags=("--mode", "Careful"))

    assert ["declined" in result for result in declined] == [True, True, False]
    assert approved[:2] == ["The list is empty.", "Created a."]
    assert "blocked" in approved[2]
    assert "Measure twice." in model.requests[0].system


def test_users_override_modes_and_broken_ones_are_named(program):
    own = program.write(".amplifier/modes/plan.md", CAREFUL)
    home = program.write(program.home / ".amplifier/modes/plan.md", CAREFUL)
    typo = program.write(".amplifier/modes/typo.md", CAREFUL.replace("block:", "blocked:"))

    result = program("modes", "list")

    brainstorm, plan = json.loads(result.stdout)
    assert (brainstorm["name"], brainstorm["shadowed"]) == ("brainstorm", [])
    assert (plan["source"], plan["description"]) == (str(own), "Use when: it matters")
    assert [entry["source"] for entry in plan["shadowed"]] == [str(home), "builtin:modes/plan.md"]
    assert str(typo) in result.stderr


@pytest.mark.parametrize("names", ["[bash, *_file]", "[bash, write_file", '["bash", write_*],'])
def test_a_list_that_is_not_quite_yaml_still_blocks(agent, program, model, names):
    program.write(".amplifier/modes/careful.md", CAREFUL.replace("[bash]", names))

    agent.results(flags=("--mode", "careful"))

    assert {"bash", "write_file", "grep"} & set(model.requests[0].tools) == {"grep"}


@pytest.mark.parametrize(
    ("rules", "words"),
    [
        ("tools:\n  block: [bash]", "tools must be indented under mode"),
        ("  tools:\n  block: [bash]", "block must be indented under tools"),
    ],
)
def test_a_rule_at_the_wrong_depth_is_named_in_the_refusal(agent, program, rules, words):
    program.write(".amplifier/modes/a.md", f"---\nmode:\n  default_action: allow\n{rules}\n---\n")

    error = agent.run("--mode", "a").error

    assert error["code"] == "argv_mode_unknown"
    assert words in error["message"]


def test_a_warning_holds_until_the_model_has_read_it(agent, program):
    both = calls("bash", command="ls") + calls("bash", command="touch made")

    results = agent.results(both, flags=("--mode", "plan"))

    assert ["Warning" in result for result in results] == [True, True]
    assert not os.listdir(program.project)
