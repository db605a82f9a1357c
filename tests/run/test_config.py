import json

import pytest

from tests.support.caps import capped
from tests.support.model import calls, says


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("{", "config_malformed_json"),
        ("", "config_malformed_json"),
        ("[]", "config_malformed_json"),
        ('{"debug": {"rawLlmPayloads": NaN}}', "config_malformed_json"),
        pytest.param("[" * 1_000_000, "config_malformed_json", id="deep"),
        pytest.param(
            '{"mcp":' + '{"a":' * 100 + "1" + "}" * 101, "config_malformed_json", id="101"
        ),
        pytest.param(" " * (4 << 20) + "{}", "config_malformed_json", id="large"),
        ('{"model": "x"}', "config_unknown_key"),
        ('{"provider": {"module": "nobody"}}', "config_invalid_provider_module"),
        ('{"provider": {"module": ["anthropic"]}}', "config_invalid_provider_module"),
        ('{"provider": "anthropic"}', "config_invalid_provider_module"),
        ('{"providers": {"openai": {"key": 1}}}', "config_unknown_key"),
        ('{"providers": []}', "config_invalid_type"),
        ('{"approval": {"mode": "always"}}', "config_invalid_type"),
        ('{"approval": {"patterns": [1]}}', "config_invalid_type"),
        ('{"skills": {"dirs": []}}', "config_invalid_type"),
        ('{"debug": {"rawLlmPayloads": "true"}}', "config_invalid_type"),
        ('{"allowProtocolSkew": 1}', "config_invalid_type"),
    ],
)
def test_a_wrong_config_is_refused_with_its_code(agent, program, model, text, code):
    result = agent.run("--config", program.write("c.json", text), preexec_fn=capped())

    assert (result.returncode, result.error["code"]) == (2, code)
    assert result.error["remediation"]
    assert not model.requests


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_is_read_as_editors_save_it(agent, program, model, encoding):
    text = '\r\n{"approval": {"mode": "no"},\r\n"provider": {"config": {"default_model": "m"}}}\r\n'
    path = program.write("c.json", text.encode(encoding))

    agent.results(approval=None, env={"AMPLIFIER_AGENT_CONFIG": path})

    assert model.requests[0].body["model"] == "m"


def test_the_flag_overrides_the_variable_and_null_is_an_empty_config(agent, program, model):
    model.script(says("Hi."))

    result = agent.run(
        "--config", program.write("c.json", "null"), env={"AMPLIFIER_AGENT_CONFIG": "missing"}
    )

    assert result.error is None


def test_raw_payloads_go_to_the_journal_without_the_key(agent, model):
    agent.results(flags=("--session-id", "s"), config={"debug": {"rawLlmPayloads": True}})

    journal = (agent.session("s") / "events.jsonl").read_text()
    assert "message_stop" in journal
    assert "max_tokens" in journal
    assert model.env["ANTHROPIC_API_KEY"] not in journal


def test_where_other_keys_are_accepted_one_in_another_case_is_not_ignored(agent, model):
    config = {
        "provider": {"Config": {"default_model": "mine"}},
        "approval": {"Mode": "yes", "PATTERNS": ["echo\xa0twice"]},
    }
    commands = ("echo once", "echo twice", "echo \\\n  twice")

    results = agent.results(
        *(calls("bash", command=command) for command in commands), config=config, approval=None
    )

    assert ["declined" in result for result in results] == [False, True, True]
    assert model.requests[0].body["model"] == "mine"


def test_a_misspelt_rate_is_understood_or_named(agent, program, model):
    model.script(says("Hi.", usage={"cache_read_input_tokens": 1_000_000}))

    def turn(key):
        rates = {"input": 0, "output": 0, key: 2}
        table = json.dumps({"prices": {"mine": rates}})
        program.write(program.agent_home / "prices.json", table)
        return agent.run(config={"provider": {"config": {"default_model": "mine"}}})

    assert float(turn("cacheRead").envelope["metadata"]["costUsd"]) == 2
    assert "'cached'" in turn("cached").error["message"]


def test_a_tilde_in_the_configs_path_is_the_home(agent, program, model):
    program.write(program.home / "c.json", '{"provider": {"config": {"default_model": "m"}}}')

    agent.results(env={"AMPLIFIER_AGENT_CONFIG": "~/c.json"})

    assert model.requests[0].body["model"] == "m"
