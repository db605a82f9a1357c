import pytest

from tests.support.model import calls, says

TURNS, COST = "AMPLIFIER_AGENT_MAX_TURNS", "AMPLIFIER_AGENT_MAX_COST_USD"
UNPRICED = {"provider": {"config": {"default_model": "unheard-of"}}}


@pytest.mark.parametrize("limit", [{TURNS: "3"}, {COST: "0.0002"}])
def test_a_limit_ends_the_turn_and_the_session_resumes(agent, program, model, limit):
    model.script(*[calls("bash", command="echo >>steps")] * 3)

    result = agent.run("--session-id", "s", env=limit)

    assert (result.returncode, result.error["code"]) == (1, "limit_reached")
    assert result.error["classification"] == "engine"
    assert (program.project / "steps").read_text() == "\n\n"
    assert "Not run" in agent.results(flags=("--session-id", "s", "--resume"))[-1]


def test_an_answer_in_the_last_allowed_reply_is_a_success(agent, model):
    model.script(calls("todo", action="list"), says("Hi."))

    assert agent.run(env={TURNS: "2"}).envelope["reply"] == "Hi."


def test_an_unknown_price_is_null_and_refuses_a_cost_limit(agent, model):
    model.script(says("Hi."))

    assert agent.run(config=UNPRICED).envelope["metadata"]["costUsd"] is None
    assert "price" in agent.run(config=UNPRICED, env={COST: "1"}).error["message"]
    assert len(model.requests) == 1


@pytest.mark.parametrize(
    "limit", [{TURNS: "0"}, {TURNS: "-1"}, {TURNS: "2.5"}, {COST: "1,50"}, {COST: "NaN"}]
)
def test_a_limit_that_is_no_number_is_refused(agent, limit):
    result = agent.run(env=limit)

    assert result.returncode == 2
    assert next(iter(limit)) in result.error["message"]
