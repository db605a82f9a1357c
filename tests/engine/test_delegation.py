import os
import re
import threading

import pytest

from tests.support.model import calls, fails, says


def child_id(result):
    return re.search(r"session_id: ([\w-]+)", result)[1]


def test_a_sub_agent_works_apart_and_its_tokens_count(agent, model):
    model.script(
        calls("delegate", agent="explorer", instruction="Look around."),
        calls("bash", command="echo inside"),
        says("Found it."),
        says("Done."),
    )

    result = agent.run(prompt="The whole task.")

    _, child, _, parent = model.requests
    assert child.user_texts == ["Look around."]
    assert "explorer" in child.system
    assert "delegate" in set(parent.tools) - set(child.tools)
    assert [text.partition("\n")[0] for text in parent.results] == ["Found it."]
    assert result.envelope["metadata"]["tokensIn"] == 40
    started = [e["params"] for e in result.events if e["method"] == "tool/started"]
    assert [params.get("agentName") for params in started] == [None, "explorer"]
    assert [event["method"] for event in result.events].count("result/final") == 1


@pytest.mark.parametrize(
    ("name", "config", "expected"),
    [
        ("explorer", {}, "claude-haiku-5-5"),
        ("architect", {}, "claude-opus-5-5"),
        ("self", {}, "claude-sonnet-5-5"),
        ("explorer", {"default_model": "mine"}, "mine"),
    ],
)
def test_the_role_picks_the_model_unless_the_config_does(agent, model, name, config, expected):
    delegate = calls("delegate", agent=name, instruction="x")

    agent.results(delegate, says("Ok."), config={"provider": {"config": config}})

    assert model.requests[1].body["model"] == expected


def test_every_agent_has_instructions_of_its_own(agent, model):
    names = ["self", "explorer", "architect", "builder", "debugger", "git-ops", "researcher"]

    agent.results(
        *(step for n in names for step in (calls("delegate", agent=n, instruction="x"), says("Ok")))
    )

    assert len({request.system for request in model.requests[1::2]}) == len(names)


def test_several_in_one_reply_run_side_by_side(agent, model):
    together = threading.Barrier(3, timeout=60)

    def child(request):
        together.wait()
        return says(request.user_texts[0].upper())

    a, b, c = (calls("delegate", instruction=word) for word in "abc")

    assert [result[0] for result in agent.results(a + b + c, child, child, child)] == list("ABC")


def test_a_later_turn_continues_with_an_earlier_sub_agent(agent, model):
    flags = ("--session-id", "s", "--resume")
    first = calls("delegate", agent="debugger", instruction="one")
    earlier = child_id(agent.results(first, says("1"), flags=flags)[0])

    results = agent.results(
        calls("delegate", instruction="two", session_id=earlier),
        says("2"),
        calls("delegate", instruction="three", session_id="../s"),
        flags=flags,
    )

    assert model.requests[4].user_texts == ["one", "two"]
    assert "debugger" in model.requests[4].system
    assert "no sub-agent" in results[-1]


@pytest.mark.parametrize(
    ("options", "word"), [({"approval": "-n"}, "declined"), ({"flags": ("--mode", "plan")}, "plan")]
)
def test_a_sub_agent_obeys_the_approval_and_the_mode(agent, program, model, options, word):
    write = calls("write_file", file_path="a", content="x")

    agent.results(calls("delegate", instruction="x"), write, says("No."), **options)

    assert word in model.requests[2].results[0]
    assert not os.listdir(program.project)


def test_a_sub_agent_cannot_outrun_the_limit(agent, model):
    model.script(calls("delegate", instruction="x"))
    model.always(calls("todo", action="list"))

    result = agent.run(env={"AMPLIFIER_AGENT_MAX_TURNS": "4"})

    assert (result.error["code"], len(model.requests)) == ("limit_reached", 4)


def test_a_sub_agents_failure_is_a_result(agent):
    (result,) = agent.results(calls("delegate", instruction="x"), fails(400, "no such model"))

    assert "did not finish" in result
    assert "no such model" in result


def test_a_blank_agent_is_the_default_and_a_blank_instruction_starts_none(agent):
    blank, plain = agent.results(
        calls("delegate", instruction=" "),
        calls("delegate", instruction="Look.", agent="", session_id=""),
        says("Seen."),
    )

    assert "instruction is empty" in blank
    assert plain.startswith("Seen.")


def test_a_sub_agent_gets_only_the_tools_and_instructions_of_its_job(program, model):
    schema = program.write("schema.json", '{"type": "integer"}')
    model.script(
        calls("delegate", agent="explorer", instruction="Look."),
        calls("write_file", file_path="made", content=""),
        says("Seen."),
        calls("delegate", agent="builder", instruction="Build."),
        says("Built."),
        says("1"),
    )

    result = program("code", "-p", "Do it.", "--check", "test -d .", "--output-schema", schema)

    parent, _, explorer, _, builder, _ = model.requests
    assert result.returncode == 0
    assert explorer.tools == ["read_file", "grep", "glob", "load_skill"]
    assert "There is no tool" in explorer.results[0]
    assert set(parent.tools) - set(builder.tools) == {"delegate"}
    assert ["test -d ." in r.system for r in (parent, explorer, builder)] == [True, False, True]
    assert ["JSON Schema" in r.system for r in (parent, explorer, builder)] == [True, False, False]


def test_a_users_agent_has_its_own_prompt_and_tools(agent, program, model):
    settings = "name: Code Reviewer\ndescription: Reviews.\ntools: Read, Bash(git:*), grep, Write"
    text = f"---\n{settings}\ndisallowedTools: [Write]\n---\nBe strict."
    program.write(".claude/agents/team/reviewer.md", text)
    program.write(".claude/agents/notes.md", "No front matter.")
    model.script(calls("delegate", instruction="Review.", agent="code-reviewer"))
    model.script(calls("write_file", file_path="a", content=""), says("Fine."), says("Done."))

    (warning,) = agent.run().warnings

    parent, child, after_write, _ = model.requests
    assert "notes.md" in warning
    assert "- code-reviewer: Reviews." in parent.system
    assert "Be strict." in child.system
    assert child.tools == ["read_file", "bash", "grep"]
    assert "no tool" in after_write.results[0]
    assert not (program.project / "a").exists()
