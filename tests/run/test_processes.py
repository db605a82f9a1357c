import json
import os
import shlex
import signal

import pytest

from tests.support.model import calls, says
from tests.support.program import is_running, wait_for
from tests.support.terminal import OnTerminal

# One child in the background, one that leaves the group, and one that ignores SIGTERM.
CHILDREN = """
sleep 600 & echo $! >>new
python3 -c 'import os, time; os.setsid(); time.sleep(600)' & echo $! >>new
(trap '' TERM INT; exec sleep 600) & echo $! >>new
mv new pids
"""


def children(program):
    wait_for((program.project / "pids").exists)
    return [int(pid) for pid in (program.project / "pids").read_text().split()]


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_child_behind(agent, program, model, send, number):
    model.script(calls("bash", command=CHILDREN + "wait"))
    turn = agent.start("--session-id", "s")
    pids = children(program)

    send(turn.pid, number)

    stdout, stderr = turn.communicate(timeout=60)
    assert stdout == ""
    if number == signal.SIGKILL:
        wait_for(lambda: not any(map(is_running, pids)))
        return
    assert not any(map(is_running, pids))
    assert stderr.endswith("\n[info] Interrupted\n")
    audit = json.loads((agent.session("s") / "audits/turn-turn-1.json").read_text())
    assert turn.returncode == audit["exitCode"] == 128 + number


def test_background_children_end_with_a_turn_that_succeeds(agent, program):
    agent.tool("bash", command=CHILDREN)

    assert not any(map(is_running, children(program)))


@pytest.mark.parametrize("first", [[], [calls("delegate", instruction="x")] * 1])
def test_an_interrupt_reaches_a_silent_model(agent, model, first):
    model.script(*(step + step for step in first))
    model.always(model.hang)
    turn = agent.start()
    wait_for(lambda: len(model.requests) == 1 + 2 * len(first))

    turn.send_signal(signal.SIGINT)

    assert turn.wait(60) == 130


@pytest.mark.parametrize("detached", [False, True])
def test_run_leads_the_group_of_its_children(program, model, detached):
    model.script(calls("bash", command="ps -o pgid= -p $$"), says("Hi."))
    env = {"AMPLIFIER_AGENT_DEBUG_SIDLOG": "1"}

    turn = program.start("run", "-y", "--quiet", "hi", env=env, start_new_session=detached)

    assert turn.communicate(timeout=60)[1] == f"engine-sid-ok pid={turn.pid} sid={turn.pid}\n"
    assert int(model.requests[1].results[0]) == turn.pid


def test_ctrl_c_reaches_a_turn_whose_prompt_comes_through_a_pipe(program, model):
    model.always(model.hang)
    run = shlex.join([str(program.executable), "run", "-y", "--prompt-file", "/dev/stdin"])
    program.executable = "/bin/sh"

    with OnTerminal(program, "-c", f"trap : INT; echo hi | {run}; echo status $?") as terminal:
        wait_for(lambda: model.requests)
        terminal.type("\x03")
        terminal.read_until("status 130")
