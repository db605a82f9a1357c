"""What nanoPyCodeAgent's users rely on, and how a provider is found."""

import json

import pytest

from amplifier_agent import __version__
from amplifier_agent.core.config import PROVIDER_NAMES
from tests.support.model import KEY, says

NANO = "nanoPyCodeAgent"
UNSET = {"ANTHROPIC_API_KEY": None, "ANTHROPIC_BASE_URL": None}


def save_settings(program, content):
    program.write(program.home / f".{NANO}/settings.json", content)


def test_it_answers_to_the_name_that_it_was_called_by(program):
    assert program("--version", called_as=NANO).stdout == f"{NANO} {__version__}\n"
    assert program("-h", called_as=NANO).stdout.startswith(f"usage: {NANO} ")
    assert program("code", "--version").stdout == f"amplifier-agent {__version__}\n"


def test_the_settings_file_fills_in_unset_variables(program, model):
    variables = model.env | {
        "ANTHROPIC_MODEL": " from-file ",
        "ANTHROPIC_MAX_TOKENS": "  ",
        "ANTHROPIC_ODD": 5,
        "AMPLIFIER_AGENT_MAX_TURNS": "not ours to take",
    }
    save_settings(
        program, "\ufeff" + json.dumps({"env": variables}, indent=1).replace("\n", "\r\n")
    )
    model.always(says("Done."))

    program("-p", "Go.", called_as=NANO, env=UNSET)
    program("code", "-p", "Go.", env={"ANTHROPIC_MODEL": "from-env"})
    program("code", "-p", "Go.", "--model", "from-flag", env={"ANTHROPIC_MODEL": "from-env"})
    program("code", "-p", "Go.", env={"ANTHROPIC_MODEL": ""})

    models = [request.body["model"] for request in model.requests]
    assert models == ["from-file", "from-env", "from-flag", "claude-sonnet-5-5"]
    assert model.requests[0].headers["x-api-key"] == KEY


@pytest.mark.parametrize("content", ["{", "[]", '{"env": []}'])
def test_a_broken_settings_file_is_named(program, model, content):
    save_settings(program, content)

    result = program("code", "-p", "Go.")

    assert result.returncode == 2
    assert "settings.json" in result.stderr


def test_the_limit_on_a_reply(program, model):
    model.always(says("Done."))

    program("code", "-p", "Go.", env={"ANTHROPIC_MAX_TOKENS": "700"})
    program("code", "-p", "Go.", "--max-tokens", "800", env={"ANTHROPIC_MAX_TOKENS": "many"})
    refused = program("code", "-p", "Go.", env={"ANTHROPIC_MAX_TOKENS": "many"})

    assert [request.body["max_tokens"] for request in model.requests] == [700, 800]
    assert refused.returncode == 2
    assert "ANTHROPIC_MAX_TOKENS" in refused.stderr


def test_a_config_overrides_the_variables_and_flags_override_it(program, model):
    config = {"provider": {"module": "anthropic", "config": {"model": "a", "max_tokens": 900}}}
    flags = ("code", "-p", "Go.", "--config", program.write("config.json", json.dumps(config)))
    model.always(says("Done."))

    program(*flags, env={"ANTHROPIC_MODEL": "b", "ANTHROPIC_MAX_TOKENS": "700"})
    program(*flags, "--model", "c")

    sent = [(request.body["model"], request.body["max_tokens"]) for request in model.requests]
    assert sent == [("a", 900), ("c", 900)]


def test_without_credentials_it_says_what_it_looked_for(program):
    result = program("code", "-p", "Go.", "--trajectory", "t.json")

    assert (result.returncode, result.stdout) == (1, "")
    assert all(name in result.stderr for name in PROVIDER_NAMES)
    assert "export ANTHROPIC_API_KEY=" in result.stderr
    assert not (program.project / "t.json").exists()


def test_the_provider_that_is_set_up_is_used_but_not_under_the_old_name(program, model):
    env = UNSET | {"CHAT_COMPLETIONS_BASE_URL": model.url, "ANTHROPIC_MODEL": "not-for-it"}

    program("code", "-p", "Go.", env=env)
    refused = program("-p", "Go.", called_as=NANO, env=env)

    (request,) = model.requests
    assert request.path.endswith("/chat/completions")
    assert request.body["model"] != "not-for-it"
    assert refused.returncode == 1
    assert "ANTHROPIC_API_KEY" in refused.stderr


def test_a_token_for_github_does_not_choose_copilot(program, model):
    env = UNSET | {"GITHUB_TOKEN": "ghp_0123456789abcdef", "COPILOT_API_URL": model.url}

    result = program("code", "-p", "Go.", env=env)

    assert (result.returncode, model.connections) == (1, 0)
    assert "Pass --provider github-copilot." in result.stderr
