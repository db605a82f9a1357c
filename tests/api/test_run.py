import os
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from functools import partial
from typing import Annotated, Literal

import pytest

import amplifier_agent
from amplifier_agent import AgentError, CancelToken, TurnError
from tests.support.model import calls, fails, says
from tests.support.program import EXECUTABLE, is_running, wait_for


@pytest.fixture
def run(program, model):
    return partial(amplifier_agent.run, cwd=program.project, env=program.env)


def test_a_turn_gives_a_result_and_events_and_prints_nothing(run, model, capfd):
    model.script(calls("bash", command="echo out; echo err >&2"), says("All done."))
    events = []

    result = run("Go.", approve=True, on_event=events.append)

    assert result.reply == "All done."
    assert (result.usage.input, result.usage.output) == (20, 10)
    assert result.usage.cost == Decimal("0.00014")
    assert events[-1].type == "result/final"
    assert {event.data["sessionId"] for event in events} == {result.session_id}
    assert [e.data["result"] for e in events if e.type == "tool/completed"] == ["out\nerr"]
    assert capfd.readouterr() == ("", "")


def test_nothing_is_approved_unless_the_caller_says_so(run, model, program):
    model.script(calls("write_file", file_path="a", content="x"), says("No."))

    run("Go.")

    assert not (program.project / "a").exists()
    with pytest.raises(TypeError, match="approve"):
        run("Go.", approve="no")


def test_a_function_decides_each_approval(run, model, program):
    model.script(calls("bash", command="touch a") + calls("bash", command="touch b"), says("Ok."))

    run("Go.", approve=lambda question: question.detail == "touch b")

    assert os.listdir(program.project) == ["b"]


def test_a_session_id_continues_with_that_conversation(run, model):
    model.script(says("One."), says("Two."))

    run("Second.", session_id=run("First.").session_id, model="claude-haiku-4-5")

    assert model.requests[1].user_texts == ["First.", "Second."]
    assert model.requests[1].body["model"] == "claude-haiku-4-5"


def test_functions_are_tools(run, model):
    def stock(item: Annotated[str, "An article"], unit: Literal["kg", "t"] = "kg", n: int = 1):
        """How much is left."""
        if item == "gold":
            raise LookupError("no such article")
        return {item: f"{n} {unit}"}

    model.script(
        calls("stock", item="tin", unit="t", needless=1)
        + calls("stock", item=5)
        + calls("stock", item="gold"),
        says("Ok."),
    )

    run("Go.", tools=[stock])

    offered = model.requests[0].body["tools"][-1]
    assert offered["description"] == "How much is left."
    assert offered["input_schema"]["required"] == ["item"]
    assert offered["input_schema"]["properties"]["item"]["description"] == "An article"
    good, wrong, failed = model.requests[1].results
    assert good == '{"tin": "1 t"}'
    assert "item must be string" in wrong
    assert failed == "LookupError: no such article"


def test_a_function_that_json_cannot_call_is_refused_at_once(run, model):
    def opaque(lock: threading.Thread): ...

    for function in (opaque, lambda: 1, print):
        with pytest.raises((TypeError, ValueError)):
            run("Go.", tools=[function])
    assert not model.requests


def test_errors_are_typed(run, model):
    with pytest.raises(AgentError) as refused:
        run("Go.", provider="nobody")
    model.script(calls("todo", action="list"), fails(401))
    with pytest.raises(TurnError) as failed:
        run("Go.")

    assert refused.value.code == "config_invalid_provider_module"
    assert not isinstance(refused.value, TurnError)
    assert (failed.value.code, failed.value.usage.input) == ("provider_auth_failed", 10)


def test_cancelling_ends_the_turn_and_its_children(run, model, program):
    model.script(calls("bash", command="echo $$ >new; mv new pid; exec sleep 600"))
    token = CancelToken()
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(run, "Go.", approve=True, cancel=token)
        wait_for((program.project / "pid").exists)
        token.cancel()

    assert turn.exception().code == "cancelled"
    assert not is_running(int((program.project / "pid").read_text()))


def test_a_callbacks_own_exception_reaches_the_caller(run, model, program):
    model.script(calls("bash", command="touch a"), says("Ok."))

    with pytest.raises(ZeroDivisionError):
        run("Go.", approve=True, on_event=lambda event: 1 / 0)

    assert not (program.project / "a").exists()


def test_turns_on_several_threads_keep_to_their_own_folders(run, model, tmp_path):
    together = threading.Barrier(6, timeout=60)

    def step(request):
        if request.results:
            return says(request.results[0])
        together.wait()
        return calls("bash", command="basename $PWD")

    def turn(name):
        (tmp_path / name).mkdir()
        return run("Go.", cwd=tmp_path / name, approve=True).reply

    model.always(step)
    before = os.getcwd(), dict(os.environ)
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(turn, "abcdef")) == list("abcdef")
    assert (os.getcwd(), dict(os.environ)) == before


def test_the_api_can_be_imported_from_the_built_file(model, program):
    model.script(calls("bash", command="echo hi"), says("From the file."))
    script = (
        f"import sys; sys.path.insert(0, '{EXECUTABLE}/site-packages'); import amplifier_agent\n"
        "assert 'httpx' not in sys.modules\n"
        "print(amplifier_agent.run('Go.', approve=True).reply)"
    )
    argv = [sys.executable, "-IS", "-c", script]

    assert subprocess.check_output(argv, env=program.env, text=True) == "From the file.\n"


def test_an_error_can_come_back_from_another_process(run, model):
    model.script(fails(401))
    with pytest.raises(TurnError) as caught:
        run("Go.")

    copy = pickle.loads(pickle.dumps(caught.value))

    assert (type(copy), str(copy), vars(copy)) == (TurnError, str(caught.value), vars(caught.value))


async def decline_later(question):
    return False


@pytest.mark.parametrize("approve", [decline_later, lambda question: "no"])
def test_only_true_approves(run, model, program, approve):
    model.script(calls("write_file", file_path="a", content="x"), says("Done."))

    with pytest.raises(TypeError, match="approve"):
        run("Go.", approve=approve)

    assert not (program.project / "a").exists()


@pytest.mark.parametrize("limit", [{"max_turns": "3"}, {"max_cost": float("nan")}, {"max_cost": 0}])
def test_a_limit_that_is_no_limit_is_refused_before_the_turn(run, program, limit):
    with pytest.raises(ValueError, match="above zero"):
        run("Go.", **limit)

    assert not program.agent_home.exists()
