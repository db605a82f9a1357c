import pytest

from tests.support.model import calls

MISSING = calls("read_file", file_path="missing")


@pytest.mark.parametrize(
    "step",
    [
        MISSING,
        calls("todo", action="list") + MISSING + MISSING,
        calls("bash", command="seq 9000; false"),
        calls("bash", command="echo 1 failed in 0.${RANDOM}s; false"),
    ],
    ids=["alone", "among other calls", "with long output", "with a duration"],
)
def test_a_call_that_keeps_failing_is_warned_of_and_ends_the_turn(agent, model, step):
    model.always(step)

    result = agent.run("--session-id", "s")

    assert result.returncode == 1
    assert "10 times without progress" in result.error["message"]
    warned = ["failed the same way" in "".join(request.results) for request in model.requests]
    assert warned == [False] * 3 + [True] * 7
    assert agent.results(flags=("--session-id", "s", "--resume"))


def test_two_failing_calls_in_turn_end_the_turn(agent, model):
    model.script(*[MISSING, calls("bash", command="false")] * 20)

    assert "without progress" in agent.run().error["message"]


def test_polling_with_progress_and_retrying_after_a_change_are_no_loop(agent):
    poll = calls("bash", command="echo >> count; wc -l count; false")
    attempts = [
        step for n in range(12) for step in (calls("bash", command=f"echo {n} > f"), MISSING)
    ]

    results = agent.results(*[poll] * 12, *attempts, *[calls("bash", command="true")] * 12)

    assert len(results) == 48
    assert "the same way" not in "".join(results)
