"""Extra headers, and keys that a command prints."""

import json

import pytest

from tests.providers.hosts import APIS
from tests.support.model import calls, fails, says

SECRET = "gateway-token-0123456789"
# Prints key-number-000001, then 000002, with a BOM and a CRLF.
COUNTING = r"echo >> runs; printf '\357\273\277key-number-%06d\r\n' $(wc -l < runs)"


def test_the_configs_headers_go_with_every_request(host, api):
    headers = {"X-Gateway": f" {SECRET} ", "User-Agent": "mine", "x-number": 7}

    assert host.turn(api, says("Hi."), headers=headers).reply == "Hi."

    for visit in host.visits:
        assert [visit.headers.get_all(name) for name in headers] == [[SECRET], ["mine"], ["7"]]


@pytest.mark.parametrize(
    ("provider", "variables"),
    [
        ("anthropic", {"anthropic-workspace-id": "ANTHROPIC_WORKSPACE_ID"}),
        ("openai", {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}),
    ],
)
def test_the_variables_of_the_vendors_sdk_are_read_for_that_vendor_only(host, provider, variables):
    env = {name: f"id-of-{header}" for header, name in variables.items()}
    env[f"{provider.upper()}_CUSTOM_HEADERS"] = "X-One: a:b\r\n\r\nX-Two: variable\n"

    host.turn(provider, says("Hi."), env=env, headers={"x-two": "config"})
    host.turn("chat", says("Hi."), env=env)

    own, other = (request.headers for request in host.requests)
    assert (own["x-one"], own["x-two"], other["x-one"]) == ("a:b", "config", None)
    assert all((own[header], other[header]) == (f"id-of-{header}", None) for header in variables)


def test_both_lists_of_beta_features_are_sent(host):
    host.turn("anthropic", says("Hi."), beta_headers=["one"], headers={"Anthropic-Beta": "two"})

    assert host.requests[0].headers["anthropic-beta"] == "two,one"


@pytest.mark.parametrize(
    "wrong",
    [
        {"headers": {"x-a": f"{SECRET}\r\nx-b: c"}},
        {"headers": {f"Bearer {SECRET}": "a"}},
        {"headers": {"content-length": "1"}},
        {"headers": {"x-a": [SECRET]}},
        {"headers": [SECRET]},
        {"env": {"ANTHROPIC_CUSTOM_HEADERS": SECRET}},
        {"api_key_command": {"run": SECRET}},
    ],
)
def test_a_bad_setting_is_named_but_not_quoted(host, wrong):
    result = host.turn("anthropic", **wrong)

    assert (result.code, host.visits) == ("provider_init_failed", [])
    assert SECRET not in result.stdout + result.stderr


@pytest.mark.parametrize("provider", [*APIS.values(), "azure-openai", "github-copilot"])
def test_a_commands_key_is_used_until_it_is_refused_and_renewed_each_time(host, program, provider):
    step, expired = calls("todo", action="list"), fails(401, "the signature has expired")
    env = {name: None for name in host.variables(provider) if name.endswith(("KEY", "TOKEN"))}

    steps = (step, expired, step, expired, says("Done."))
    result = host.turn(provider, *steps, env=env, api_key_command=COUNTING)

    assert (result.reply, result.warnings) == ("Done.", [])
    for request, number in zip(host.requests, [1, 1, 2, 2, 3], strict=True):
        keys = {value.split()[-1] for value in request.headers.values() if "key-number" in value}
        assert keys == {f"key-number-{number:06}"}
    assert (program.home / "runs").exists() and not (program.project / "runs").exists()


def test_a_fresh_key_that_is_refused_too_is_final_and_not_shown(host):
    refusal = fails(401, "neither key-number-000001 nor key-number-000002")

    result = host.turn("anthropic", refusal, refusal, api_key_command=["sh", "-c", COUNTING])

    assert (result.code, len(host.requests)) == ("provider_auth_failed", 2)
    assert "api_key_command" in result.error["remediation"] and "key-number" not in result.stdout


@pytest.mark.parametrize(
    ("command", "problem"),
    [
        (f"echo {SECRET}; echo Please log in. >&2; exit 1", "Please log in."),
        (f"echo Hello; echo {SECRET}", "on one line"),
        (f"set -x; echo {SECRET}; false", "+ false"),
        ("true", "on one line"),
        ("head -c 16385 /dev/zero | tr '\\0' k", "16 KiB"),
        (["no-such-program"], "not installed"),
    ],
)
def test_a_command_that_gives_no_key_is_reported_without_its_output(host, command, problem):
    result = host.turn("anthropic", api_key_command=command)

    assert (result.code, host.visits) == ("provider_auth_failed", [])
    assert problem in result.error["message"] and SECRET not in result.stdout + result.stderr


def test_config_show_hides_headers_and_the_command(program):
    settings = {"headers": {"x-gateway": SECRET}, "api_key_command": f"vault -t {SECRET}"}
    config = program.write("config.json", json.dumps({"provider": {"config": settings}}))

    shown = program("config", "show", "--config", config).stdout

    assert "x-gateway" in shown and SECRET not in shown


def test_no_command_and_no_stored_file_gets_these_secrets(host, program):
    custom = "custom-secret-0123456789"
    program.write("notes", f"{SECRET} {custom} key-number-000001 key-number-000002 A public title")
    env = {"ANTHROPIC_CUSTOM_HEADERS": f"x-custom: {custom}", "COPY": SECRET}
    headers = {"x-gateway": f"Bearer {SECRET}", "X-Title": "A public title"}
    steps = (fails(401), calls("bash", command="cat notes; env"), fails(400, f"{SECRET} {custom}"))

    result = host.turn(
        "anthropic", *steps, env=env, headers=headers, api_key_command=COUNTING, raw=True
    )

    (output,) = host.requests[-1].results
    assert "A public title" in output and "CUSTOM_HEADERS" not in output and "COPY=" not in output
    stored = [path.read_text() for path in program.agent_home.glob("state/**/*") if path.is_file()]
    seen = "".join([output, result.stdout, result.stderr, *stored])
    assert stored and not [secret for secret in (SECRET, custom, "key-number") if secret in seen]
