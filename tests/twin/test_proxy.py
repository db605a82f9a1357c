"""Real clients in a twin, through the proxy, to servers on the host's loopback. Every backend."""

import base64
import hashlib
import json
import os
import shlex
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from amplifier_agent.twin.proxy.connection import MAX_HEAD_BYTES
from amplifier_agent.twin.proxy.index import HOSTS
from tests.twin import origin
from tests.twin.users import need_root
from tests.twin.world import ELSEWHERE

PROFILE = """
passthrough: {allow_external: false}
url_rewrites:
  auth: {username: me, token_var: LOGIN}
  default_match_mode: boundary
  rules:
    - {match: git.test/acme, target: "${MIRROR}/loose", match_mode: prefix}
    - {match: git.test/acme/cart, target: "${MIRROR}/files/cart"}
    - {match: git.test/acme/shop, target: "${MIRROR}/shop"}
    - {match: All.Test, target: "${MIRROR}/all/"}
    - {match: inner.test, target: "http://localhost:9000"}
    - {match: trusted.test, target: "${TRUSTED}"}
    - {match: untrusted.test, target: "${UNTRUSTED}"}
pypi_overrides:
  packages:
    - {name: Local.One, wheel_path: "wheels/*.whl"}
    - name: built
      wheel_from_git:
        repo: ${MIRROR}/files/cart.git
        token_var: LOGIN
        build_cmd: mkdir out && cp *.whl out
        wheel_glob: out/*.whl
mock_services: [{source: mock, config: {greeting: "$(hi) there"}}]
update: {refresh_pypi: true}
"""
WEBSOCKET = r"""
import socket, ssl, sys
line = socket.create_connection(("localhost", 8080))
line.sendall(b"CONNECT chat.test:443 HTTP/1.1\r\n\r\n")
line.recv(999)
if sys.argv[1] == "wss":
    tls = ssl.create_default_context()
    tls.verify_flags |= ssl.VERIFY_X509_STRICT
    line = tls.wrap_socket(line, server_hostname="chat.test")
line.sendall(b"GET /link HTTP/1.1\r\nHost: chat.test\r\nUpgrade: websocket\r\n"
             b"Connection: Upgrade\r\nSec-WebSocket-Key: a2V5\r\n\r\n")
reader = line.makefile("rb")
while reader.readline().strip():
    pass
for word in (b"one", b"two", b""):
    print(reader.read(reader.read(2)[1]).decode())
    line.sendall(bytes([0x81, 0x80 | len(word), 0, 0, 0, 0]) + word)
"""
PIP = "python3 -m pip install -q --disable-pip-version-check --no-cache-dir --retries 0"


def make_wheel(folder, name, version):
    folder.mkdir(exist_ok=True)
    info = f"{name}-{version}.dist-info"
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"print({version!r})")
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}"
        )
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{info}/RECORD", "")
    return Path(wheel.filename)


@pytest.fixture(scope="module")
def twin(lasting_site):
    site, folder = lasting_site, lasting_site.project
    origin.publish(make_wheel(folder / "cart", "built", "2.0").parent)
    os.utime(make_wheel(folder / "wheels", "local_one", "9.0"), (0, 0))
    make_wheel(folder / "wheels", "local_one", "1.0")
    site.write("mock/server.py", Path(origin.__file__).read_text())
    manifest = "name: chat\ndomains: [chat.test]\nruntime: {command: exec python3 server.py}"
    site.write("mock/digital-twin-mock.yaml", manifest)
    with ExitStack() as stack:
        with site.world.entered():
            mirror = stack.enter_context(origin.serving(folder))
            variables = {"MIRROR": mirror.url, "LOGIN": "s3cret"}
            for name in ("TRUSTED", "UNTRUSTED"):
                server = stack.enter_context(
                    origin.serving(folder, tls=origin.make_identity(folder, name))
                )
                variables[name] = f"https://localhost:{server.server_port}"
        twin = site.launch(PROFILE, env={"SSL_CERT_FILE": folder / "TRUSTED.crt"}, **variables)
        twin.mirror = mirror
        yield twin


def ask(twin, *urls):
    return [json.loads(line) for line in twin(f"curl -sSf {shlex.join(urls)}").splitlines()]


def status_of(twin, words):
    return twin.run(f"curl -s -o /dev/null -w '%{{http_code}} %{{http_connect}}' {words}").stdout


def test_rules_choose_the_longest_match_and_add_the_login(twin):
    expected = {
        "https://git.test/acme/shop.git/info?x=1": "/shop.git/info?x=1",
        "https://git.test/acme/shop": "/shop",
        "https://git.test/acme/shopping": "/loose/shopping",
        "http://git.test/acmeist": "/looseist",
        "https://all.test:8443/a%20b?c": "/all/a%20b?c",
        "http://ALL.test": "/all/",
    }

    seen = ask(twin, *expected)

    assert [request["path"] for request in seen] == list(expected.values())
    assert {request["login"] for request in seen} == {
        f"Basic {base64.b64encode(b'me:s3cret').decode()}"
    }
    assert {request["host"] for request in seen} == {f"localhost:{twin.mirror.server_port}"}
    assert status_of(twin, "--path-as-is https://git.test/acme/shop/%2e%2e/x") == "400 200"


def test_git_clones_through_a_rule(twin):
    assert twin("git clone -q https://git.test/acme/cart.git && ls cart").startswith("built-2.0")


def test_pip_installs_the_overrides_and_an_update_renews_them(twin):
    site = twin.site
    install = f"rm -rf lib; {PIP} -i https://{HOSTS[0]}/simple -t lib local-one built"
    show = "python3 lib/local_one.py; python3 lib/built.py"
    assert twin(f"unset PIP_EXTRA_INDEX_URL; {install}; {show}") == "1.0\n2.0\n"

    make_wheel(site.project / "wheels", "local_one", "1.1")
    twin("sed -i 's/mkdir out/exit 1/' /opt/dtu/profile.yaml")  # The twin has no say in builds.
    variables = f"--var=MIRROR={twin.mirror.url}", "--var=LOGIN=s3cret"
    assert site.json("update", twin.id, *variables, cwd="/")["pypi_refreshed"] is True

    assert twin(f"{PIP} -i http://localhost:8081/none -Ut lib local-one; {show}") == "1.1\n2.0\n"
    assert "1.0" not in twin("ls /opt/dtu/wheels")


def test_large_bodies_pass_both_ways_in_little_memory(twin):
    digest = hashlib.sha256(origin.BLOCK * 100).hexdigest()

    lines = twin("""curl -sSf https://all.test/large | tee large | sha256sum
        curl -sSf -T large https://all.test/up
        curl -sSf -T - https://all.test/up < large; rm large""")

    assert lines.count(digest) == 3
    peaks = (Path(f"/proc/{pid}/status").read_text() for pid in twin.site.processes())
    assert max(int(text.partition("VmHWM:")[2].split()[0]) for text in peaks) < 70_000


def test_a_response_is_passed_on_before_it_ends(twin):
    child = twin.site.start(
        "exec", "--stream", twin.id, "--", "curl", "-sN", "https://all.test/drip"
    )
    assert child.stdout.readline() == "first\n" and child.poll() is None
    twin.mirror.go_on.set()
    assert child.communicate()[0] == "second\n"


def test_a_mock_answers_for_its_domains(twin):
    [entry] = twin.launched["mock_services"]
    assert (entry["name"], entry["domains"]) == ("chat", ["chat.test"])

    plain, slack = ask(
        twin, "https://chat.test/api/x", "https://chat.test/api/apps.connections.open"
    )

    assert (plain["host"], plain["login"], plain["greeting"]) == ("chat.test", None, "$(hi) there")
    assert plain["url"] == f"ws://localhost:{entry['host_port']}/link?ticket=1"
    assert slack["url"] == "wss://chat.test/link?ticket=1"
    assert status_of(twin, "https://chat.test/api/apps.connections.open/large") == "502 200"


@pytest.mark.parametrize("scheme", ["wss", "ws"])
def test_websockets_pass(twin, scheme):
    assert twin(f"python3 - {scheme}", input=WEBSOCKET) == "hello\nONE\nTWO\n"


def test_a_localhost_that_is_written_in_the_profile_is_the_twins(twin):
    twin("mkdir www; echo inside > www/page; nohup python3 -m http.server -d www 9000 &> log &")
    assert twin("curl -sf --retry 30 https://inner.test/page") == "inside\n"


def test_a_targets_certificate_is_checked(twin):
    assert ask(twin, "http://trusted.test/x")[0]["path"] == "/x"
    assert "certificate verify failed" in twin("curl -s http://untrusted.test/x")


def test_broken_messages_fail_their_own_request_alone(twin):
    assert twin.run("curl -s https://all.test/cut").returncode == 18
    assert status_of(twin, "https://all.test/garbage") == "502 200"
    twin(f"{{ printf 'X: '; head -c {MAX_HEAD_BYTES} /dev/zero | tr '\\0' x; }} > header")
    assert status_of(twin, "-H @header http://all.test/x") == "400 000"
    assert status_of(twin, "https://all.test/x") == "200 200"


def test_a_closed_twin_cannot_leave_through_the_proxy(twin):
    need_root()
    with twin.site.world.entered(), origin.serving(twin.site.project, ELSEWHERE) as far:
        assert status_of(twin, far.url) == "403 000"
        assert status_of(twin, f"--proxytunnel {far.url}") == "000 403"


def test_an_open_twin_is_tunnelled_to_other_machines_but_not_to_the_hosts_loopback(twin):
    need_root()
    site = twin.site
    with site.world.entered(), ExitStack() as stack:
        far, near = (
            stack.enter_context(origin.serving(site.project, a)) for a in (ELSEWHERE, "127.0.0.1")
        )
        other = site.launch(
            "pypi_overrides: {packages: [{name: built, wheel_var: W}]}", W="cart/*.whl"
        )

        assert status_of(other, far.url) == "200 000"
        assert status_of(other, f"--proxytunnel {far.url}") == "200 200"
        assert status_of(other, f"--noproxy '' {near.url}") == "403 000"
        assert status_of(other, f"--noproxy '' --proxytunnel {near.url}") == "000 403"
    assert "built-2.0" in other("curl -sSf ${PIP_EXTRA_INDEX_URL}built/")

    ours, theirs = (each("cat /opt/dtu/ca.crt") for each in (twin, other))
    assert ours != theirs and ours not in other("cat $SSL_CERT_FILE")
    assert ours not in Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    assert not list(site.store.glob("*/ca.key"))
    site.json("destroy", other.id)
