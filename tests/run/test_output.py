import json
import os
import uuid

import pytest

from tests.support.model import calls, fails, says, thinks

CACHED = {"cache_read_input_tokens": 1000, "cache_creation_input_tokens": 100}


def test_the_envelope_of_a_success(agent, model):
    model.script(calls("bash", command="echo noise"), says("Hi.", usage=CACHED))

    envelope = agent.run("--session-id", "s").envelope

    metadata = envelope.pop("metadata")
    assert uuid.UUID(metadata.pop("correlationId")).version == 4
    assert metadata.pop("durationMs") > 0
    assert envelope == {
        "protocolVersion": "0.4.0",
        "sessionId": "s",
        "turnId": "turn-1",
        "reply": "Hi.",
        "error": None,
    }
    assert metadata == {
        "tokensIn": 1120,
        "tokensOut": 10,
        "cacheReadTokens": 1000,
        "cacheWriteTokens": 100,
        "costUsd": "0.00049",
        "bundleDigest": "",
        "engineVersion": "1.0.0",
        "protocolVersion": "0.4.0",
        "activeMode": None,
    }


def test_a_failure_before_the_turn_has_no_ids_or_costs(program):
    result = program("run", "-y", "--session-id", "s", "hi")

    envelope = json.loads(result.stdout)
    assert result.returncode == 1
    assert (envelope["sessionId"], envelope["turnId"], envelope["reply"]) == ("", "", "")
    assert not {"costUsd", "cacheReadTokens"} & set(envelope["metadata"])
    assert envelope["error"]["code"] == "provider_not_configured"
    assert envelope["error"]["correlationId"] == envelope["metadata"]["correlationId"]
    assert "ANTHROPIC_API_KEY" in envelope["error"]["remediation"]
    assert not program.agent_home.exists()


def test_a_failure_in_the_turn_prints_the_envelope_with_what_was_spent(program, model):
    model.script(says("Looking.") + calls("todo", action="list"), fails(401))

    result = program("run", "-y", "hi")

    envelope = json.loads(result.stdout)
    assert (result.returncode, envelope["reply"]) == (1, "")
    assert envelope["error"]["classification"] == "transport"
    assert envelope["metadata"]["tokensIn"] == 10


def test_the_events_of_a_turn(agent, model):
    model.script(thinks("Hm") + calls("bash", command="echo x"), says("Hi"))

    events = agent.run("--quiet", "--session-id", "s").events

    assert [event["method"] for event in events] == [
        *("thinking/delta", "thinking/delta", "usage", "thinking/final"),
        *("tool/started", "tool/completed"),
        *("result/delta", "result/delta", "usage", "result/final"),
    ]
    assert {(e["params"]["sessionId"], e["params"]["turnId"]) for e in events} == {("s", "turn-1")}
    started, completed, usage = (events[n]["params"] for n in (4, 5, 8))
    assert (started["args"], completed["result"]) == ({"command": "echo x"}, "x")
    assert started["toolCallId"] == completed["toolCallId"]
    assert (usage["cost"], usage["sessionCostTotal"]) == ("0.00007", "0.00014")


@pytest.mark.parametrize(
    ("flags", "shown", "hidden"),
    [
        ([], ["[tool/started] bash", "[result/delta] Hello there\n", "[usage]"], ["[thinking"]),
        (["-v"], ["[thinking/final] Hm", "[result/final]"], ["turnId"]),
        (["--debug", "-v"], ["[thinking/delta]", '"turnId":"turn-1"'], []),
        (["--quiet"], [], ["["]),
    ],
)
def test_the_verbosity_ladder(program, model, flags, shown, hidden):
    model.script(thinks("Hm") + calls("bash", command="true"), says("Hello there"))

    result = program("run", "-y", *flags, "hi")

    assert result.stdout == "Hello there\n"
    assert all(text in result.stderr for text in shown), result.stderr
    assert not any(text in result.stderr for text in hidden)


@pytest.mark.parametrize("flags", [[], ["--debug"]])
def test_escape_sequences_do_not_reach_the_display(program, model, flags):
    model.script(calls("bash", command=r"printf '\033]0;x\007'"), says("\x1b[2Jgone\x9b"))

    shown = program("run", "-y", *flags, "hi").stderr

    assert "gone" in shown
    assert not set(shown) & set("\x1b\x07\x9b")


def test_odd_characters_are_printed_stored_and_sent_again_in_the_c_locale(program, model):
    model.script(says("half \ud83d, é and \u2028"), says("Ok."))
    flags = ("run", "-y", "--session-id", "s", "--resume")

    first = program(*flags, os.fsdecode(b"caf\xe9 \xc3\xa9"), env={"LANG": None, "LC_ALL": "C"})
    second = program(*flags, "again")

    assert (first.stdout, second.stdout) == ("half \ufffd, é and \u2028\n", "Ok.\n")
    assert model.requests[1].user_texts == ["caf\ufffd é", "again"]


def test_a_refusal_or_an_endless_reply_is_no_success(agent, model):
    model.script(says("No.", stop="refusal"))
    model.always(says("and on ", stop="max_tokens"))

    assert "refused" in agent.run().error["message"]
    assert "max_tokens" in agent.run().error["remediation"]


def test_a_reply_that_was_cut_off_is_continued(agent, model):
    model.script(says("The first ", stop="max_tokens"), says("and the second half."))

    assert agent.run().envelope["reply"] == "The first and the second half."


def test_an_empty_reply_is_pointed_out_and_never_sent_back(agent, model):
    model.script(says(""), says("Now."))

    first = agent.run("--session-id", "s")
    second = agent.run("--session-id", "s", "--resume")

    assert "without any text" in first.warnings[0]
    assert second.envelope["reply"] == "Now."


def test_the_text_display_shows_names_as_they_are_written(program, model):
    model.script(calls("read_file", file_path="日記.txt"), says("Hi."))

    assert 'read_file {"file_path":"日記.txt"}' in program("run", "-n", "hi").stderr
