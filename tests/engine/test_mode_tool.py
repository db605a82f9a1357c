"""The `mode` tool."""

from contextlib import closing

import pytest

from tests.engine.test_modes import CAREFUL
from tests.engine.test_prompt_prefix import RESUME, assert_each_extends_the_last
from tests.support.model import calls, says
from tests.support.server import Server

PLAN = ("--mode", "plan")
CLEAR = calls("mode", operation="clear")
WRITE = calls("write_file", file_path="a", content="x")


def enter(name):
    return calls("mode", operation="set", name=name)


def allow_leaving(program):
    settings = program.write(program.home / "rules.json", '{"permissions": {"allow": ["mode"]}}')
    program.env["AMPLIFIER_AGENT_SETTINGS"] = str(settings)


def turn(agent, *replies, flags=PLAN, **options):
    """What the tools answered, and the mode that the envelope reports."""
    agent.model.script(*replies, says("Done."))
    result = agent.run(*flags, **options)
    assert result.error is None
    return agent.model.requests[-1].results, result.envelope["metadata"]["activeMode"]


def test_it_is_offered_only_to_those_who_use_modes(agent, program, model):
    program.write(".amplifier/modes/.keep", "")
    (refused,), _ = turn(agent, CLEAR, flags=())
    turn(agent)
    program.write(program.home / ".amplifier/modes/careful.md", CAREFUL)
    turn(agent, calls("delegate", instruction="Look."), says("Seen."), flags=())

    plain, _, planning, with_own, subagent, _ = model.requests
    assert "There is no tool" in refused
    assert [("mode" in r.tools) for r in (plain, planning, with_own, subagent)] == [0, 1, 1, 0]
    assert [b for b in with_own.cacheable_blocks if '"name": "mode"' not in b] == (
        plain.cacheable_blocks
    )


def test_it_neither_joins_nor_leaves_a_cached_list_of_tools(agent, program, model):
    turn(agent, flags=RESUME)
    own = program.write(".amplifier/modes/careful.md", CAREFUL)
    (refused,), _ = turn(agent, CLEAR, flags=(*RESUME, *PLAN))
    assert "There is no tool" in refused
    assert_each_extends_the_last(model.requests)

    turn(agent, flags=("--session-id", "other"))
    own.unlink()
    turn(agent, flags=("--session-id", "other", "--resume"))
    assert_each_extends_the_last(model.requests[-2:])


def test_the_model_enters_and_leaves_a_mode_unasked_and_keeps_the_cache(agent, program, model):
    program.write(".amplifier/modes/careful.md", CAREFUL)
    steps = calls("mode", operation="list"), enter("nope"), enter("C") + calls("bash", command="ls")
    steps += calls("mode", operation="current"), CLEAR, enter("plan")

    results, active = turn(agent, *steps, flags=(), approval="-n")

    listed, unknown, entered, shell, current, cleared, _ = results
    assert "- careful: Use when: it matters\n- plan: " in listed
    assert "one of: brainstorm, careful, plan" in unknown
    assert (entered, cleared, active) == ("The mode is careful.", "No mode is on.", "plan")
    assert "blocked in careful mode" in shell
    assert "block: bash\nconfirm: todo" in current
    assert "Measure twice." in model.requests[3].user_texts[-1]
    assert '"# Mode: careful" no longer applies' in model.requests[5].user_texts[-1]
    assert_each_extends_the_last(model.requests)


@pytest.mark.parametrize("approval", ["-n", "-y"])
def test_the_users_mode_stays_without_approval(agent, program, model, approval):
    steps = CLEAR, enter("brainstorm"), enter("plan"), calls("mode", operation="list"), WRITE

    results, active = turn(agent, *steps, approval=approval)

    assert ["declined" in result for result in results] == [True, True, False, False, False]
    assert ("blocked in plan mode" in results[-1], active) == (True, "plan")
    assert_each_extends_the_last(model.requests)


def test_a_task_stays_in_the_users_mode(program, model):
    model.script(CLEAR, WRITE, says("Planned."))

    assert program("code", *PLAN, "-p", "Plan it.").returncode == 0

    assert "blocked in plan mode" in model.requests[-1].results[-1]


def test_leaving_with_approval_brings_the_tools_for_sub_agents_too(agent, program, model):
    allow_leaving(program)

    _, active = turn(agent, CLEAR, calls("delegate", instruction="Write."), WRITE, says("Did."))

    assert ((program.project / "a").read_text(), active) == ("x", None)
    assert [("write_file" in r.tools, "# Mode" in r.system) for r in model.requests[:3]] == [
        (False, True),
        (True, False),
        (True, False),
    ]
    assert_each_extends_the_last([model.requests[1], model.requests[-1]])


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("[bash]", "[bash, mode]", ["There is no tool"] * 3),
        (
            "  shortcut: c",
            "  allow_clear: False\n  allowed_transitions: [Plan]",
            ["cannot be cleared", "are: plan", "The mode is plan."],
        ),
    ],
)
def test_a_mode_can_limit_how_it_is_left(agent, program, old, new, words):
    program.write(".amplifier/modes/careful.md", CAREFUL.replace(old, new))
    allow_leaving(program)

    results, _ = turn(agent, CLEAR, enter("brainstorm"), enter("plan"), flags=("--mode", "careful"))

    assert [word in result for word, result in zip(words, results, strict=True)] == [True] * 3


def test_a_client_of_serve_learns_the_new_mode_and_gets_its_tools_back(program, model):
    model.script(CLEAR + calls("erase"), calls("erase"))
    allow_leaving(program)

    with closing(Server(program)) as server:
        reply = server.chat(model="mode-plan", tools=[{"function": {"name": "erase"}}]).json

    assert "Make it again" in model.requests[1].results[1]
    assert (reply["activeMode"], reply["choices"][0]["finish_reason"]) == (None, "tool_calls")


@pytest.mark.parametrize("more", [(), ("--protocol-version", "9")])
def test_a_refused_turn_has_no_active_mode(agent, more):
    result = agent.run("--mode", "nope", *more)

    assert (result.returncode, result.envelope["metadata"]["activeMode"]) == (2, None)
