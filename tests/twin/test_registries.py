"""Pulling from Debian's docker-registry: logins, redirects, failures, kills and crowds."""

import base64
import json
import os
import pty
import random
import signal
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from amplifier_agent.twin.images.names import parse_registry_name
from tests.support.images import OciLayout, entry, layer, running_registry
from tests.support.program import wait_for
from tests.twin.users import ORDINARY, account

PASSWORD = "pass:wörd"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()
HTPASSWD = "me:$2b$04$ydDquGH5Nfv1geBj10Oksed9HBGC/hJCmhxyNVcIBEIKAgbkX31/q"


@pytest.fixture
def pull(program):
    account("root" if os.geteuid() == 0 else ORDINARY)

    def pull(name, **env):
        result = program("twin", "images", "--pull", name, env=env)
        assert PASSWORD not in result.stderr and BASIC not in result.stderr
        return json.loads(result.stdout) if result.returncode == 0 else result.stderr

    return pull


def small_image(folder, text="small"):
    layout = OciLayout(folder)
    return layout.tag(layout.manifest([layer(entry("file", text))]))


def log_in(program, **config):
    program.write(program.home / ".docker/config.json", "\ufeff" + json.dumps(config))


@contextmanager
def serving(respond):
    """`respond` gets each request, and returns its status, body and headers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.body = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
            server.seen.append(self)
            status, body, headers = respond(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.writelines([body] if isinstance(body, bytes) else body)

        do_HEAD = do_POST = do_GET

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Storage:
    """The other host that a registry redirects downloads to. `faults` answer first, one each."""

    def __init__(self, folder):
        self.folder, self.faults = folder, []

    def __call__(self, request):
        data = Path(f"{self.folder}/storage{request.path}").read_bytes()
        if self.faults and data.startswith(b"\x1f\x8b"):
            return self.faults.pop(0)(data)
        return 200, data, {"Content-Length": len(data)}


def redirecting_to(server):
    return {"storage": [{"name": "redirect", "options": {"baseurl": server.url}}]}


def make_certificate(folder):
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    words = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext"
    words = [*words.split(), "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(words, check=True, capture_output=True)
    return str(key), str(certificate)


def token_issuer(key, certificate):
    """Anyone may read public/*. All else takes the password or the refresh token."""

    def encode(data):
        data = data if isinstance(data, bytes) else json.dumps(data).encode()
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    def respond(request):
        fields = parse_qsl(request.body or urlsplit(request.path).query)
        login, refresh = request.headers["Authorization"], dict(fields).get("refresh_token")
        if login not in (None, f"Basic {BASIC}") or refresh not in (None, "refresh-me"):
            return 401, b"", {}
        scopes = [value.split(":") for name, value in fields if name == "scope"]
        access = [
            {"type": kind, "name": name, "actions": actions.split(",")}
            for kind, name, actions in scopes
            if login or refresh or name.startswith("public/")
        ]
        chain = ["".join(Path(certificate).read_text().splitlines()[1:-1])]
        claims = {"iss": "test", "aud": dict(fields)["service"], "exp": int(time.time()) + 3600}
        signed = encode({"alg": "RS256", "x5c": chain}) + b"." + encode(claims | {"access": access})
        signature = subprocess.check_output(["openssl", "sha256", "-sign", key], input=signed)
        token = (signed + b"." + encode(signature)).decode()
        return 200, json.dumps({"access_token" if refresh else "token": token}).encode(), {}

    return respond


def test_tokens_and_dockers_logins_work_and_never_reach_another_host(program, pull, tmp_path):
    key, certificate = make_certificate(tmp_path)
    storage = Storage(tmp_path / "registry")
    with serving(token_issuer(key, certificate)) as issuer, serving(storage) as other:
        token = {"realm": issuer.url, "service": "a, b", "issuer": "test"}
        settings = {"auth": {"token": token | {"rootcertbundle": certificate}}}
        with running_registry(storage.folder, middleware=redirecting_to(other), **settings) as it:
            public, private, third = (
                it.push(small_image(tmp_path / name, name), name, f"--dest-creds=me:{PASSWORD}")
                for name in ("public/app", "private/app", "private/third")
            )
            other.seen.clear()

            assert pull(public)["names"] == [f"{public}:latest"]
            assert f"is missing: run `docker login {it.host}`" in pull(private)
            log_in(program, auths={it.host: {"username": "me", "password": "wrong"}})
            assert "does not give access" in pull(private)
            log_in(program, auths={f"https://{it.host}/v1/": {"auth": BASIC}}, credsStore="absent")
            assert pull(private)["twins"] == []
            log_in(program, auths={it.host: {"identitytoken": "refresh-me"}})
            assert pull(private)["twins"] == []
            log_in(program, credHelpers={it.host: "test"})
            answer = json.dumps({"Username": "me", "Secret": PASSWORD})
            script = f"#!/bin/sh\n[ $1:$(cat) = get:{it.host} ] && printf %s '{answer}'"
            program.write("docker-credential-test", script).chmod(0o755)
            program.env["PATH"] += f":{program.project}"
            assert pull(private)["twins"] == []

            challenge = {"WWW-Authenticate": f'Bearer realm="{other.url}/token"'}
            storage.faults = [lambda data: (401, b"", challenge)]
            assert "answered 401" in pull(third)
            program.write(program.home / ".docker/config.json", f'{{"auths": "{BASIC}"}}')
            assert "config.json is not valid" in pull(private)

    assert other.seen and all(request.path.startswith("/docker/") for request in other.seen)
    assert {request.headers["Authorization"] for request in other.seen} == {None}


def test_tls_with_a_password_dockers_format_and_pulling_by_digest(program, pull, tmp_path):
    key, certificate = make_certificate(tmp_path)
    auth = {"htpasswd": {"realm": "test", "path": str(program.write("htpasswd", HTPASSWD))}}
    http = {"tls": {"key": key, "certificate": certificate}}
    with running_registry(tmp_path / "registry", http, auth=auth) as registry:
        flags = f"--dest-creds=me:{PASSWORD}", "--format=v2s2", f"--digestfile={tmp_path}/digest"
        name = registry.push(small_image(tmp_path / "old", "old"), "app", *flags)
        pinned = f"{name}@{(tmp_path / 'digest').read_text()}"
        log_in(program, auths={registry.host: {"auth": BASIC}})

        assert "CERTIFICATE_VERIFY_FAILED" in pull(name)
        program.env["SSL_CERT_FILE"] = certificate
        old = pull(name)
        registry.push(small_image(tmp_path / "new", "new"), "app", *flags)
        assert pull(name)["id"] != old["id"]
        assert pull(pinned) == old | {"names": [pinned]}
        assert "answered 404" in pull(f"{name}:absent")

    folder = tmp_path / "registry"
    with (
        serving(Storage(folder)) as plain,
        running_registry(folder, http, middleware=redirecting_to(plain)) as registry,
    ):
        assert "which is not encrypted" in pull(f"{registry.host}/app") and not plain.seen


def test_a_registry_is_not_believed_about_a_digest_or_followed_everywhere(pull):
    def respond(request):
        if "/moved/" in request.path:
            return 307, b"", {"Location": "ftp://127.0.0.1/"}
        return (
            (200, b"{}", {}) if "sha256" in request.path else (302, b"", {"Location": request.path})
        )

    with serving(respond) as server:
        mirror = {"AMPLIFIER_AGENT_REGISTRY_MIRROR": server.url}
        assert "does not match its digest" in pull(f"app@sha256:{'0' * 64}", **mirror)
        assert "redirects more than 10 times" in pull("app", **mirror)
        assert "not a valid web address" in pull("moved", **mirror)


@pytest.fixture
def slow_registry(tmp_path):
    """An image's name, and the storage that serves its one large layer."""
    layout, storage = OciLayout(tmp_path / "layout"), Storage(tmp_path / "registry")
    content = random.Random(0).randbytes(1000)
    files = (entry(f"{number}", random.Random(number).randbytes(1000)) for number in range(3000))
    layout.tag(layout.manifest([layer(*files, entry("last", content))]))
    with (
        serving(storage) as server,
        running_registry(storage.folder, middleware=redirecting_to(server)) as registry,
    ):
        storage.requests = server.seen
        yield registry.push(layout.folder, "app:1"), storage


def assert_sound(program):
    cache = program.agent_home / "state/images"
    [tree], [_] = cache.glob("trees/*"), cache.glob("layers/*")
    assert len(os.listdir(tree / "rootfs")) == 3001
    assert (tree / "rootfs/last").read_bytes() == random.Random(0).randbytes(1000)


def test_pulls_that_break_or_are_killed_leave_a_sound_cache(program, pull, slow_registry):
    (name, storage), cache = slow_registry, program.agent_home / "state/images"
    released = threading.Event()

    def half(data):
        return 200, data[: len(data) // 2], {"Content-Length": len(data)}

    def stalled(data):
        return 200, (data[:99999] if first else bytes(released.wait()) for first in (1, 0)), {}

    def stop(number, when):
        child = program.start("twin", "images", "--pull", name)
        wait_for(lambda: list(cache.glob(when)) or child.poll() is not None)
        child.send_signal(number)
        return child.wait()

    storage.faults = [stalled, stalled]
    assert stop(signal.SIGTERM, "layers/*.part") and not list(cache.glob("layers/*"))
    assert stop(signal.SIGKILL, "layers/*.part") and list(cache.glob("layers/*.part"))
    released.set()
    storage.faults = [half, lambda data: (503, b"", {})]
    stop(signal.SIGKILL, "trees/*/rootfs/1")
    assert storage.faults == []  # Both were retried.

    assert pull(name)["names"] == [name]
    assert_sound(program)


def test_ten_pulls_at_once_download_the_image_once(program, pull, slow_registry):
    name, storage = slow_registry
    storage.requests.clear()
    screen, terminal = pty.openpty()

    pulls = [program.start("twin", "images", "--pull", name, stderr=terminal) for _ in range(10)]

    assert [child.wait() for child in pulls] == [0] * 10
    assert_sound(program)
    paths = [request.path for request in storage.requests]
    assert sorted(map(paths.count, set(paths))) == [1, 10]  # The layer, and the configuration.
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as file, suppress(OSError):  # EIO marks its end.
        while chunk := file.read(4096):
            shown += chunk
    assert shown.count(b"[####################] 100% Unpacking") == 1


@pytest.mark.parametrize(
    ("text", "full"),
    [
        ("ubuntu", "docker.io/library/ubuntu:latest"),
        ("index.docker.io/team/a__b:V1.0", "docker.io/team/a__b:V1.0"),
        ("localhost/app", "localhost/app:latest"),
        ("Registry.Example:5000/a/b/c:1", "registry.example:5000/a/b/c:1"),
        (f"[::1]:5000/app:1@sha256:{'a' * 64}", f"[::1]:5000/app@sha256:{'a' * 64}"),
        *((bad, "None") for bad in ("", "App", "a/../b", "a:b?c", "me:pw@host/a", "a@sha256:0")),
    ],
)
def test_names_are_read_as_docker_reads_them(text, full):
    assert str(parse_registry_name(text)) == full
