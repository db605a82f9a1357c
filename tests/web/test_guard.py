"""The private-address guard. Only loopback is ever connected to; the rest is classified."""

import socket
import ssl
import subprocess
import threading
from ipaddress import ip_address

import httpx
import pytest

from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.network import is_web_address
from amplifier_agent.tools import web_fetch
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.web.guard import ALLOW_VARIABLE, AddressGuard, is_public
from tests.support.model import Raw, calls
from tests.support.program import need

NOT_PUBLIC = """0.0.0.0 0.1.2.3 10.1.2.3 100.64.0.1 127.0.0.1 127.9.9.9 168.63.129.16 169.254.1.1
    172.16.0.1 172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%1 fc00::1 fd00::1 fec0::1 ff02::1 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1
    ::ffff:169.254.1.1 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1:: 2001::1"""
PUBLIC = "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 ::ffff:8.8.8.8 64:ff9b::8.8.8.8"
HELLO = {"/": Raw(b"hello")}


@pytest.fixture
def names(monkeypatch):
    """The only names that resolve, each to a list of answers that are used up in turn."""
    table = {}
    real = socket.getaddrinfo

    def resolve(host, port, *arguments, **options):
        if host == "127.0.0.1":
            return real(host, port, *arguments, **options)
        if not table.get(host):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", place) for place in table[host].pop(0)]

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    return table


def test_classification():
    assert [text for text in NOT_PUBLIC.split() if is_public(ip_address(text))] == []
    assert [text for text in PUBLIC.split() if not is_public(ip_address(text))] == []


def test_port_that_would_wrap_around_is_no_address():
    assert is_web_address("HTTP://a.test:65535/") and not is_web_address("http://a.test:65536/")


def test_one_private_address_among_public_ones_is_enough(names):
    names["a.test"] = [[("8.8.8.8", 0)], [("8.8.8.8", 0), ("10.0.0.1", 0)]]
    url = httpx.URL("http://a.test/")

    assert AddressGuard({}).addresses(url, has_proxy=False) == ["8.8.8.8"]
    with pytest.raises(ToolError, match=r"10\.0\.0\.1, which is not a public address"):
        AddressGuard({}).addresses(url, has_proxy=False)


def test_loopback_is_refused_in_every_spelling(agent, serve):
    site = serve(HELLO)
    hosts = ["127.0.0.1", "LOCALHOST", "127.1", "2130706433", "0x7f.0.0.1", "[::ffff:127.0.0.1]"]

    results = agent.results(*(calls("web_fetch", url=f"http://{h}:{site.port}/") for h in hosts))

    assert [text for text in results if not text.startswith("Refused")] == []
    assert f"{ALLOW_VARIABLE}={site.address}" in results[0] and not site.visits


@pytest.mark.parametrize("allowed", ["1", "wiki.test, 127.0.0.1", "127.0.0.0/8", "127.0.0.1:{}"])
def test_user_may_allow_it(agent, serve, allowed):
    site = serve(HELLO)
    env = {ALLOW_VARIABLE: allowed.format(site.port)}

    assert agent.results(calls("web_fetch", url=site.url), env=env) == ["hello"]


def test_redirects_are_guarded_too(agent, serve, program):
    inner = serve(HELLO)
    secret = program.write("secret.txt", "hello")
    site = serve(
        {
            "/inner": Raw(b"", 302, {"location": inner.url}),
            "/file": Raw(b"", 302, {"location": secret.as_uri()}),
        }
    )

    to_inner, to_file = agent.results(
        calls("web_fetch", url=f"{site.url}/inner") + calls("web_fetch", url=f"{site.url}/file"),
        env={ALLOW_VARIABLE: site.address},
    )

    assert to_inner.startswith("Refused") and not inner.visits
    assert "not an http:// or https:// address" in to_file


def test_name_that_resolves_differently_the_second_time(serve, names, context):
    checked, other = serve(HELLO), serve({"/": Raw(b"private")})
    names["a.test"] = [[("127.0.0.1", 0)], [("127.0.0.1", other.port)]]
    context.env[ALLOW_VARIABLE] = f"a.test:{checked.port}"

    assert web_fetch.run({"url": f"http://a.test:{checked.port}/"}, context).text == "hello"
    assert checked.visits[0].headers["host"] == f"a.test:{checked.port}"
    assert len(names["a.test"]) == 1 and not other.visits


def test_certificate_is_checked_against_the_name(serve, names, context, tmp_path):
    pem = tmp_path / "site.pem"
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a.test"
    options = ["-addext", "subjectAltName=DNS:a.test", "-keyout", tmp_path / "key", "-out", pem]
    subprocess.run([need("openssl"), *request.split(), *options], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem, tmp_path / "key")
    site = serve(HELLO, tls)
    names.update({name: [[("127.0.0.1", 0)]] for name in ("a.test", "b.test")})
    context.env.update({ALLOW_VARIABLE: "1", "SSL_CERT_FILE": str(pem)})

    assert web_fetch.run({"url": f"a.test:{site.port}/"}, context).text == "hello"
    with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
        web_fetch.run({"url": f"https://b.test:{site.port}/"}, context)


def test_proxy_gets_public_names_only(serve, names, context):
    proxy = serve(lambda visit: Raw(visit.path.encode()))
    names["inner.test"] = [[("127.0.0.1", 0)]]
    context.env["http_proxy"] = proxy.url

    assert web_fetch.run({"url": "http://a.test/x"}, context).text == "http://a.test/x"
    for host in ("inner.test", "wiki", "db.internal."):
        with pytest.raises(ToolError, match="Refused"):
            web_fetch.run({"url": f"http://{host}/"}, context)
    assert len(proxy.visits) == 1


def test_unknown_name(names, context):
    with pytest.raises(ToolError, match=r"Cannot find the host a\.test"):
        web_fetch.run({"url": "http://a.test/"}, context)


def test_cancel_ends_a_lookup_that_hangs(context, monkeypatch):
    release = threading.Event()

    def hang(*arguments, **options):
        context.cancel.cancel()
        release.wait()
        raise socket.gaierror(socket.EAI_AGAIN, "Try again")

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    context.env["AMPLIFIER_AGENT_WEB_SECONDS"] = "600"

    with pytest.raises(Cancelled):
        web_fetch.run({"url": "http://a.test/"}, context)
    release.set()
