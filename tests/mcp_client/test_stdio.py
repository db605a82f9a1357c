"""Servers as child processes: their versions, their bad habits and their end."""

import json
import os
import signal
import sys

import pytest

from tests.support.caps import capped
from tests.support.model import calls
from tests.support.program import wait_for

ACT = "mcp_s_act"
HANDSHAKE = ["initialize", "notifications/initialized"]


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
def test_versions_with_a_handshake(mcp, version):
    mcp.declare(s=mcp.quirky(version=version, batch=version == "2025-03-26"))

    assert mcp.turn(calls(ACT, a=1)).results == ['["act", {"a": 1}]']
    assert mcp.recorded("method") == ["server/discover", *HANDSHAKE, "tools/list", "tools/call"]
    assert mcp.recorded("params")[-1] == {"name": "act", "arguments": {"a": 1}}
    assert mcp.recorded("ended")


@pytest.mark.parametrize("delay", [0, 2.2])
def test_stateless_server_even_if_it_starts_too_slowly_for_the_probe(mcp, delay):
    mcp.declare(s=mcp.quirky(version="2026-07-28", delay=delay))

    assert mcp.turn(calls(ACT, rounds=2)).results == ['["act", {"rounds": 2}]']
    last = mcp.recorded("params")[-1]
    assert last["_meta"]["io.modelcontextprotocol/protocolVersion"] == "2026-07-28"
    assert last["requestState"] == ".."


@pytest.mark.parametrize("probe", ["ignore", "crash"])
def test_old_server_that_cannot_take_the_probe(mcp, probe):
    mcp.declare(s=mcp.quirky(probe=probe))

    turn = mcp.turn(calls(ACT))

    assert (turn.results, turn.warnings) == (['["act", {}]'], [])


def test_unknown_version_is_named(mcp):
    mcp.declare(s=mcp.quirky(version="2031-01-01"))

    turn = mcp.turn()

    assert not turn.tools and "2031-01-01" in turn.warnings[0]


def test_server_that_logs_to_stdout_pages_its_list_and_sends_a_megabyte(mcp):
    mcp.declare(s=mcp.quirky(chatty=True, newline="\r\n", page=2, more_tools=4))

    turn = mcp.turn(calls("mcp_s_t3", text="a\u2028b" + "é" * 50_000) + calls(ACT, size=1 << 20))

    assert len(turn.tools) == 5 and not turn.warnings
    assert "a\u2028b" + "é" * 50_000 in turn.results[0]
    assert f"{(1 << 20) - 65_536:,} characters left out" in turn.results[1]


def test_list_whose_cursor_never_changes(mcp):
    mcp.declare(s=mcp.quirky(cursor="0"))

    assert mcp.turn().tools == [ACT]


@pytest.mark.parametrize(("version", "count"), [("2025-06-18", 1), ("2026-07-28", 2)])
def test_an_empty_cursor_ends_a_list_only_in_older_versions(mcp, version, count):
    mcp.declare(s=mcp.quirky(version=version, more_tools=1, page=1, empty_cursor=True))

    assert len(mcp.turn().tools) == count


def test_line_past_the_limit(mcp):
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(calls(ACT, size=32 << 20), calls(ACT), preexec_fn=capped())

    assert "limit of 32 MiB" in turn.results[0]
    assert turn.results[1] == '["act", {}]'


def test_answer_that_is_not_json_fails_its_call_at_once(mcp):
    mcp.declare(s=mcp.quirky())

    assert "invalid JSON" in mcp.turn(calls(ACT, nan=True)).results[0]


def test_requests_from_the_server_are_answered(mcp):
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(calls(ACT, ask="ping"), calls(ACT, ask="sampling/createMessage"))

    ping, sampling = map(json.loads, turn.results)
    assert ping == {"jsonrpc": "2.0", "id": "mine", "result": {}}
    assert sampling["error"]["code"] == -32601


def test_servers_start_in_parallel(mcp):
    names = [f"s{number}" for number in range(10)]
    mcp.declare(**{name: mcp.quirky(meet=[name, names]) for name in names})

    assert mcp.turn().tools == [f"mcp_{name}_act" for name in names]


def test_calls_that_only_read_run_in_parallel(mcp):
    tools = [{"name": "look", "annotations": {"readOnlyHint": True}}]
    mcp.declare(a=mcp.quirky(tools=tools), b=mcp.quirky(tools=tools))

    turn = mcp.turn(calls("mcp_a_look", meet=["a", ["b"]]) + calls("mcp_b_look", meet=["b", ["a"]]))

    assert [json.loads(result)[0] for result in turn.results] == ["look", "look"]


def test_server_that_hangs_at_start(mcp):
    mcp.declare(s=mcp.quirky(delay=600))

    turn = mcp.turn(env={"AMPLIFIER_AGENT_MCP_START_SECONDS": 0.5})

    assert "server s did not answer within 0.5 s" in turn.warnings[0]


def test_servers_that_fail_are_named_and_the_others_work(mcp):
    mcp.declare(
        exits=mcp.quirky(say="no such database", exit=2),
        missing={"command": "no-such-program --stdio"},
        s=mcp.quirky(),
    )

    turn = mcp.turn()

    assert turn.tools == [ACT]
    assert "exits exited with status 2 (its last output: no such database)" in turn.warnings[0]
    assert "missing cannot be started" in turn.warnings[1] and '"args"' in turn.warnings[1]


@pytest.mark.parametrize("how", ["alone", "leaving a child"])
def test_server_that_dies_in_a_call_is_started_again_but_the_call_is_not_repeated(mcp, how):
    mcp.declare(s=mcp.quirky())

    died, again = mcp.turn(calls(ACT, die=how), calls(ACT)).results

    assert "status 3" in died and "out of cheese" in died and "unknown" in died
    assert again == '["act", {}]'
    assert mcp.recorded("method").count("tools/call") == 2


def test_call_past_its_time_is_cancelled(mcp):
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(calls(ACT, hang=True), env={"AMPLIFIER_AGENT_MCP_CALL_SECONDS": 0.2})

    assert "did not answer within 0.2 s" in turn.results[0]
    assert mcp.recorded("params")[-1] == {"requestId": mcp.recorded("id")[-1]}


def test_wrong_time_limit_is_named(mcp):
    mcp.declare(s=mcp.quirky())

    turn = mcp.turn(env={"AMPLIFIER_AGENT_MCP_START_SECONDS": "soon"})

    assert "AMPLIFIER_AGENT_MCP_START_SECONDS is 'soon'" in turn.warnings[0]


def test_server_that_ignores_end_of_input_and_sigterm_ends_with_its_daemon(mcp):
    mcp.declare(s=mcp.quirky(stubborn=True))

    mcp.turn()

    assert len(mcp.recorded("pid")) == 2 and not mcp.running()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("moment", ["start", "call"])
def test_no_server_outlives_a_signal(mcp, agent, model, moment, number):
    mcp.declare(s=mcp.quirky(stubborn=True, delay=600 * (moment == "start")))
    model.script(calls(ACT, hang=True))
    child = agent.start()
    wait_for(lambda: len(mcp.recorded("pid")) == 2)
    wait_for(lambda: moment == "start" or "tools/call" in mcp.recorded("method"))
    assert os.getpgid(mcp.recorded("pid")[0]) == child.pid

    child.send_signal(number)

    assert child.wait(25) == (-number if number == signal.SIGKILL else 128 + number)
    wait_for(lambda: not mcp.running())


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets us signal one thread")
@pytest.mark.parametrize("moment", ["start", "call"])
def test_signal_that_another_thread_gets_still_ends_the_turn(mcp, agent, model, moment):
    mcp.declare(s=mcp.quirky(delay=600 * (moment == "start")))
    model.script(calls(ACT, hang=True))
    child = agent.start(env={"AMPLIFIER_AGENT_MCP_START_SECONDS": 600})
    wait_for(lambda: mcp.recorded("pid"))
    wait_for(lambda: moment == "start" or "tools/call" in mcp.recorded("method"))
    threads = set(map(int, os.listdir(f"/proc/{child.pid}/task"))) - {child.pid}

    os.kill(max(threads), signal.SIGINT)

    assert child.wait(25) == 130


def test_log_is_kept_without_keys_and_bounded(mcp, program):
    secret = {"env": {"SHOP_TOKEN": "0123456789abcdef"}}
    mcp.declare(
        s=mcp.quirky(say="using $SHOP_TOKEN", exit=1) | secret,
        loud=mcp.quirky(say="x" * 999 + "\n", times=1100),
    )

    turn = mcp.turn()

    logs = program.home / ".amplifier/logs/mcp-servers"
    assert (logs / "s.log").read_text().startswith("using [key hidden]\n")
    assert "using [key hidden]" in turn.warnings[0]
    assert 1_000_000 < (logs / "loud.log").stat().st_size <= 1 << 20


def test_verbose_servers_log_as_events(mcp, program):
    mcp.declare(s=mcp.quirky(say="listening"))

    turn = mcp.turn(config={"mcp": {"verbose_servers": True}})

    progress = [
        event["params"]["message"] for event in turn.events if event["method"] == "progress"
    ]
    assert "MCP server s: listening" in progress
    assert not (program.home / ".amplifier/logs").exists()
