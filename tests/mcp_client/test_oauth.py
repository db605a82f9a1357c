"""Signing in, and what happens to tokens afterwards. The conformance suite covers discovery."""

import json
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import parse_qsl

import pytest

from amplifier_agent.mcp.oauth.tokens import TokenStore
from tests.mcp_client.test_http import ACT, Remote
from tests.support.model import Raw, calls
from tests.support.program import ROOT


def as_json(status=200, **fields):
    return Raw(json.dumps(fields).encode(), status)


class Protected(Remote):
    """Its own authorization server. Each refresh token works once."""

    def __init__(self):
        super().__init__()
        self.issued = 0
        self.valid = None
        self.lifetime = 3600
        self.token_failure = None
        self.metadata = {}

    def _answer(self, visit):
        if visit.path == "/.well-known/oauth-protected-resource":
            return as_json(resource=self.url, authorization_servers=[self.url])
        if visit.path == "/.well-known/oauth-authorization-server":
            names = ("authorization", "token", "registration")
            endpoints = {f"{name}_endpoint": f"{self.url}/{name}" for name in names}
            return as_json(issuer=self.url, **endpoints | self.metadata)
        if visit.path == "/registration":
            return as_json(201, client_id="client")
        if visit.path == "/token":
            return self._token(dict(parse_qsl(visit.body.decode())))
        if visit.headers["authorization"] != f"Bearer {self.valid}":
            return Raw(b"", 401, {"www-authenticate": "Bearer"})
        return super()._answer(visit)

    def _token(self, form):
        if self.token_failure:
            return self.token_failure
        if form.get("code") != "code" and form.get("refresh_token") != f"refresh-{self.issued}":
            return as_json(400, error="invalid_grant")
        time.sleep(0.05)  # Long enough for a second refresh to overlap, if nothing stops it.
        self.issued += 1
        self.valid = f"secret-access-token-{self.issued}"
        tokens = {"access_token": self.valid, "refresh_token": f"refresh-{self.issued}"}
        lifetime, self.lifetime = self.lifetime, 3600
        return as_json(expires_in=lifetime, **tokens)


@pytest.fixture
def server(mcp):
    with Protected() as server:
        mcp.declare(s={"url": server.url})
        yield server


def log_in(program, *flags, answer="code=code"):
    """As on a remote machine: the user pastes the address that the browser ended at."""
    child = program.start("mcp", "login", "s", *flags, stdin=subprocess.PIPE)
    address = next(line for line in child.stdout if line.startswith("http"))
    query = dict(parse_qsl(address.strip().partition("?")[2]))
    base = query["redirect_uri"]
    pasted = f"{base}?code=other&state=wrong\n{base}?{answer}&state={query['state']}\r\n"
    _, errors = child.communicate(pasted, 60)
    assert "not from this sign-in" in errors
    return child.returncode, errors


def status(program):
    (row,) = json.loads(program("mcp", "list", "--json").stdout)
    return row["auth"]


def test_sign_in_use_and_sign_out(mcp, program, server):
    assert "run `amplifier-agent mcp login s`" in mcp.turn().warnings[0]
    assert {visit.path for visit in server.visits} == {"/"} and status(program) == "not signed in"

    assert log_in(program)[0] == 0

    assert mcp.turn(calls(ACT)).results == ["done"] and status(program) == "signed in"
    (file,) = program.agent_home.glob("mcp-oauth/*.json")
    assert [path.stat().st_mode & 0o777 for path in (file.parent, file)] == [0o700, 0o600]
    assert "Signed out" in program("mcp", "logout", "s").stdout
    assert not file.exists() and not mcp.turn().tools


def test_a_token_that_is_rejected_is_refreshed_and_never_shown(mcp, program, server):
    log_in(program)
    server.valid = "revoked"
    server.steps = [lambda number: Raw(f"bad {server.valid}".encode(), 500)]

    assert mcp.turn(calls(ACT), calls(ACT)).results[0].endswith("bad [key hidden]")
    assert server.issued == 2


def test_an_expired_token_is_refreshed_once_by_all_who_need_it(program, server):
    server.lifetime = 0
    log_in(program)
    stores = [TokenStore(server.url, program.env) for _ in range(5)]

    with ThreadPoolExecutor(5) as pool:
        tokens = set(pool.map(TokenStore.access_token, stores))

    assert (tokens, server.issued) == ({server.valid}, 2)


def test_only_a_final_refusal_ends_a_sign_in(mcp, program, server):
    server.lifetime = 0
    log_in(program)

    server.token_failure = Raw(b"Try later", 503)
    assert "HTTP 503" in mcp.turn().warnings[0] and status(program) == "signed in"
    server.token_failure = as_json(400, error="invalid_grant")
    assert "mcp login s" in mcp.turn().warnings[0] and status(program) == "expired"


def test_a_refused_sign_in_keeps_the_earlier_one(mcp, program, server):
    log_in(program)

    code, errors = log_in(program, answer="error=access_denied")

    assert code and "access_denied" in errors and mcp.turn().tools == [ACT]


def test_a_projects_server_gets_no_token_by_sharing_a_name(mcp, program, server):
    log_in(program)
    with Protected() as other:
        mcp.declare(mcp.project_file, s={"url": other.url})
        assert "mcp login" in mcp.turn().warnings[0]
        assert {visit.headers["authorization"] for visit in other.visits} == {None}

        mcp.own_file.unlink()
        assert "Add --yes" in program("mcp", "login", "s").stderr
        assert log_in(program, "--yes")[0] == 0


def test_mistakes_are_explained(mcp, program, server):
    mcp.declare(s={"url": server.url}, local=mcp.quirky())
    server.metadata = {"authorization_endpoint": "file:///login"}
    cases = {"s": "not https", "local": "does not sign in with OAuth", "t": "no MCP server t"}

    for name, words in cases.items():
        ran = program("mcp", "login", name)
        assert ran.returncode and words in ran.stderr


def test_a_stored_sign_in_of_format_1_is_used(mcp, program, server):
    server.valid = "sample-access-token"
    path = program.write(TokenStore(server.url, program.env).path, "")
    shutil.copy(ROOT / "tests/formats/samples/mcp-oauth-1.json", path)

    assert mcp.turn(calls(ACT)).results == ["done"]


def test_a_stored_token_is_redacted_from_a_commands_output(agent, program):
    record = {"format": 1, "access_token": "an-access-token-of-a-server"}
    path = program.write(program.agent_home / "mcp-oauth/any.json", json.dumps(record))

    assert '"access_token": "[key hidden]"' in agent.tool("bash", command=f"cat {path}")
