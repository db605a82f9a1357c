import resource
import signal
import threading

import pytest

from tests.support.model import calls, says
from tests.support.program import is_running, wait_for
from tests.support.server import finish

SLEEPER = "sleep 600 & echo $! > {0}.new; mv {0}.new {0}; wait"


@pytest.fixture(autouse=True)
def many_files():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def begin_sleeping(server, model, name, *before, **fields):
    """A turn whose command has a child of its own. Returns the connection and that child's pid."""
    model.script(*before, says("Wait.") + calls("bash", command=SLEEPER.format(name)))
    connection = server.begin_chat(**fields)
    wait_for((server.program.project / name).exists)
    return connection, int((server.program.project / name).read_text())


def test_turns_run_in_parallel_up_to_the_limit(serve, model):
    def few_files():  # As on macOS.
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))

    server, release = serve(preexec_fn=few_files), threading.Event()
    model.always(lambda request: release.wait(120) and says(request.user_texts[0]))
    running = [server.begin_chat(f"Turn {n}", stream=True) for n in range(256)]
    wait_for(lambda: len(model.requests) == 256)

    refused, listed = server.chat(), server.get("/v1/models")
    release.set()

    assert refused.refusal == (429, "too_many_turns")
    assert (refused.headers["Retry-After"], listed.status) == ("1", 200)
    assert [finish(c).streamed_content for c in running] == [f"Turn {n}" for n in range(256)]
    assert server.chat("Again").content == "Again"


def test_connections_past_the_limit_get_retry_after(server):
    idle = [server.connect() for _ in range(1024)]

    refused = finish(server.connect())
    for sock in idle:
        sock.close()

    assert refused.refusal == (503, "too_many_connections")
    assert refused.headers["Retry-After"] == "1"
    wait_for(lambda: finish(server.connect(server.head("Content-Length: 0"))).status == 400)


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_ends_its_turns_children_and_no_others(server, model, stream):
    leaving, its_child = begin_sleeping(server, model, "a", stream=stream)
    staying, other_child = begin_sleeping(server, model, "b", stream=stream)

    leaving.close()

    wait_for(lambda: "hung up" in server.log)
    assert not is_running(its_child)
    assert is_running(other_child)
    assert len(model.requests) == 2
    staying.close()


def test_hanging_up_reaches_a_sub_agents_command(server, model):
    connection, child = begin_sleeping(server, model, "a", calls("delegate", instruction="Wait."))

    connection.close()

    wait_for(lambda: not is_running(child))


def test_hanging_up_drops_the_request_to_the_model_and_frees_the_session(server, model):
    model.script(model.hang, says("Free."))
    connection = server.begin_chat(headers={"X-Session-Id": "one"})
    wait_for(lambda: model.requests)

    connection.close()

    wait_for(lambda: "hung up" in server.log)
    assert server.chat(headers={"X-Session-Id": "one"}).content == "Free."
    assert [path.name for path in server.state_path.parent.glob("*/*/sessions/*")] == ["http-one"]


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 0), (signal.SIGINT, 130)])
def test_a_signal_ends_the_turns_and_removes_the_state_file(server, model, number, status):
    talking, child = begin_sleeping(server, model, "a", stream=True)
    model.script(model.hang)
    waiting = server.begin_chat()
    wait_for(lambda: len(model.requests) == 2)

    server.process.send_signal(number)

    assert server.process.wait(60) == status
    assert not is_running(child)
    assert not server.state_path.exists()
    assert finish(waiting).refusal == (503, "shutting_down")
    ending = "[amplifier-agent error: The server is shutting down.]"
    assert finish(talking).streamed_content == f"Wait.\n\n{ending}"


def test_children_do_not_outlive_a_killed_server(server, program, model):
    connection, child = begin_sleeping(server, model, "a")

    assert program("serve", "stop", "--force").returncode == 0

    wait_for(lambda: not is_running(child))
    assert server.process.wait() == -signal.SIGKILL
    assert not server.state_path.exists()
    connection.close()
