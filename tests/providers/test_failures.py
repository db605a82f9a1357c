"""Which failures are retried, and what a user is told of the rest."""

import json
import socket
import time
from email.utils import formatdate

import pytest

from amplifier_agent.providers.errors import ProviderError, error_from_event, error_from_response
from tests.providers.dialects import as_bytes, chunk, sse
from tests.providers.hosts import APIS, document
from tests.providers.strict import wrapped_by_openrouter
from tests.support.agent import Agent
from tests.support.model import KEY, Raw, fails, says


def google_429(*details):
    error = {"code": 429, "message": "You exceeded your current quota", "details": details}
    return document({"error": error}, 429)


TRANSIENT = {
    **{str(status): fails(status) for status in (408, 409, 425, 429, 500, 503, 529)},
    "challenge": Raw(b"<html>Checking your browser</html>", 403, {"content-type": "text/html"}),
    "starting": fails(404, "The service is starting"),
    "told to": fails(400, headers={"x-should-retry": "true"}),
    "quota of a minute": google_429({"retryDelay": "0s"}),
    "cut short": Raw(b"data: {}\n\n", headers={"content-length": "999"}),
}
PERMANENT = {
    "400": (fails(400, "No"), "provider_error"),
    "404": (fails(404, "No such model"), "provider_error"),
    "redirect": (Raw(b"No", 307, {"location": "/elsewhere"}), "provider_error"),
    "told not to": (fails(500, "No", headers={"x-should-retry": "false"}), "provider_error"),
    "403": (fails(403, "No"), "provider_auth_failed"),
    "google's key": (fails(400, "No. API key not valid."), "provider_auth_failed"),
    "quota": (fails(429, "No money", "insufficient_quota"), "provider_rate_limited"),
    "credit": (fails(400, "No: your credit balance is too low"), "provider_rate_limited"),
    "long wait": (fails(429, "No", headers={"retry-after": "1000000"}), "provider_rate_limited"),
    "just too long": (fails(429, "No", headers={"retry-after": "121"}), "provider_rate_limited"),
    "quota of a day": (
        google_429({"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "1s"}),
        "provider_rate_limited",
    ),
}


def test_transient_failures_are_retried_with_a_warning_each(host):
    result = host.turn("chat", *TRANSIENT.values(), says("Done."), max_retries=len(TRANSIENT))

    assert result.reply == "Done."
    assert len(result.warnings) == len(TRANSIENT)
    assert len({request.raw for request in host.requests}) == 1


@pytest.mark.parametrize("kind", PERMANENT)
def test_a_permanent_failure_ends_the_turn_at_once_in_the_providers_words(host, kind):
    response, code = PERMANENT[kind]

    result = host.turn("chat", response)

    assert (result.returncode, result.code, len(host.visits)) == (1, code, 1)
    assert ("You exceeded" if "day" in kind else ": No") in result.error["message"]
    assert result.error["remediation"]


def test_retries_are_counted_and_their_delay_doubles_up_to_a_ceiling(host):
    delays = {"min_retry_delay": 0.1, "max_retry_delay": 0.3, "retry_jitter": False}

    result = host.turn("anthropic", *[fails(500)] * 3, fails(429), max_retries="3", **delays)

    assert (result.code, len(host.requests)) == ("provider_rate_limited", 4)
    assert [warning.split()[-2] for warning in result.warnings] == ["0.1", "0.2", "0.3"]


def test_an_overloaded_anthropic_gets_longer_and_a_stated_wait_is_obeyed(host):
    told = fails(429, headers={"retry-after-ms": "300", "retry-after": "9"})

    result = host.turn(
        "anthropic", fails(529), told, says("Hi."), min_retry_delay=0.02, retry_jitter=False
    )

    assert [warning.split()[-2] for warning in result.warnings] == ["0.2", "0.3"]


def test_a_wait_may_be_a_date_or_nonsense():
    def wait(value):
        return ProviderError(429, "", headers={"retry-after": value}).retry_after

    assert 3000 < wait(formatdate(time.time() + 3600, usegmt=True)) <= 3600
    assert [wait(value) for value in ("soon", "-1", "nan", "")] == [None] * 4


@pytest.mark.parametrize("api", ["messages", "gemini"])
def test_a_refused_key_is_named_but_not_shown(host, api):
    result = host.turn(api, fails(401, f"Incorrect API key provided: {KEY}"))

    assert (result.code, len(host.requests)) == ("provider_auth_failed", 1)
    (variable,) = (name for name in host.variables(APIS[api]) if name.endswith("KEY"))
    assert variable in result.error["remediation"]


@pytest.mark.parametrize("api", ["chat", "ollama"])  # The second asks about its model first.
def test_a_dead_server_is_named_and_the_session_resumes(host, api):
    flags = ["--session-id=s", "--resume"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        variables = host.variables(APIS[api]).items()
        env = {k: v.replace(host.address, f"me:secret@{address}") for k, v in variables}
        result = host.turn(api, env=env, flags=flags, max_retries=1)

    assert (result.returncode, result.code) == (1, "provider_unreachable")
    assert address in result.error["message"] and "secret" not in result.stdout + result.stderr
    assert host.turn(api, says("Back."), flags=flags).reply == "Back."


@pytest.mark.parametrize(
    ("provider", "remedy"),
    [
        ("openai", "OPENAI_API_KEY"),
        ("azure-openai", "AZURE_OPENAI_ENDPOINT"),
        ("github-copilot", "GITHUB_TOKEN"),
        ("openai-chatgpt", "auth login"),
        ("vllm", "VLLM_BASE_URL"),
    ],
)
def test_missing_credentials_come_with_a_remedy(program, provider, remedy):
    result = Agent(program, None).run(config={"provider": {"module": provider}})

    assert (result.returncode, result.error["code"]) == (1, "provider_not_configured")
    assert remedy in result.error["remediation"]


@pytest.mark.parametrize(
    ("api", "wrong", "words"),
    [
        ("chat", {"env": {"CHAT_COMPLETIONS_BASE_URL": "server/v1"}}, "http://"),
        ("chat", {"env": {"CHAT_COMPLETIONS_BASE_URL": "http://127.0.0.1:port"}}, "port"),
        ("chat", {"env": {"CHAT_COMPLETIONS_API_KEY": "sk-one\ntwo"}}, "line break"),
        ("responses", {"max_tokens": "many"}, "provider.config.max_tokens"),
        ("messages", {"effort": "huge"}, "low, medium"),
        ("gemini", {"timeout": -1}, "provider.config.timeout"),
        ("ollama", {"extra_request_params": "{"}, "an object"),
    ],
)
def test_a_wrong_setting_is_named_before_any_request(host, api, wrong, words):
    result = host.turn(api, **wrong)

    assert result.error["classification"] == "engine" and words in result.error["message"]
    assert not host.visits


@pytest.mark.parametrize(
    ("message", "seconds"),
    [
        ("Rate limit reached. Please try again in 12s. Visit our site.", 12),
        ("Please try again in 1m30.5s", 90.5),
        ("Try again in 250ms.", 0.25),
        ("Please retry after 20 seconds.", 20),
        ("Please try again in a while.", None),
    ],
)
def test_a_wait_may_be_stated_only_in_the_text(message, seconds):
    assert ProviderError(429, message).retry_after == seconds


def test_a_wait_in_the_text_is_obeyed(host):
    result = host.turn("chat", fails(429, "Please try again in 0.3s."), says("Hi."))

    assert result.reply == "Hi." and result.warnings[0].endswith("again in 0.3 s)")


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum prompt length is 131072 but the request contains 537812 tokens.",
        "Please reduce the length of the messages or completion.",
        "Your request exceeded model token limit: 262144",
        "Prompt exceeds max length",
        "Range of input length should be [1, 129024]",
        "Input is too long for requested model.",
    ],
)
def test_each_vendors_overflow_is_recognised_also_behind_a_gateway(message):
    for response in (fails(400, message), wrapped_by_openrouter(400, message)):
        assert error_from_response(400, {}, response.body).overflow


def test_the_cause_that_a_gateway_wraps_is_shown_and_classified(host):
    wrapped = wrapped_by_openrouter(502, "invalid x-api-key", "authentication_error")

    for step in (wrapped, sse(json.loads(wrapped.body))):
        result = host.turn("chat", step)

        assert (result.code, result.warnings) == ("provider_auth_failed", [])
        assert "Provider returned error: invalid x-api-key" in result.error["message"]


@pytest.mark.parametrize("code", ["bio_policy", "data_residency_mismatch", "image_too_large"])
def test_a_policy_error_inside_a_stream_is_not_retried(code):
    assert not error_from_event({"error": {"code": code, "message": "No."}}).retryable


def half_an_answer(reason):
    return sse(chunk(content="Half"), chunk(reason), b"[DONE]")


@pytest.mark.parametrize(
    ("api", "stream"),
    [
        *(
            ("chat", half_an_answer(reason))
            for reason in ("insufficient_system_resource", "model_length", "network_error", "abort")
        ),
        ("chat", half_an_answer("model_context_window_exceeded")),
        ("messages", says("Half", "a_new_reason")),
        ("responses", document({"status": "in_progress", "output": []})),
        (
            "ollama",
            [as_bytes({"message": {"content": "H"}, "done": True, "done_reason": "unload"})],
        ),
    ],
)
def test_a_reply_that_the_server_did_not_finish_is_no_success(host, api, stream):
    result = host.turn(api, stream, max_retries=0)

    assert (result.returncode, result.code) == (1, "provider_error")
    assert "the reply " in result.error["message"]
