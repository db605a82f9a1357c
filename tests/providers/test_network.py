"""Proxies and certificates."""

import ssl
import subprocess

import httpx
import pytest

from amplifier_agent.core.network import proxy_for
from tests.providers.hosts import Host
from tests.support.model import fails, says
from tests.support.program import need
from tests.support.site import Site


def test_a_local_server_is_reached_without_the_proxy(host):
    with Site(lambda _: fails(502)) as proxy:
        env = dict.fromkeys(("HTTP_PROXY", "http_proxy", "ALL_PROXY"), proxy.url)
        assert host.turn("ollama", says("Direct."), env=env).reply == "Direct."

    assert not proxy.visits


def test_any_other_is_reached_through_it(host):
    env = {"HTTP_PROXY": f"me:pw@{host.address}", "VLLM_BASE_URL": "http://model.invalid/v1"}

    assert host.turn("vllm", says("Relayed."), env=env).reply == "Relayed."

    assert host.requests[0].path == "http://model.invalid/v1/responses"
    assert host.requests[0].headers["proxy-authorization"] == "Basic bWU6cHc="


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.example.com", "http://secure"),
        ("http://api.example.com", "http://any"),
        ("https://gpu.corp.example", None),
        ("http://localhost:11434", None),
        ("http://[::1]:8000", None),
    ],
)
def test_the_proxy_follows_the_scheme_and_no_proxy(url, expected):
    env = {"HTTPS_PROXY": "secure", "all_proxy": "http://any", "NO_PROXY": "other, .corp.example"}

    assert proxy_for(httpx.URL(url), env) == expected


def test_a_private_authority_is_trusted_once_it_is_named(program, tmp_path):
    certificate, key = tmp_path / "ca.pem", tmp_path / "ca.key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [need("openssl"), *request.split(), "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)

    with Host(program, tls) as host:
        unknown = host.turn("chat")
        unreadable = host.turn("chat", env={"SSL_CERT_FILE": tmp_path / "missing.pem"})
        trusted = host.turn("chat", says("Hi."), env={"SSL_CERT_FILE": certificate})

    assert (unknown.code, unknown.warnings) == ("provider_unreachable", [])
    assert "certificate" in unknown.error["message"]
    assert "SSL_CERT_FILE" in unreadable.error["message"]
    assert (trusted.reply, len(host.visits)) == ("Hi.", 1)
