"""Each wire that Ollama serves, against the real server."""

import json
import random

import pytest

from tests.real_model.server import FILE, QUESTION, made_up_word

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
