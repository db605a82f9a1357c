import json
import os
from pathlib import Path

import pytest

from amplifier_agent.app import load_settings
from amplifier_agent.bundle.locations import SettingsChoice, approvals_path
from tests.code.person import Person, at_prompt
from tests.mcp_client.conftest import Mcp
from tests.support.model import calls, says

HOOKS = {"SessionStart": [{"hooks": [{"type": "command", "command": "touch hooked"}]}]}


def trust_project(program):
    settings = load_settings(SettingsChoice(discover=True), str(program.project), program.env)
    settings.trust(settings.untrusted)


@pytest.mark.parametrize(
    "name", [".amplifier/settings.json", ".claude/settings.json", ".claude/settings.local.json"]
)
def test_a_projects_file_is_in_force_while_it_holds_what_was_trusted(program, model, name):
    model.always(says("Done."))
    marker = program.project / "hooked"

    def runs_hook(**document):
        program.write(name, json.dumps({"hooks": HOOKS, **document}))
        marker.unlink(missing_ok=True)
        stderr = program("code", "-p", "Go.").stderr
        assert stderr.count(f"Not in force: the project's {name}.") == (0 if marker.exists() else 1)
        return marker.exists()

    assert not runs_hook()
    trust_project(program)
    assert runs_hook(theme="dark")
    assert not runs_hook(permissions={"allow": ["Bash"]})


def test_run_reads_no_file_unasked(agent, program, model):
    program.write(program.agent_home / "settings.json", json.dumps({"hooks": HOOKS}))
    program.write(".claude/settings.json", json.dumps({"hooks": HOOKS}))
    trust_project(program)
    model.always(says("Done."))

    assert agent.run().warnings == []
    assert not (program.project / "hooked").exists()


def test_mcp_json_is_read_once_trusted_and_its_servers_still_need_approval(agent, program, model):
    mcp = Mcp(agent)
    mcp.declare(".mcp.json", one=mcp.quirky("a"))
    model.always(says("Done."))

    program("code", "-p", "Go.")
    trust_project(program)
    program("code", "-n", "-p", "Go.")
    agent.run()
    assert not mcp.recorded("pid")

    program("code", "-p", "Go.")
    assert "mcp_one_a" in model.requests[-1].tools


def test_an_mcp_json_that_the_user_names_is_not_called_untrusted(agent, program, model):
    mcp = Mcp(agent)
    program.env["AMPLIFIER_MCP_CONFIG"] = str(mcp.declare(".mcp.json", one=mcp.quirky("a")))
    model.script(says("Done."))

    assert "Not in force" not in program("code", "-p", "Go.").stderr
    assert "mcp_one_a" in model.requests[-1].tools


def test_the_default_model_gives_way_to_a_flag(program, model):
    program.write(program.agent_home / "settings.json", '{"model": "claude-mine"}')
    program.write(".claude/settings.json", '{"model": "opus"}')
    model.always(says("Done."))

    assert "Not in force" not in program("code", "-p", "Go.").stderr
    program("code", "--model", "claude-flag", "-p", "Go.")

    assert [request.body["model"] for request in model.requests] == ["claude-mine", "claude-flag"]


def test_a_file_as_people_type_it(program, model):
    text = '\ufeff// Mine.\r\n{"Permissions": {"Deny": " bash( touch  a ) ",}}\r\n'
    program.write(program.agent_home / "settings.json", text)
    model.script(calls("bash", command="touch a"), says("Done."))

    program("code", "-p", "Go.")

    assert "denies" in model.requests[-1].results[0]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ('{"permissions": {"deny": ["Bash(rm"]}}', 2, "'Bash(rm' is invalid"),
        ('{"permissions": ["Bash"]}', 2, "permissions must be an object"),
        ('{"permissions": {\n"deny": [}}', 2, "line 2"),
        ('{"provider": "openia"}', 2, "'openia' is not one of"),
        ('{"permissions": {"allow": ["Bash(ls"]}}', 0, "'Bash(ls' is invalid"),
        ('{"permissions": {"denied": ["Bash"]}}', 0, "permissions.denied does nothing"),
        ('{"permissions": {"deny": ["Shell(rm)"]}}', 0, "Shell(rm) names no known tool"),
        ('{"deny": ["Bash"]}', 0, "deny does nothing"),
        ('{"permissions": {"deny": ["Bash(rm:*, mv:*)"]}}', 0, "is read as one pattern"),
        ('{"permissions": {"deny": ["Bash"]}, "permissions": {}}', 0, "occurs twice"),
        ('{"permissions": {"defaultMode": "plan"}}', 0, "defaultMode does nothing"),
        ('{"env": {"A": "b"}}', 0, "env does nothing"),
    ],
)
def test_a_mistake_is_named(program, model, text, status, message):
    path = program.write(program.agent_home / "settings.json", text)
    model.always(says("Done."))

    result = program("code", "-p", "Go.")

    assert result.returncode == status
    assert message in result.stderr
    assert str(path) in result.stderr


def test_a_projects_broken_or_linked_file_stops_nothing(program, model):
    program.write(".claude/settings.json", "{")
    (program.project / ".mcp.json").symlink_to(program.write("../outside.json", "{}"))
    os.mkfifo(program.project / ".claude/settings.local.json")
    model.script(says("Done."))

    result = program("code", "-p", "Go.")

    assert result.returncode == 0
    assert all(why in result.stderr for why in ("not valid JSON", "leads out", "not a file"))


def test_the_first_format_of_stored_approvals_opens(program, model):
    sample = (Path(__file__).parents[1] / "formats/samples/approvals-1.json").read_text()
    path = approvals_path(str(program.project), program.env)
    program.write(path, sample.replace("/project/", f"{program.project}/"))
    program.write(".claude/settings.json", '{"permissions": {"allow": ["Bash(mkdir:*)"]}}')
    model.script(calls("bash", command="mkdir a && touch a/b"), says("Done."))

    program("code", "-n", "-p", "Go.")

    assert (program.project / "a/b").exists()
    program.write(path, sample.replace('"format": 1', '"format": 2'))
    assert "newer" in program("code", "-p", "Go.").stderr


def test_a_conversation_asks_for_trust_until_it_is_given(program, model):
    program.write(".claude/settings.json", json.dumps({"hooks": HOOKS}))
    program.write(".claude/commands/greet.md", "Greet $0.")
    model.always(says("Done."))

    for answer in ("", "y"):
        with Person(program) as person:
            assert "SessionStart runs: touch hooked" in person.sees("Trust them?")
            person.says(answer)
            assert ("Not in force" in person.says("Go.")) == (answer != "y")
            assert (program.project / "hooked").exists() == (answer == "y")
    with at_prompt(program) as person:
        assert "/greet" in person.says("/help")
        person.says("/greet you")

    assert "Trust" not in person.greeting
    assert model.requests[-1].user_texts[-1] == "Greet you."


def test_always_stores_a_narrow_rule_outside_the_project(program, model):
    model.script(calls("bash", command="touch a"), calls("bash", command="touch b"), says("Done."))
    model.script(calls("bash", command="touch c") + calls("bash", command="mkdir d"), says("Done."))

    with at_prompt(program) as person:
        assert "[a]lways for Bash(touch:*)" in person.is_asked("Go.")
        person.says("a")
    program("code", "-n", "-p", "Go.")

    assert sorted(os.listdir(program.project)) == ["a", "b", "c"]


def test_a_task_names_a_command_that_does_not_exist(program, model):
    model.always(says("Done."))

    assert "no command /deploy" in program("code", "-p", "/deploy now").stderr
    assert "no command" not in program("code", "-p", "/src/a.py fails").stderr
