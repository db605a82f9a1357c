import json

import pytest

from tests.admin.broken import break_file, default_provider


def show(program, *flags, **options):
    result = program("config", "show", *flags, **options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_defaults(program):
    assert show(program) == {
        "provider": {"value": "anthropic", "source": "bundle.default_provider"},
        "host_config": {"path": None, "source": "none", "parsed": None},
        "skills": {"skills": ["builtin:skills"], "visibility": {}},
        "amplifier_agent_home": {"value": str(program.agent_home), "source": "default"},
    }
    assert not program.agent_home.exists()


def test_the_default_provider_is_the_one_that_turns_use(program):
    break_file(program, "core/config.py", default_provider("gemini"))

    assert show(program)["provider"]["value"] == "gemini"
    assert "default_provider: gemini" in program("doctor").stdout
    refused = program("run", "-y", "hi")
    assert "gemini" in (refused.stdout + refused.stderr).lower()


def test_the_flag_takes_precedence_over_the_variable(program):
    config = {"skills": {"skills": ["mine"], "visibility": {"enabled": False}}}
    flagged = program.write("a.json", "\ufeff" + json.dumps(config, indent=1).replace("\n", "\r\n"))
    env = {"AMPLIFIER_AGENT_CONFIG": program.write("b.json", "{}"), "AMPLIFIER_AGENT_HOME": "~/x"}
    shown = show(program, "--config", flagged, env=env)
    assert shown["host_config"] == {
        "path": str(flagged),
        "source": "--config flag",
        "parsed": config,
    }
    assert shown["skills"] == {**config["skills"], "skills": ["builtin:skills", "mine"]}
    assert shown["amplifier_agent_home"] == {
        "value": f"{program.home}/x",
        "source": "env:AMPLIFIER_AGENT_HOME",
    }
    assert show(program, env=env)["host_config"]["source"] == "$AMPLIFIER_AGENT_CONFIG env"


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, "config_unreadable"),
        ("{", "config_malformed_json"),
        ('{"x":1}', "config_unknown_key"),
    ],
)
def test_a_bad_file_is_still_located(program, content, code):
    if content:
        program.write("c.json", content)
    origin = show(program, "--config", "c.json")["host_config"]
    assert (origin["path"], origin["parsed"], origin["parse_error"]["code"]) == (
        "c.json",
        None,
        code,
    )


def test_only_secrets_are_redacted(program):
    settings = {
        "api_key": "SECRET",
        "base_url": "https://me:SECRET@host.test/v1?api-version=1&key=SECRET",
        "extra_headers": {"X-Pass": "SECRET"},
        "max_tokens": "100",
    }
    program.write("c.json", json.dumps({"provider": {"config": settings}}))
    assert show(program, "--config", "c.json")["host_config"]["parsed"]["provider"]["config"] == {
        "api_key": "[key hidden]",
        "base_url": "https://[key hidden]@host.test/v1?api-version=1&key=[key hidden]",
        "extra_headers": {"X-Pass": "[key hidden]"},
        "max_tokens": "100",
    }
