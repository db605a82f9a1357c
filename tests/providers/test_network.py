"""Proxies, certificates, connection reuse and cancellation."""

import gzip
import select
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.config import ProviderChoice
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.files import locked
from amplifier_agent.core.http import HttpClient
from amplifier_agent.core.messages import user_message
from amplifier_agent.core.network import Network, NetworkError
from amplifier_agent.core.network_policy import proxy_for
from amplifier_agent.providers.adapter import Prompt
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.model import Model
from tests.providers.dialects import STREAMS
from tests.providers.hosts import Host
from tests.support.model import Raw, fails, says
from tests.support.program import need, wait_for
from tests.support.site import Site

OK = b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A self-signed certificate's path, and a server context that presents it."""
    folder = tmp_path_factory.mktemp("tls")
    certificate, key = folder / "ca.pem", folder / "ca.key"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    names = "subjectAltName=IP:127.0.0.1,DNS:model.invalid"
    command = [need("openssl"), *request.split(), names, "-out", certificate, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return certificate, tls


@contextmanager
def tcp_server(*handlers):
    """Gives each connection to the next handler, and yields the server's address."""

    def serve(handler, client):
        with client, suppress(OSError):
            handler(client)

    def accept():
        with suppress(OSError):
            for handler in handlers:
                client = listener.accept()[0]
                threading.Thread(target=serve, args=(handler, client), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def read_head(client):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := client.recv(1)):
        head += byte
    return head.decode()


def answering(*responses):
    def handle(client):
        for response in responses:
            read_head(client)
            client.sendall(response)

    return handle


def tunnelling(port, heads, tls=None):
    """A proxy that joins every CONNECT to `port` on loopback."""

    def handle(client):
        client = tls.wrap_socket(client, server_side=True) if tls else client
        heads.append(read_head(client).lower())
        with client, socket.create_connection(("127.0.0.1", port)) as server:
            client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
            other = {client: server, server: client}
            while data := (source := select.select(other, [], [])[0][0]).recv(1 << 16):
                other[source].sendall(data)

    return handle


def get(network, url, cancel=None, body=None):
    with network.request(url, {}, body, 60, cancel or CancelToken()) as response:
        return response.status, b"".join(response.chunks())


def assert_cancels(function, is_waiting):
    """`function(cancel)` blocks for a minute or more unless cancelling works."""
    cancel = CancelToken()
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function, cancel)
    pool.shutdown(wait=False)
    wait_for(is_waiting)
    assert not future.done()
    cancel.cancel()
    assert isinstance(future.exception(10), Cancelled)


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


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_https_goes_through_a_tunnel_and_the_password_stays_with_the_proxy(
    program, authority, scheme
):
    (certificate, tls), heads, long = authority, [], "word " * 20_000
    with Host(program, tls) as host:
        host.routes["/models"] = Raw(b"ok", headers={"content-length": "2"})
        tunnel = tunnelling(host.port, heads, tls if scheme == "https" else None)
        with tcp_server(tunnel, tunnel) as proxy:
            env = {"HTTPS_PROXY": f"{scheme}://me:p%40@{proxy}", "SSL_CERT_FILE": str(certificate)}
            env["VLLM_BASE_URL"] = "https://model.invalid/v1"
            assert host.turn("vllm", says(long), prompt=long, env=env).reply == long
            with HttpClient(env) as client:
                assert client.get("https://model.invalid/models").text == "ok"

    assert [head.split()[:2] for head in heads] == [["connect", "model.invalid:443"]] * 2
    assert all("proxy-authorization: basic bwu6cea=" in head for head in heads)
    assert [visit.headers["host"] for visit in host.visits] == ["model.invalid"] * 2
    assert not any(visit.headers["proxy-authorization"] for visit in host.visits)


def test_a_proxy_that_refuses_the_login_is_not_asked_again(host):
    with tcp_server(answering(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")) as proxy:
        env = {"HTTPS_PROXY": f"me:secret@{proxy}", "VLLM_BASE_URL": "https://model.invalid/v1"}
        result = host.turn("vllm", env=env)

    assert (result.code, result.warnings) == ("provider_unreachable", [])
    assert "proxy answered 407" in result.error["message"] and "secret" not in result.stdout


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.example.com", "http://secure"),
        ("http://api.example.com", "http://any"),
        ("https://gpu.corp.example", None),
        ("https://notcorp.example", "http://secure"),
        ("https://a.wild.example", None),
        ("https://10.1.2.3:8000", None),
        ("https://11.1.2.3", "http://secure"),
        ("https://[fd00::1]", None),
        ("https://ported.example:8443", None),
        ("https://ported.example", "http://secure"),
        ("http://localhost:11434", None),
        ("http://[::1]:8000", None),
    ],
)
def test_the_proxy_follows_the_scheme_and_no_proxy(url, expected):
    direct = "other, .Corp.example,*.wild.example,10.0.0.0/8,fd00::1,ported.example:8443,"
    env = {"HTTPS_PROXY": "secure", "all_proxy": "http://any", "NO_PROXY": direct}

    assert proxy_for(url, env) == expected
    assert proxy_for(url, env | {"NO_PROXY": "*"}) is None


def test_a_private_authority_is_trusted_once_it_is_named(program, tmp_path, authority):
    certificate, tls = authority

    with Host(program, tls) as host:
        unknown = host.turn("chat", env={"CURL_CA_BUNDLE": tmp_path / "missing.pem"})
        unreadable = host.turn("chat", env={"SSL_CERT_FILE": tmp_path / "missing.pem"})
        trusted = host.turn("chat", says("Hi."), env={"SSL_CERT_FILE": certificate})

    assert (unknown.code, unknown.warnings) == ("provider_unreachable", [])
    assert "certificate" in unknown.error["message"]
    assert "SSL_CERT_FILE" in unknown.error["remediation"]
    assert "SSL_CERT_FILE" in unreadable.error["message"]
    assert (trusted.reply, len(host.visits)) == ("Hi.", 1)


@pytest.mark.parametrize("name", ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"])
def test_both_clients_trust_the_bundles_of_other_tools(authority, name):
    env = {name: str(authority[0])}

    with Site(lambda _: Raw(b"ok"), authority[1]) as site, HttpClient(env) as client:
        assert get(Network(env), site.url) == (200, b"ok")
        assert client.get(site.url).text == "ok"


def test_a_gateway_may_compress_anyway(host):
    body = gzip.compress(b"".join(STREAMS["chat"](says("Hi."))))

    assert host.turn("chat", Raw(body, headers={"content-encoding": "gzip"})).reply == "Hi."


def test_a_connection_is_reused_and_replaced_at_once_when_the_server_drops_it():
    closed = threading.Event()

    def closes_when_idle(client):
        answering(OK, b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK)(client)
        client.sendall(b"HTTP/1.1 408 Request Timeout\r\n\r\n")
        client.close()  # Until then, Nagle's algorithm may hold that back.
        closed.set()

    closes_on_a_request = answering(OK, b"")
    servers = (closes_when_idle, closes_on_a_request, answering(OK, b""), answering(b""))
    with tcp_server(*servers) as address, Network({}) as network:
        answers = [get(network, f"http://{address}") for _ in range(2)]
        closed.wait()
        answers += [get(network, f"http://{address}") for _ in range(2)]
        with pytest.raises(NetworkError):  # A new connection that fails is a real failure.
            get(network, f"http://{address}")

    assert answers == [(200, b"ok")] * 4


def test_an_answer_that_comes_before_the_body_was_read_is_seen():
    refusal = b"HTTP/1.1 413 Too Large\r\ncontent-length: 0\r\n\r\n"

    with tcp_server(answering(refusal)) as address:
        assert get(Network({}), f"http://{address}", body=bytes(20 << 20))[0] == 413


@pytest.mark.parametrize("step", ["lookup", "tunnel", "handshake", "send", "head", "body"])
def test_cancelling_ends_every_wait_and_harms_no_later_request(monkeypatch, step):
    reached, finished = threading.Event(), threading.Event()

    def stall(client=None, *_):
        if step == "body":
            answering(OK[:-1])(client)
        elif step != "lookup":
            client.recv(1)
        reached.set()
        finished.wait()
        raise OSError

    with tcp_server(stall) as slow, tcp_server(answering(OK)) as fast:
        network = Network({"HTTPS_PROXY": slow})
        url = {"tunnel": "https://model.invalid", "handshake": f"https://{slow}"}.get(step)
        body = bytes(50 << 20) if step == "send" else None
        with monkeypatch.context() as patch:
            if step == "lookup":
                patch.setattr(socket, "getaddrinfo", stall)
            assert_cancels(lambda c: get(network, url or f"http://{slow}", c, body), reached.is_set)
        assert get(network, f"http://{fast}") == (200, b"ok")
    finished.set()


def completing(env, provider="anthropic", **settings):
    """A function from a cancel token to a reply's text, on one long-lived model."""
    model = Model(resolve_endpoint(ProviderChoice(provider, settings), env), Network(env), env)
    prompt = Prompt("Be brief.", (), [user_message("Hi.")])
    return lambda cancel: model.complete(prompt, lambda event: None, cancel).message.text


@pytest.mark.parametrize("slots", [1, 2])
def test_cancelling_one_request_or_its_wait_for_a_slot_leaves_the_others(program, model, slots):
    release = threading.Event()
    model.script(lambda _: release.wait() and says("First."))
    model.always(model.hang)
    complete = completing(program.env, max_concurrent_requests=slots)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(complete, CancelToken())
        wait_for(lambda: model.requests)
        assert_cancels(complete, lambda: len(model.requests) == slots)
        release.set()
        assert first.result(10) == "First."
    model.script(says("Later."))

    assert (complete(CancelToken()), model.connections) == ("Later.", slots)


def test_cancelling_ends_the_wait_for_another_process_to_refresh_a_login(host, program):
    path = host.log_in(expires_at="2020-01-01T00:00:00Z")
    complete = completing(program.env | host.variables("openai-chatgpt"), "openai-chatgpt")
    threads = threading.active_count()

    with locked(f"{path}.lock"):
        assert_cancels(complete, lambda: threading.active_count() >= threads + 2)


def test_the_next_turn_tries_an_overloaded_model_again(program, model):
    model.script(fails(529), says("Smaller."), says("Still smaller."), says("Own."))
    complete = completing(program.env, fallback_on_overload=True, fallback_retry_count=0)
    turn = CancelToken()

    for cancel in (turn, turn, CancelToken()):
        complete(cancel)

    asked = [request.body["model"].split("-")[1] for request in model.requests]
    assert asked == ["sonnet", "haiku", "haiku", "sonnet"]
