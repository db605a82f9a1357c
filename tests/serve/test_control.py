"""Starting, and `status`, `stop` and `restart`."""

import json
import signal
import subprocess

import pytest

from tests.support.model import calls, says
from tests.support.program import is_running
from tests.support.server import KEY


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "600"]) as process:
        yield process
        process.kill()


@pytest.fixture
def restart(program):
    yield lambda **options: program("serve", "restart", **options)
    program("serve", "stop")


def test_the_state_file_is_private_and_stdout_stays_empty(serve, program):
    (program.agent_home / "state").mkdir(0o755, parents=True)

    server = serve("--workspace", "shop", config={})

    assert (
        server.state.items()
        >= {
            "pid": server.process.pid,
            "host": "127.0.0.1",
            "port": server.port,
            "api_key": KEY,
            "workspace": "shop",
            "host_config_path": str(program.folder / "config.json"),
            "providers_summary": {"anthropic": 1},
            "schema_version": 1,
        }.items()
    )
    assert server.state_path.stat().st_mode & 0o777 == 0o600
    assert server.state_path.parent.stat().st_mode & 0o777 == 0o700
    server.close()
    assert server.process.stdout.read() == ""


def test_flags_override_variables_which_override_defaults(serve, program):
    program.write("host.json", "{}")
    names = {"BIND": "localhost", "MODEL_ID": "a", "WORKSPACE": "b", "CONFIG_PATH": "host.json"}
    env = {f"AMPLIFIER_AGENT_HTTP_{name}": value for name, value in names.items()}
    env["AMPLIFIER_AGENT_WORKSPACE"] = "c"

    def settings(server):
        return [server.state[name] for name in ("host", "model_id", "workspace", "api_key")]

    server = serve(env=env)
    assert settings(server) == ["localhost", "a", "b", KEY]
    assert server.state["host_config_path"] == str(program.project / "host.json")
    flags = ("--bind", "127.0.0.1", "--model-id", "x", "--workspace", "y", "--api-key", "z")
    assert settings(serve(*flags, env=env)) == ["127.0.0.1", "x", "y", "z"]
    plain = serve(key=None, env={"AMPLIFIER_AGENT_WORKSPACE": "c"})
    assert settings(plain) == ["127.0.0.1", "amplifier", "c", "local-dev-secret"]


def test_bad_settings_exit_2(program, model):
    for *flags, words in (
        ("--port", "65536", "not a port"),
        ("--port", "x", "not a port"),
        ("--api-key", "", "is empty"),
        ("--api-key", "clé", "no HTTP header"),
        ("--workspace", "../x", "workspace name"),
        ("--config", "missing.json", "Cannot read"),
        ("--log-level", "loud", "invalid choice"),
    ):
        result = program("serve", "chat-completions", "--port", "0", *flags)
        assert (result.returncode, words in result.stderr) == (2, True), result.stderr
    assert program("serve", "stop", "--timeout", "nan").returncode == 2


def test_a_port_in_use_leaves_the_first_server_alone(server, program):
    result = program("serve", "chat-completions", "--port", server.port)

    assert result.returncode == 1
    assert "Choose another --port" in result.stderr
    assert server.state["pid"] == server.process.pid


def test_a_server_removes_no_later_servers_state(serve):
    first, second = serve(), serve()

    first.close()

    assert second.state["pid"] == second.process.pid
    assert f"pid {first.process.pid}" in second.log


def test_it_serves_without_a_writable_home(serve, program, model):
    model.script(says("Hi."))

    server = serve(env={"AMPLIFIER_AGENT_HOME": program.write("a-file", "") / "home"})

    assert server.chat().content == "Hi."
    assert "will not find this server" in server.log


def test_the_log_level_decides_whether_requests_are_logged(serve):
    for level, logged in (("INFO", True), ("warning", False)):
        server = serve("--log-level", level)
        server.get("/v1/models")
        server.get("/v1/modes")
        server.close()
        assert ("GET /v1/models: 200" in server.log) == logged


def test_with_no_server(program):
    status, stop, restart = (program("serve", word) for word in ("status", "stop", "restart"))

    assert (status.returncode, status.stdout) == (0, "The server is not running.\n")
    assert (stop.returncode, restart.returncode) == (1, 1)
    assert not program.agent_home.exists()


def test_status_and_stop(server, program):
    status, stop = program("serve", "status"), program("serve", "stop", "--timeout", "60")

    assert (status.returncode, stop.returncode, server.process.poll()) == (0, 0, 0)
    assert server.url in status.stdout
    assert KEY not in status.stdout
    assert not server.state_path.exists()


def test_a_frozen_server_fails_status_and_is_killed_after_the_timeout(server, program):
    server.process.send_signal(signal.SIGSTOP)

    status, stop = program("serve", "status"), program("serve", "stop", "--timeout", "0.1")

    assert (status.returncode, "does not answer" in status.stderr) == (1, True)
    assert (stop.returncode, server.process.wait()) == (0, -signal.SIGKILL)
    assert not server.state_path.exists()


def test_status_cleans_up_after_a_killed_server(server, program):
    server.process.kill()

    result = program("serve", "status")

    assert (result.returncode, "stale" in result.stdout) == (0, True)
    assert not server.state_path.exists()


@pytest.mark.parametrize("changes", [{}, {"process_start": None}])
def test_a_reused_pid_is_never_signalled(server, bystander, restart, changes):
    stale = json.dumps(server.state | {"pid": bystander.pid} | changes)
    server.close()

    server.state_path.write_text(stale)
    assert server.program("serve", "stop", "--force").returncode == 1
    assert not server.state_path.exists()
    server.state_path.write_text(stale)
    assert restart().returncode == 0

    assert bystander.poll() is None


def test_a_server_that_recorded_no_start_time_is_known_by_its_command(server, program):
    server.state_path.write_text(json.dumps(server.state | {"process_start": None}))

    assert program("serve", "stop").returncode == 0
    assert server.process.poll() is not None


def test_restart_keeps_the_settings_and_shows_the_key_nowhere(serve, program, model, restart):
    server = serve("--model-id", "mine", "--api-key", KEY, key=None, config={})
    server.key, old = KEY, server.state
    other = {"AMPLIFIER_AGENT_HTTP_MODEL_ID": "x", "AMPLIFIER_AGENT_WORKSPACE": "x"}
    model.script(calls("bash", command="pwd"), says("Done."))

    result = restart(cwd=program.home, env=other)

    new = server.state
    assert result.returncode == 0, result.stderr
    assert {name for name in old if old[name] != new[name]} == {
        "pid",
        "process_start",
        "started_at",
    }
    assert not is_running(old["pid"])
    assert server.chat(model="mine").content == "Done."
    assert model.requests[-1].results == [str(program.project.resolve())]
    listing = subprocess.check_output(["ps", "eww", "-p", str(new["pid"])], text=True)
    log = server.state_path.with_suffix(".log").read_text()
    assert "HOME=" in listing
    assert server.url in log
    assert KEY not in listing + log + result.stdout


def test_restart_leaves_the_server_running_if_its_config_is_broken(serve, program, restart):
    server = serve(config={})
    (program.folder / "config.json").write_text("{")

    result = restart()

    assert (result.returncode, "not valid JSON" in result.stderr) == (1, True)
    assert server.get("/v1/models").status == 200


def test_a_restart_that_fails_says_why_and_can_be_tried_again(server, restart):
    failed = restart(env={"ANTHROPIC_API_KEY": None})

    assert (failed.returncode, "no model" in failed.stderr) == (1, True)
    assert restart().returncode == 0
    assert server.get("/v1/models").status == 200
