"""No refusal of a history breaks a session for good."""

import base64
import json
import random

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.messages import (
    Image,
    Message,
    Text,
    ToolCall,
    tool_message,
    user_message,
)
from amplifier_agent.core.network import Network
from amplifier_agent.providers.adapter import Prompt
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.history import HistoryCache
from amplifier_agent.providers.model import Model
from tests.providers.dialects import SIGNATURE
from tests.providers.hosts import Host
from tests.providers.strict import FAMILIES, MAX_IMAGE_CHARACTERS
from tests.providers.test_turns import PNG
from tests.support.model import calls, fails, says, thinks

CALL = ToolCall("toolu_01", "bash", {"command": "ls"})


@pytest.fixture
def server(program):
    """Unlike `host`, it leaves the checking of requests to its steps."""
    with Host(program) as server:
        yield server


class Session:
    """A conversation that can go to any family's model."""

    def __init__(self, server, *messages):
        self.server, self.messages, self.cache = server, list(messages), HistoryCache()

    def ask(self, family, step):
        """The requests that it took to get a reply, which joins the conversation."""
        server = self.server
        env = server.program.env | server.variables(family.provider)
        choice = ProviderChoice(family.provider, {"model": family.model, "max_retries": 0})
        server.steps[:], server.requests[:] = [step] * 40, []
        with Network(env) as network:
            model = Model(resolve_endpoint(choice, env), network, env)
            prompt = Prompt("Be brief.", (), self.messages, self.cache)
            self.messages.append(model.complete(prompt, lambda _: None, CancelToken()).message)
        return list(server.requests)


def image(rng, size=30):
    return Image("image/png", base64.b64encode(rng.randbytes(size)).decode())


def with_stale_signatures(message):
    def stale(part):
        vendor = json.loads(json.dumps(part.vendor).replace(SIGNATURE, "c3RhbGU="))
        return replace(part, vendor=vendor)

    parts = tuple(map(stale, message.parts)) if message.role == "assistant" else message.parts
    return message._replace(parts=parts)


def continue_randomly(session, rng, number):
    """What may happen between two replies. Returns the texts that the model must get."""

    def images():
        sizes = rng.choices([30, MAX_IMAGE_CHARACTERS], [3, 1], k=rng.choice([0, 0, 0, 1, 2]))
        return [image(rng, size) for size in sizes]

    texts, asked = [], session.messages[-1].calls
    if rng.random() < 0.15:  # Compaction: a summary and any tail, whose signatures no longer fit.
        tail = session.messages[rng.randrange(len(session.messages)) :]
        session.messages = [user_message("Summary."), *map(with_stale_signatures, tail)]
    answered = asked if rng.random() < 0.7 else asked[: rng.randrange(len(asked) + 1)]
    for call in answered:
        texts.append(f"result {number}.{len(texts)};")
        failed = rng.random() < 0.3
        session.messages.append(tool_message(call, texts[-1], *images(), is_error=failed))
    for _ in range(rng.choice([0, 0, 1, 2])):  # A prompt, steering, or one after a failed turn.
        texts.append(f"prompt {number}.{len(texts)};")
        session.messages.append(user_message(texts[-1], *images()))
    return texts


def random_reply(rng):
    reply = thinks("Hm.") if rng.random() < 0.7 else says("Well.")
    reply += says(rng.choice(["So.", " "]))
    for _ in range(rng.randrange(4)):
        reply += calls("bash", command="ls")
    return reply


@pytest.mark.parametrize("name", FAMILIES)
def test_any_history_is_accepted_and_each_repair_is_needed_once(server, name):
    family, rng, refusals = FAMILIES[name], random.Random(name), 0
    for _ in range(12):
        session = Session(server, user_message("Start."))
        for number in range(8):
            texts = continue_randomly(session, rng, number)
            other = rng.choice(list(FAMILIES.values())) if rng.random() < 0.3 else family

            *refused, accepted = session.ask(other, other.step(random_reply(rng)))

            assert all(text in accepted.raw for text in texts)
            assert "(I called" not in accepted.raw  # The last resort was not needed.
            refusals += len(refused) if other is family else 0
            if refused:
                reply = session.messages.pop()
                (again,) = session.ask(other, other.step())
                assert again.raw == accepted.raw
                session.messages[-1] = reply
    assert refusals


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "openrouter"])
def test_only_the_image_that_is_refused_is_left_out(server, name):
    family, rng = FAMILIES[name], random.Random(1)
    before, large, beside, after = image(rng), image(rng, 2000), image(rng), image(rng)
    session = Session(server, user_message("Look.", before), Message("assistant", (CALL,)))
    session.messages.append(tool_message(CALL, "Shots.", beside, large))

    assert len(session.ask(family, family.step())) == 2
    session.messages.append(user_message("And this?", after))
    (request,) = session.ask(family, family.step())

    sent = [one.data in request.raw for one in (before, large, beside, after)]
    assert sent == [True, False, True, True]


@pytest.mark.parametrize(
    ("refusal", "bad_size"), [(fails(400, "Could not process image"), 20), (fails(413), 9000)]
)
def test_a_refused_image_is_found_although_the_error_does_not_name_it(server, refusal, bad_size):
    rng = random.Random(2)
    good, bad = image(rng, 90), image(rng, bad_size)
    session = Session(server, user_message("Look.", good, bad))

    requests = session.ask(
        FAMILIES["anthropic"], lambda r: refusal if bad.data in r.raw else says("Ok.")
    )

    assert good.data in requests[-1].raw


def test_an_unknown_objection_to_a_call_turns_only_that_exchange_into_text(server):
    odd = ToolCall("toolu_02", "bash", {"$odd": 1})
    session = Session(server, user_message("Go."))
    for call in (CALL, odd):
        session.messages += [Message("assistant", (call,)), tool_message(call, f"of {call.id}")]

    def step(request):
        is_sent = any(entry[0] == "call" and "$odd" in entry[3] for entry in request.history)
        return fails(400, "messages.3.content.0.tool_use: bad key") if is_sent else says("Ok.")

    accepted = session.ask(FAMILIES["anthropic"], step)[-1]

    assert accepted.results == ["of toolu_01"] and "of toolu_02" in accepted.raw


def test_repairs_that_did_not_help_are_not_kept(server):
    picture, family = image(random.Random(3)), FAMILIES["anthropic"]
    session = Session(
        server, user_message("Go.", picture), Message("assistant", (Text("So."), CALL))
    )

    for message in ("tool_use is off for this account", "images are off for this account"):
        with pytest.raises(AgentError, match=message):
            session.ask(family, fails(400, message))
    (request,) = session.ask(family, family.step())

    assert picture.data in request.raw and len(request.results) == 1


def test_repairs_are_remembered_when_a_session_is_resumed(server, program):
    flags, mistral = ["--session-id=s", "--resume"], FAMILIES["mistral"].step()
    step = thinks("Hm.") + calls("bash", command="true")
    server.turn("anthropic", step, fails(400, "Out of service."), flags=flags)

    def requests_of_a_turn(api, *steps):
        server.steps[:], server.requests[:] = steps, []
        assert server.turn(api, flags=flags).error is None
        return list(server.requests)

    assert [len(requests_of_a_turn("chat", *[mistral] * 5)) for _ in range(3)] == [3, 2, 1]

    stale = fails(400, "thinking block is bound to a different conversation")
    first = requests_of_a_turn("anthropic", stale, step, says("Ok."))
    resumed = requests_of_a_turn("anthropic", says("Ok."))
    assert [request.raw.count(SIGNATURE) for request in first + resumed] == [1, 0, 1, 1]


def test_a_refused_image_stays_out_after_a_resume_and_later_ones_are_sent(server, program):
    flags, family = ["--session-id=s", "--resume"], FAMILIES["anthropic"]
    program.write("large.png", PNG + bytes(2000))
    program.write("small.png", PNG)
    read_large, read_small = (calls("read_file", file_path=f"{n}.png") for n in ("large", "small"))

    result = server.turn("anthropic", read_large, family.step(), family.step(), flags=flags)
    resumed = server.turn("anthropic", family.step(read_small), family.step(), flags=flags)

    assert "image dimensions" in result.warnings[-1] and resumed.warnings == []
    assert [request.history.count(("image",)) for request in server.requests] == [0, 1, 0, 0, 1]


def test_a_passing_error_that_mentions_images_costs_none(server, program):
    program.write("small.png", PNG)
    read, hiccup = calls("read_file", file_path="small.png"), fails(500, "image decoder restarted")

    server.turn("chat", read, hiccup, hiccup, says("Ok."))

    assert [("image",) in request.history for request in server.requests[1:]] == [True, False, True]


@pytest.mark.parametrize("status", [400, 403])
def test_what_a_content_filter_refuses_is_left_out_from_then_on(agent, model, program, status):
    program.write("good", "harmless"), program.write("bad", "forbidden")
    model.script(calls("read_file", file_path="good") + calls("read_file", file_path="bad"))
    refusal = fails(status, "The prompt triggered the content management policy")
    model.always(lambda request: refusal if b"forbidden" in request.raw else says("Done."))
    resume = "--session-id", "s", "--resume"

    first, own = agent.run(*resume), agent.run(*resume, prompt="Say forbidden.")
    later = agent.run(*resume, prompt="Something else.")

    assert (first.error, own.error["code"], later.error) == (None, "provider_error", None)
    assert "no longer sent" in first.warnings[-1]
    assert ["harmless" in result for result in model.requests[-1].results] == [True, False]


@pytest.mark.parametrize(
    "reply", [says("I will run it.", stop="tool_use"), says("<think>Never closed")]
)
def test_a_reply_without_its_calls_or_its_answer_is_no_success(agent, model, reply):
    model.always(reply)

    assert agent.run().error["code"] == "provider_error"
