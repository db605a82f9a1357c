import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from tests.providers.hosts import TOKEN_FILE, document
from tests.support.agent import Agent
from tests.support.model import KEY, calls, fails, says

EXPIRED = "2020-01-01T00:00:00Z"
CLAIMS = {"https://api.openai.com/auth": {"chatgpt_account_id": "account-2"}, "exp": 4_000_000_000}
NEW_TOKEN = f"eyJ.{base64.urlsafe_b64encode(json.dumps(CLAIMS).encode()).decode().rstrip('=')}.sig"
NEW_REFRESH_TOKEN = "refresh-token-number-1"


@pytest.fixture
def grants(host):
    """The forms that reach the token endpoint, where a refresh token works once."""
    forms, one_at_a_time = [], threading.Lock()

    def grant(visit):
        with one_at_a_time:
            forms.append(form := dict(parse_qsl(visit.body.decode())))
            if forms.count(form) > 1:
                return fails(400, f"{form['refresh_token']} was used before", "invalid_grant")
        host.closing.wait(0.3)  # Time for another run to get in the way.
        return document({"access_token": NEW_TOKEN, "refresh_token": NEW_REFRESH_TOKEN})

    host.routes["/oauth/token"] = grant
    return forms


@pytest.fixture
def device(host):
    approval = document({"authorization_code": "code-1", "code_verifier": "verifier-1"})
    polls = [fails(403), fails(404), fails(502), approval]
    code = {"device_auth_id": "device-1", "user_code": "ABCD-1234", "interval": "0.1"}
    host.routes["/deviceauth/usercode"] = document(code)
    host.routes["/deviceauth/token"] = lambda _: polls.pop(0)


def stored(program):
    return json.loads((program.home / TOKEN_FILE).read_text())


def test_logging_in_stores_tokens_that_a_turn_uses(host, program, grants, device):
    result = program("auth", "login", "openai-chatgpt", env=host.variables("openai-chatgpt"))

    assert result.returncode == 0 and NEW_TOKEN not in result.stdout + result.stderr
    assert f"{host.url}/codex/device and enter ABCD-1234" in result.stderr
    assert (grants[0]["code"], grants[0]["code_verifier"]) == ("code-1", "verifier-1")
    assert grants[0]["redirect_uri"] == f"{host.url}/deviceauth/callback"
    assert (program.home / TOKEN_FILE).stat().st_mode & 0o777 == 0o600
    assert stored(program)["expires_at"].startswith("2096-")
    assert host.turn("openai-chatgpt", says("Hi.")).reply == "Hi."
    assert host.requests[0].headers["authorization"] == f"Bearer {NEW_TOKEN}"
    assert host.requests[0].headers["chatgpt-account-id"] == "account-2"


def test_a_turn_logs_in_when_its_config_says_so(host, program, grants, device):
    result = host.turn("openai-chatgpt", says("Hi."), login_on_mount=True, token_file_path="~/t")

    assert result.reply == "Hi." and "ABCD-1234" in result.warnings[0]
    assert NEW_TOKEN in (program.home / "t").read_text()


def test_a_login_that_the_server_garbles_stores_nothing(host, program):
    host.routes["/deviceauth/usercode"] = document([])

    result = program("auth", "login", "openai-chatgpt", env=host.variables("openai-chatgpt"))

    assert result.returncode == 1 and "cannot read" in result.stderr
    assert not (program.home / TOKEN_FILE).exists()


def test_runs_that_find_the_token_expired_refresh_it_once(host, program, grants):
    host.log_in(expires_at=EXPIRED, note="kept")
    host.steps += [says("Hi.")] * 3
    config = program.write("config.json", '{"provider": {"module": "openai-chatgpt"}}')

    def run(_):
        return Agent(program, None).run("--config", config, env=host.variables("openai-chatgpt"))

    with ThreadPoolExecutor() as pool:
        assert [result.error for result in pool.map(run, range(3))] == [None] * 3

    assert [form["refresh_token"] for form in grants] == ["refresh-0"]
    assert (stored(program)["refresh_token"], stored(program)["note"]) == (
        NEW_REFRESH_TOKEN,
        "kept",
    )


def test_a_refused_token_is_refreshed_once(host, grants):
    host.log_in()

    result = host.turn("openai-chatgpt", fails(401), fails(401, f"{NEW_TOKEN} is no good"))

    assert (result.code, len(grants)) == ("provider_auth_failed", 1)
    assert "auth login" in result.error["remediation"] and NEW_TOKEN not in result.stdout
    tokens = [request.headers["authorization"].split()[1] for request in host.requests]
    assert tokens == [KEY, NEW_TOKEN]


def test_a_tool_cannot_show_tokens_that_were_renewed_in_the_turn(host, grants):
    host.log_in()
    show = calls("bash", command=f"cat ~/{TOKEN_FILE}")

    result = host.turn("openai-chatgpt", fails(401), show, says("Done."))

    seen = host.requests[-1].raw + result.stderr
    assert "account-2" in seen and NEW_TOKEN not in seen and NEW_REFRESH_TOKEN not in seen


def test_a_login_that_has_ended_says_so_and_leaves_the_file(host, program):
    before = host.log_in(expires_at=EXPIRED).read_text()
    host.routes["/oauth/token"] = fails(400, "refresh-0 was used before", "invalid_grant")

    result = host.turn("openai-chatgpt")

    assert result.code == "provider_auth_failed" and "refresh-0" not in result.stdout
    assert (program.home / TOKEN_FILE).read_text() == before


def test_latest_is_the_first_full_model_listed_and_refused_settings_are_left_out(host):
    host.log_in()
    slugs = ["hidden", "gpt-7-fast", "gpt-7-mini", "gpt-7", "gpt-6"]
    listed = [{"slug": slug, "supported_in_api": True} for slug in slugs]
    listed[0]["visibility"] = "hide"
    host.routes["/models"] = document({"models": listed})
    refused = {"max_tokens": 5, "temperature": 1, "enable_state": True, "use_streaming": False}

    host.turn("openai-chatgpt", says("Hi."), base_url=f"{host.url}/diverted", **refused)
    host.turn("openai-chatgpt", says("Hi."), model="gpt-7-fast")

    latest, fast = (request.body for request in host.requests)
    assert host.requests[0].path == "/codex/responses"
    assert (latest["model"], latest["store"], latest["stream"]) == ("gpt-7", False, True)
    assert not latest.keys() & {"max_output_tokens", "temperature", "service_tier"}
    assert (fast["model"], fast["service_tier"]) == ("gpt-7", "priority")


def test_a_spent_plan_is_final(host):
    host.log_in()

    result = host.turn("openai-chatgpt", fails(429, "Later", "usage_limit_reached"))

    assert (result.code, len(host.requests)) == ("provider_rate_limited", 1)


def test_latest_prefers_the_cheaper_family_and_a_session_keeps_its_cache_header(host):
    host.log_in()
    slugs = ["gpt-7.3-astra", "gpt-7.1-sol", "gpt-7.2-sol", "gpt-7.2-sol-fast"]
    host.routes["/models"] = document(
        {"models": [{"slug": s, "supported_in_api": 1} for s in slugs]}
    )

    for session, prompt in (("a", "One."), ("a", "Two."), ("b", "Three.")):
        flags = [f"--session-id={session}", "--resume"]
        host.turn("openai-chatgpt", says("Hi."), flags=flags, prompt=prompt)

    first, resumed, other = (request.headers["session-id"] for request in host.requests)
    assert first == resumed != other
    assert host.requests[0].body["model"] == "gpt-7.2-sol"
    assert host.requests[0].headers["originator"] == "amplifier-agent"
