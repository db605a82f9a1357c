"""Each request extends the one before it, so that the provider's prompt cache keeps working."""

import json
import subprocess
from contextlib import closing
from itertools import pairwise

from tests.checks.test_gate import RULES, TESTS
from tests.formats.record_sessions import asks_subagent_again, record_compaction, resuming
from tests.support.model import KEY, calls, says
from tests.support.server import Server, said

RESUME = resuming("s")
STEP = calls("glob", pattern="*.md")


def assert_each_extends_the_last(requests):
    assert len(requests) > 1
    for earlier, later in pairwise(request.cacheable_blocks for request in requests):
        assert later[: len(earlier)] == earlier


def test_a_new_day_an_edited_agents_md_and_a_mode_arrive_as_notes(agent, program, model):
    def turn(prompt, *flags, zone="EAST-14"):
        model.script(STEP, says("Done."))
        assert not agent.run(*RESUME, *flags, prompt=prompt, env={"TZ": zone}).error
        return model.requests[-1].user_texts

    program.write("AGENTS.md", "Use tabs.")
    assert turn("One.") == ["One."]
    assert turn("Two.") == ["One.", "Two."]
    program.write("AGENTS.md", "Use spaces.")
    edited = turn("Three.")[-2]
    planning = turn("Four.", "--mode", "plan")[-2]
    (program.project / "AGENTS.md").unlink()
    removed = turn("Five.")[-2]
    next_day = turn("Six.", zone="WEST+12")[-2]
    assert turn("Seven.", zone="WEST+12")[-2] == "Six."

    assert_each_extends_the_last(model.requests)
    assert "Use spaces." in edited
    assert "Date" not in edited
    assert "# Mode: plan" in planning
    assert "write_file" in planning
    assert 'AGENTS.md" no longer applies' in removed
    assert '"# Mode: plan" no longer applies' in removed
    assert "Date: " in next_day
    assert "no longer" not in json.dumps(agent.transcript("s"))
    assert "no longer" not in program("sessions", "export", "s").stdout


def test_a_tool_that_stays_listed_is_still_blocked(agent, program, model):
    agent.results(flags=RESUME)

    write = calls("write_file", file_path="a", content="x")
    (result,) = agent.results(write, flags=(*RESUME, "--mode", "plan"))

    assert "write_file" in model.requests[-1].tools
    assert "blocked" in result
    assert not (program.project / "a").exists()


def test_a_new_list_of_tools_gets_the_current_system_prompt(agent, program, model):
    agent.results(flags=(*RESUME, "--mode", "plan"))
    program.write("AGENTS.md", "Use tabs.")
    agent.results(flags=(*RESUME, "--mode", "plan"))
    agent.results(flags=RESUME)
    agent.results(flags=RESUME)

    assert "Use tabs." in model.requests[2].system
    assert model.requests[2].user_texts == ["Do it."] * 3
    assert_each_extends_the_last(model.requests[2:])


def test_compaction_moves_the_changes_into_the_system_prompt(agent, program, model):
    program.write("AGENTS.md", "Use tabs.")
    agent.results(flags=RESUME)
    program.write("AGENTS.md", "Use spaces.")
    record_compaction(agent, "s")
    program.write("AGENTS.md", "Use both.")
    agent.results(flags=RESUME)

    compacted, resumed = model.requests[-2:]
    assert "Use spaces." in compacted.system
    assert b"Use tabs." not in compacted.raw
    assert "Use both." in resumed.user_texts[-2]
    assert_each_extends_the_last([compacted, resumed])


def test_a_sub_agent_that_is_continued_keeps_its_prefix(agent, program, model):
    agent.results(calls("delegate", instruction="Look."), says("Seen."), flags=RESUME)
    program.write("AGENTS.md", "Use tabs.")
    agent.results(asks_subagent_again("Again."), says("Seen."), flags=RESUME)

    first, second = (request for request in model.requests if "delegate" not in request.tools)
    assert_each_extends_the_last([first, second])
    assert "Use tabs." in second.user_texts[1]


def test_a_gate_s_changed_rules_arrive_as_a_note(agent, program, model):
    subprocess.run(["git", "init", "-q", program.project], check=True)
    program.write(".awm/awm-tests.yaml", TESTS)
    program.write("src/answer", "42")

    for rules in (RULES, RULES, RULES.replace("kind to", "fair to")):
        program.write(".awm/awm-rules.yaml", rules)
        model.script(says("Done."))
        assert not agent.run(*RESUME, env={"AMPLIFIER_AGENT_GATE": 1}).error

    assert_each_extends_the_last(model.requests)
    assert "Be fair to the reader." in "".join(model.requests[-1].user_texts)


def test_a_key_in_agents_md_is_not_stored(agent, program):
    program.write("AGENTS.md", f"Our key is {KEY}.")

    agent.results(flags=RESUME)

    log = (agent.session("s") / "log.ndjson").read_text()
    assert "Our key is" in log
    assert KEY not in log


def test_a_client_of_serve_gets_the_current_system_prompt_and_no_notes(program, model):
    model.always(says("Hi."))

    with closing(Server(program)) as server:
        server.chat("One.", headers={"X-Session-Id": "s"})
        program.write("AGENTS.md", "Use tabs.")
        server.chat("One.", said("Hi."), "Two.", headers={"X-Session-Id": "s"})

    assert "Use tabs." in model.requests[1].system
    assert model.requests[1].user_texts == ["One.", "Two."]
