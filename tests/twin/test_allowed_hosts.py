"""The filtering gateway, in a private network with a hosts file of the test's own."""

import base64
import hashlib
import json
import socket
import subprocess
import threading
from contextlib import ExitStack, suppress

import pytest

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.allowed_hosts import parse_allowed_hosts
from amplifier_agent.twin.sockets import splice
from tests.twin import origin
from tests.twin.test_sandbox import Caller
from tests.twin.users import ORDINARY, account, need_root, open_folder
from tests.twin.world import ELSEWHERE

HOSTS = f"""127.0.0.1 localhost inner.far.test
169.254.7.7 link.far.test
{ELSEWHERE} far.test a.far.test other.test
"""
RUN = """
from amplifier_agent.twin.allowed_hosts import parse_allowed_hosts
twin = launch_sandbox(env | {env}, allowed_hosts=parse_allowed_hosts({allowed}))
show(*[(sh("curl -sf -m 30 " + words), twin.network_failures()) for words in {requests}])
twins.destroy(twin)
"""


@pytest.fixture(params=["root", ORDINARY])
def fetch(request, world):
    """Runs curl in a sandbox. For each request: the reply or None, and the gateway's notes."""
    need_root()
    user = account(request.param)
    with world.entered(), open_folder(user) as folder:
        caller = Caller(folder, user)
        (folder / "hosts").write_text(HOSTS)
        (folder / "nsswitch").write_text("passwd: files\ngroup: files\nhosts: files dns\n")
        mounts = (
            f"mount -B {folder}/hosts /etc/hosts; mount -B {folder}/nsswitch /etc/nsswitch.conf"
        )
        caller.prefix = ["unshare", "-m", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]

        def fetch(allowed, *requests, **env):
            results = caller(RUN.format(env=env, allowed=allowed, requests=requests))
            return [(None if status else text, notes) for (status, text), notes in results]

        yield fetch


def test_only_the_allowed_names_and_ports_are_reached(fetch):
    with origin.serving(".", ELSEWHERE) as far, origin.serving(".", ELSEWHERE) as second:
        port, other_port = far.server_port, second.server_port
        allowed = [f"Far.Test:{port}", "*.far.test"]
        reached = [f"far.test:{port}", f"a.far.test:{other_port}"]
        refused = [f"far.test:{other_port}", f"{ELSEWHERE}:{port}"]

        *results, by_name = fetch(allowed, *reached, *refused, f"other.test:{port}")

    assert [(json.loads(text)["host"], notes) for text, notes in results[:2]] == [
        (target, []) for target in reached
    ]
    for target, (text, [note]) in zip(
        [*refused, "other.test"], [*results[2:], by_name], strict=True
    ):
        assert text is None and note.endswith(f"--allow-host {target}")


def test_a_name_leads_to_a_local_address_only_if_that_is_named(fetch):
    with origin.serving(".", "127.0.0.1") as near:
        port = near.server_port
        requests = f"inner.far.test:{port}", f"link.far.test:{port}", f"localhost:{port}"

        inner, link, local = fetch(["*.far.test"], *requests)
        named = fetch(["*.far.test", f"localhost:{port}"], *requests)

    assert (inner[0], link[0], local[0]) == (None, None, None)
    assert "resolves to 127.0.0.1" in inner[1][0] and "resolves to 169.254.7.7" in link[1][0]
    assert [bool(text) for text, _ in named] == [True, False, True]


class UpstreamProxy:
    """Sends every tunnel to one port, answers plain requests itself, and keeps their heads."""

    def __init__(self, stack, port):
        self.heads, self._port = [], port
        self._listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(self._listener.shutdown, socket.SHUT_RDWR)
        self.url = f"http://me:p%40ss@127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        with suppress(OSError):
            while True:
                with self._listener.accept()[0] as client:
                    self.heads.append(head := client.recv(9999).decode())
                    if not head.startswith("CONNECT"):
                        client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nplain")
                        continue
                    client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                    with socket.create_connection(("127.0.0.1", self._port)) as server:
                        splice(client, server)


def test_the_users_proxy_is_used_and_tls_is_not_intercepted(fetch, tmp_path):
    tls = origin.make_identity(tmp_path, "server")
    key = subprocess.check_output(
        ["openssl", "pkey", "-pubout", "-outform", "der", "-in", tmp_path / "server.key"]
    )
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    with ExitStack() as stack:
        proxy = UpstreamProxy(stack, stack.enter_context(origin.serving(".", tls=tls)).server_port)
        far = stack.enter_context(origin.serving(".", ELSEWHERE))

        secure, plain, direct, inner = fetch(
            ["*.far.test", "far.test"],
            f"-k --pinnedpubkey sha256//{pin} https://a.far.test/x",
            "-H 'Host: other.test' http://a.far.test/y",
            f"far.test:{far.server_port}",
            "https://inner.far.test",
            HTTPS_PROXY=proxy.url,
            http_proxy=proxy.url,
            NO_PROXY=f"far.test:{far.server_port}",
        )

    assert (json.loads(secure[0])["path"], plain[0], bool(direct[0])) == ("/x", "plain", True)
    assert inner[0] is None
    first_lines = [head.partition(" HTTP")[0] for head in proxy.heads]
    assert first_lines == ["CONNECT a.far.test:443", "GET http://a.far.test/y"]
    assert all(base64.b64encode(b"me:p@ss").decode() in head for head in proxy.heads)


@pytest.mark.parametrize(
    "text", ["", "*", "a.*.test", "https://a.test", "a.test/x", "a.test:0", "localhost", "[::1]:80"]
)
def test_a_host_that_cannot_be_used_is_refused(text):
    with pytest.raises(AgentError, match="--allow-host"):
        parse_allowed_hosts([text])
