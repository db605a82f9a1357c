"""This project as its users meet it: a git repository with tags, and releases on a server."""

import json
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from amplifier_agent import __version__
from tests.support.model import calls, says
from tests.support.program import ROOT, need

NAME = "amplifier-agent"
CURRENT, NEW = __version__, "99.10.0"
_GIT_ENV = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


class Project:
    """`main` is at NEW. Each other ref is named for what is special about it."""

    def __init__(self, folder):
        self.folder = folder
        self.repository = folder / "repository"
        self.url = self.repository.as_uri()
        ignore = shutil.ignore_patterns("__pycache__")
        for name in ("amplifier_agent", ".locks"):
            shutil.copytree(ROOT / name, self.repository / name, ignore=ignore)
        for name in ("build.py", "install.sh", "pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, self.repository)
        self.git("init", "--initial-branch=main")
        self._commit("branch", "without-tools")
        # With this link, a build finds its tools installed.
        (self.repository / ".build").symlink_to((ROOT / ".build").resolve())
        self._commit("tag", f"v{CURRENT}")
        self._commit("tag", "v99.9.0", "amplifier_agent/__init__.py", CURRENT, "99.9.0")
        self._commit("tag", f"v{NEW}", "amplifier_agent/__init__.py", "99.9.0", NEW)
        self.git("checkout", "--detach")
        self._commit("branch", "uninstallable", "pyproject.toml", "httpx>=0", "httpx>=99")
        self._commit("branch", "crashing", "amplifier_agent/cli/version.py", "False", "1 / 0")
        self.git("tag", "v100.0.0rc1")
        self.git("checkout", "main")

    def git(self, *arguments):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        argv = [need("git"), *who, "-C", self.repository, *arguments]
        done = subprocess.run(argv, env=_GIT_ENV, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def _commit(self, kind, ref, name=None, old=None, new=None):
        if name:
            text = (self.repository / name).read_text()
            assert old in text
            (self.repository / name).write_text(text.replace(old, new, 1))
        self.git("add", ".")
        self.git("commit", "-m", ref)
        self.git(kind, ref)

    def build(self, version, folder, **env):
        """The files of `dist/`, from a new clone in `folder`."""
        self.git("clone", "--branch", f"v{version}", self.url, folder)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("AMPLIFIER_")}
        subprocess.run([sys.executable, folder / "build.py"], env=inherited | env, check=True)
        return {path.name: path.read_bytes() for path in (folder / "dist").iterdir()}

    @cache  # noqa: B019
    def release(self, version):
        return self.build(version, self.folder / version)


@cache
def shared_project(base):
    return Project(base / "shared-project")


class Releases:
    """Serves `files` in GitHub's layout. A value is bytes, a status, or a function giving one."""

    def __init__(self, project):
        self.latest = f"v{NEW}"
        self.requests = []
        self.files = {
            f"v{version}/{name}": data
            for version in (CURRENT, NEW)
            for name, data in project.release(version).items()
        }
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.releases = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        releases = self.server.releases
        releases.requests.append(self.path)
        with suppress(ConnectionError):  # Tests kill their clients.
            if self.path.startswith("/latest/download/"):
                place = f"/download/{releases.latest}/{self.path.rpartition('/')[2]}"
                return self._send(302, location=place)
            answer = releases.files.get(self.path.removeprefix("/download/"), 404)
            answer = answer() if callable(answer) else answer
            return self._send(answer) if isinstance(answer, int) else self._send(200, answer)

    def _send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in {"content-length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def put_in_place(program, data):
    """Make `data` the program, as a user who copies the file does."""
    program.executable = program.write(program.folder / "my bin" / NAME, data)
    program.executable.chmod(0o755)


def version(program):
    return json.loads(program("version", "--json").stdout)["version"]


def update(program, *flags, **options):
    """The report of `update`, whose exit status must agree with it."""
    result = program("update", "--output", "json", *flags, timeout=600, **options)
    report = json.loads(result.stdout)
    assert result.returncode == (2 if report["error"] else 0), result
    return report


def assert_does_a_turn(agent, *flags, **options):
    agent.program.write("note.txt", "heron")
    agent.model.script(calls("read_file", file_path="note.txt"), says("Read."))
    result = agent.run(*flags, **options)
    assert (result.returncode, result.envelope["reply"]) == (0, "Read."), result
    assert "heron" in agent.model.requests[-1].results[-1]
    return result


def offline_index():
    """Variables that make pip, pipx and uv take local wheels, and ask no index."""
    wheels = ROOT / ".build/tools/wheels"
    if not wheels.is_dir():
        pytest.skip("the wheels are not downloaded; .ci/setup/install.sh gets them")
    pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": wheels, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    return pip | {"UV_OFFLINE": "1", "UV_FIND_LINKS": wheels, "UV_PYTHON": sys.executable}


def without_privileges():
    """Options of `program` under which a file's mode holds, even for root."""

    def drop():
        import ctypes

        # PR_SET_SECUREBITS with SECBIT_NOROOT: the next exec grants root no capability.
        assert ctypes.CDLL(None).prctl(28, 1, 0, 0, 0) == 0

    return {"preexec_fn": drop} if os.geteuid() == 0 else {}
