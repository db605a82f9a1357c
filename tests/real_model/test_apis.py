"""Each API that Ollama serves, against the real server."""

import json
import random
from contextlib import closing

import pytest

from tests.real_model.server import FILE, MODEL, QUESTION, made_up_word
from tests.support.server import Server

pytestmark = pytest.mark.xdist_group("ollama")


@pytest.mark.parametrize("provider", ["ollama", "anthropic", "openai", "vllm", "chat-completions"])
def test_a_real_model_reads_a_file_and_reports_its_word(agent, ollama, provider):
    word = made_up_word(random.Random(provider))
    agent.program.write(FILE, f"{word}\n")
    variables, config = ollama.provider(provider)

    result = agent.run(prompt=QUESTION, approval="-n", config=config, env=variables, timeout=600)

    assert result.error is None
    assert result.envelope["reply"] == f"The word is {word}."
    assert result.warnings == []
    spent = [event["params"] for event in result.events if event["method"] == "usage"]
    assert len(spent) == 2, json.dumps(result.events)
    assert 200 < spent[0]["inputTokens"] < spent[1]["inputTokens"]
    assert result.envelope["metadata"]["tokensOut"] == sum(s["outputTokens"] for s in spent) > 0


def test_a_session_goes_from_api_to_api(agent, ollama):
    for provider in ("openai", "anthropic", "ollama", "chat-completions"):
        variables, config = ollama.provider(provider)
        agent.program.write(FILE, "tamiko\n")
        options = {"prompt": QUESTION, "approval": "-n", "config": config, "env": variables}

        result = agent.run("--session-id=s", "--resume", timeout=600, **options)

        assert (result.error, result.envelope["reply"]) == (None, "The word is tamiko.")


def test_a_prompt_beyond_the_window_is_refused_not_silently_cut(agent, ollama):
    variables, config = ollama.provider("ollama")
    config["provider"]["config"]["num_ctx"] = 512

    result = agent.run(prompt="word " * 1000, config=config, env=variables, timeout=600)

    assert "exceeds the context length" in result.error["message"]


@pytest.mark.parametrize("provider", ["ollama", "chat-completions"])
def test_the_real_servers_models_are_listed(program, ollama, provider):
    variables, _ = ollama.provider(provider)

    result = program("models", "list", "--provider", provider, "--timeout=100", env=variables)

    (listed,) = json.loads(result.stdout)["models"]
    assert listed["id"] == f"{MODEL}:latest"
    assert listed["context_window"] == (8192 if provider == "ollama" else None)


def test_a_model_that_the_real_server_lacks_is_named(agent, ollama):
    variables, config = ollama.provider("ollama")
    config["provider"]["config"]["default_model"] = "absent"

    assert "ollama pull absent" in agent.run(config=config, env=variables).error["remediation"]


@pytest.mark.parametrize("provider", ["ollama", "openai", "chat-completions"])
def test_serve_streams_a_real_models_answer(program, ollama, provider):
    word = made_up_word(random.Random(provider))
    program.write(FILE, f"{word}\n")
    variables, config = ollama.provider(provider)

    with closing(Server(program, config=config | {"approval": {"mode": "no"}}, env=variables)) as s:
        assert s.chat(QUESTION, stream=True).streamed_content.endswith(f"The word is {word}.")
