"""The Python interface that a sandboxed turn uses, as root and as ordinary users."""

import json
import os
import shutil
import socket
import subprocess
import sys
import textwrap

import h11
import pytest

from tests.support.program import ROOT, need, wait_for
from tests.twin.users import ORDINARY, account, hand_over, open_folder, switch_to

PRELUDE = """
import json, os, sys, threading
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.twin import twins
from amplifier_agent.twin.namespaces.layout import Mount
from amplifier_agent.twin.sandbox import launch_sandbox
env, project = dict(os.environ), os.getcwd()
def sh(command, **options):
    outcome = twin.run(["bash", "-c", command], **options)
    return outcome.status, outcome.stdout.text()
def show(*values):
    print(json.dumps(values))
"""


class Caller:
    def __init__(self, folder, user):
        self.folder, self._user = folder, user
        self.prefix = []  # A command that runs as root, and then the rest.
        self.home, self.project = folder / "home", folder / "home" / "project"
        shutil.copytree(ROOT / "amplifier_agent", folder / "amplifier_agent")
        shutil.copytree(h11.__path__[0], folder / "h11")
        for path in (self.home, self.project):
            path.mkdir()
            hand_over(path, user)

    def write(self, path, text):
        path.write_text(text)
        hand_over(path, self._user)

    def __call__(self, code):
        env = {"PATH": "/usr/bin:/bin", "HOME": str(self.home), "PYTHONPATH": str(self.folder)}
        argv, user = ["python3", "-c", PRELUDE + textwrap.dedent(code)], self._user
        if self.prefix and user:
            argv[:0] = (
                "setpriv",
                f"--reuid={user.pw_uid}",
                f"--regid={user.pw_gid}",
                "--clear-groups",
            )
        result = subprocess.run(
            [*self.prefix, *argv],
            env=env | {"SOME_API_KEY": "key-of-the-caller"},
            cwd=self.project,
            capture_output=True,
            text=True,
            **switch_to(None if self.prefix else user),
        )
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)


@pytest.fixture(params=["root", ORDINARY, "nobody"])
def caller(request):
    user = account(request.param)
    with open_folder(user) as folder:
        yield Caller(folder, user)


def test_changes_gather_apart_and_the_rest_of_the_home_is_hidden(caller):
    caller.write(caller.project / "kept", "old")
    caller.write(caller.project / "gone", "old")
    caller.write(caller.home / "private", "secret")
    (caller.home / "tools").mkdir()
    caller.write(caller.home / "tools" / "tool", "shown")

    edit, home, tool, rewrite, keys, changes, listed = caller("""
        tools = os.path.expanduser("~/tools")
        twin = launch_sandbox(env, [Mount(project, "copy-on-write"), Mount(tools, "read-only")])
        seen = [
            sh("echo new > kept && rm gone && cat > added", cwd=project, stdin=b"x" * 300_000),
            sh("ls -A ..", cwd=project),
            sh("cat tool", cwd=tools),
            sh("echo x > tool || { mount -o remount,rw . && echo x > tool; }", cwd=tools),
            sh("cat /proc/*/environ | grep -ac key-of-the"),
            {e.name: e.stat().st_size for e in os.scandir(twin.changes(project))},
        ]
        twins.destroy(twin)
        show(*seen, os.listdir(os.path.dirname(twin.record.folder)))
    """)

    assert (edit, home, tool) == ([0, ""], [0, "project\ntools\n"], [0, "shown"])
    assert rewrite[0] != 0 and keys[1] == "0\n"
    assert changes == {"kept": 4, "gone": 0, "added": 300_000}
    assert {p.name: p.read_text() for p in caller.project.iterdir()} == {
        "kept": "old",
        "gone": "old",
    }
    assert listed == []


def test_a_host_folder_is_mounted_writable_at_another_path(caller):
    caller.write(caller.project / "original", "")

    [seen] = caller("""
        os.makedirs(copy := os.path.expanduser("~/copy/pkg"))
        twin = launch_sandbox(env, [Mount(project, "writable", os.path.dirname(copy))])
        show(sh("python3 -c 'import os; os.rename(\\"pkg\\", \\"lib\\")' && ls", cwd=project))
        twins.destroy(twin)
    """)

    assert seen == [0, "lib\n"]
    assert os.listdir(caller.home / "copy") == ["lib"]
    assert os.listdir(caller.project) == ["original"]


def test_imports_that_a_python_defers_are_loaded_before_init_loses_the_import_system(tmp_path):
    late = "class Socket:\n    def send(self):\n        import colorsys\n        return 42\n"
    (tmp_path / "late.py").write_text(late)
    code = """import late, sys
from amplifier_agent.twin.namespaces.supervisor import preload_late_imports
preload_late_imports(late)
sys.meta_path.clear()
print(late.Socket().send())"""

    env = {"PYTHONPATH": f"{ROOT}:{tmp_path}"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env) == b"42\n"


def test_a_sandbox_has_no_keys_no_new_privileges_and_no_new_namespaces(caller):
    need("keyctl")
    key, flags, nested, shared, threads = caller("""
        import subprocess
        from amplifier_agent.twin.namespaces.seccomp import leave_session_keyring
        leave_session_keyring()  # For one of this test's own.
        subprocess.check_output(["keyctl", "add", "user", "mine", "hunter2", "@s"])
        twin = launch_sandbox(env)
        show(
            sh("keyctl print %user:mine; keyctl show; cat /proc/keys")[1],
            sh("grep -E '^(NoNewPrivs|Seccomp):' /proc/self/status")[1].split(),
            sh("unshare --user true")[0],
            sh("df --output=size -B1 /dev/shm")[1].split()[1],
            sh("python3 -c 'import multiprocessing as m; print(m.Pool(2).map(abs, [-1]))'"),
        )
        twins.destroy(twin)
    """)

    assert "hunter2" not in key and "mine" not in key
    assert flags == ["NoNewPrivs:", "1", "Seccomp:", "2"]
    assert (nested, int(shared), threads) == (1, 1 << 30, [0, "[1]\n"])


def test_the_hosts_loopback_is_reached_only_when_the_network_is_shared(caller):
    with socket.create_server(("127.0.0.1", 0)) as server:
        closed, shared = caller(f"""
            seen = []
            for share in (False, True):
                twin = launch_sandbox(env, share_network=share)
                seen.append(sh(": < /dev/tcp/127.0.0.1/{server.getsockname()[1]}")[0])
                twins.destroy(twin)
            show(*seen)
        """)
    assert (closed, shared) == (1, 0)


def test_a_timeout_and_a_cancel_end_all_that_the_command_started(caller):
    timed_out, cancelled, left = caller("""
        twin, token, cancelled = launch_sandbox(env), CancelToken(), False
        timed_out = sh("setsid sleep 777 & sleep 777", timeout=0.3)[0]
        threading.Timer(0.3, token.cancel).start()
        try:
            sh("(sleep 777 &); sleep 777", cancel=token)
        except Cancelled:
            cancelled = True
        show(timed_out, cancelled, sh("cat /proc/*/comm")[1])
        twins.destroy(twin)
    """)
    assert timed_out is None and cancelled
    assert "sleep" not in left


def test_a_sandbox_stops_with_its_caller_and_can_then_be_destroyed(caller):
    [name] = caller("show(launch_sandbox(env).record.id); sys.stdout.flush(); os._exit(0)")

    wait_for(lambda: caller(f"show(twins.find({name!r}, env).state())") == ["stopped"])
    caller(f"twins.destroy(twins.find({name!r}, env)); show()")

    assert os.listdir(caller.home / ".amplifier-agent/state/twins") == []


def test_a_profiles_twin_takes_mounts_and_is_awaited(caller):
    profile = "base: {image: host}\nreadiness: [{name: flag, command: test -e /tmp/flag}]"
    caller.write(caller.project / "p.yaml", profile)

    early, seen = caller("""
        from amplifier_agent.core.errors import AgentError
        from amplifier_agent.twin.launch import LaunchRequest, launch
        from amplifier_agent.twin.readiness import await_ready
        request = LaunchRequest("p.yaml", mounts=[Mount(project, "copy-on-write")], tied=True)
        twin = launch(request, env).machine
        try:
            await_ready(twin, timeout=0)
        except AgentError as error:
            early = error.message
        sh("(sleep 0.2; touch /tmp/flag) &")
        await_ready(twin)
        show(early, sh("ls . /tmp/flag", cwd=project)[1].split())
        twins.destroy(twin)
    """)

    assert "was not ready after 0 s (flag: exit code 1)" in early
    assert seen == ["/tmp/flag", ".:", "p.yaml"]
