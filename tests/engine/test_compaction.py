import itertools
import os
import random

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.events import Compacted
from amplifier_agent.core.messages import Message, Text, ToolCall, tool_message, user_message
from amplifier_agent.engine.compaction import Compaction
from amplifier_agent.engine.conversation import CompactionState, Conversation
from amplifier_agent.store.log import History
from tests.support.model import calls, fails, says

TASK = "Count the sheep.\n  Keep *this* wording, é and all."
RESUME = ("--session-id", "s", "--resume")


def long_work(model, steps, step, summary):
    numbers = itertools.count(1)

    def answer(request):
        if not request.tools:
            return summary
        return step if next(numbers) <= steps else says("All counted.")

    model.token_limit = 37_500
    model.always(answer)


@pytest.mark.parametrize("summary", [says("So far, sheep."), fails(400, "prompt is too long")])
def test_hundreds_of_steps_finish_on_a_server_with_a_small_window(agent, program, model, summary):
    program.write("field", "sheep " * 300)
    read = calls("bash", command="cat field; echo and more")
    long_work(model, 200, says("Counting on. " * 20) + read + read, summary)

    result = agent.run(*RESUME, prompt=TASK)

    assert result.envelope["reply"] == "All counted."
    working = [request for request in model.requests if request.tools]
    assert all(TASK in request.user_texts for request in working)
    assert all(len(request.results[-1]) > 1800 for request in working[1:])
    assert 1 <= len(model.requests) - len(working) <= 20
    assert "summary" in working[-1].user_texts[-1]
    stored = [m["content"] for m in agent.transcript("s") if m["role"] == "tool"]
    assert stored == [working[1].results[0]] * 400
    assert "So far" not in "".join(
        event["params"]["text"] for event in result.events if event["method"] == "result/delta"
    )


def test_old_results_are_shortened_first_and_stay_so_on_resuming(agent, program, model):
    program.write("field", "sheep\n" * 1500)
    long_work(model, 12, calls("bash", command="cat -n field", full_output=True), None)
    config = {"provider": {"config": {"context_window": 30_000}}}

    assert agent.run(*RESUME, config=config).error is None
    assert agent.run(*RESUME).error is None

    *_, last, resumed = model.requests
    assert all(request.tools and request.tokens < 30_000 for request in model.requests)
    assert "left out" in last.results[0]
    assert "left out" not in last.results[-1]
    assert resumed.results == last.results


def test_one_reply_with_more_results_than_fit_is_cut_down(agent, program, model):
    program.write("field", ("sheep " * 100 + "\n") * 80)
    reads = sum([calls("read_file", file_path="field")] * 9, says("Reading."))
    long_work(model, 1, reads, says("Sheep."))

    assert agent.run().error is None
    assert len(model.requests[-1].results) == 9


def test_a_task_that_cannot_fit_fails_and_does_not_spoil_the_session(agent, program, model):
    long_work(model, 0, None, says("A huge request."))
    huge = program.write("huge", "word " * 100_000)

    failed = agent.run(*RESUME, "--prompt-file", huge, prompt=None)

    assert "too long" in failed.error["message"]
    assert agent.run(*RESUME, prompt="Something small.").error is None


class NoModel:
    def complete(self, *arguments):
        raise AgentError("provider_error", "down")


@pytest.mark.parametrize("seed", range(int(os.environ.get("KILL_ROUNDS", 40))))
def test_compaction_keeps_the_task_and_calls_with_their_results(seed):
    chance, ids = random.Random(seed), itertools.count()

    def words():
        return "w" * chance.choice([1, 50, 500, 5000, 40_000])

    conversation = Conversation(History(), lambda event: None)
    compaction = Compaction(conversation, NoModel(), 60_000, lambda event: None, CancelToken())
    for step in range(60):
        if not step or chance.random() < 0.1:
            conversation.add(task := user_message(f"task {step}"), is_task=True)
        asked = [ToolCall(str(next(ids)), "t", {"a": words()}) for _ in range(chance.randrange(4))]
        conversation.add(Message("assistant", (Text(words()), *asked)))
        for call in asked:
            conversation.add(tool_message(call, words()))
        if conversation.size > 50_000:
            conversation.set_compaction(compaction.shrink_to(25_000))
            assert conversation.size <= 40_000
        view = conversation.view
        assert task.text in [message.text for message in view]
        answered = [message.call_id for message in view if message.role == "tool"]
        assert [call.id for message in view for call in message.calls] == answered


@pytest.mark.parametrize(("version", "heeded"), [(1, True), (2, False)])
def test_a_view_that_a_newer_release_stored_is_not_guessed_at(agent, model, version, heeded):
    agent.results(flags=RESUME, prompt="First.")
    view = {"format": version, **CompactionState(start=2, summary="In short.")._asdict()}
    agent.log_event("s", Compacted(9, 1, "In short.", view))

    agent.results(flags=RESUME)

    assert ("First." not in model.requests[-1].user_texts) == heeded
