"""The process in which a search runs."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from amplifier_agent.core.process_tree import descendants
from tests.support.model import calls
from tests.support.program import ROOT, is_running, wait_for

RUNAWAY = "(a+)+(?=$)"  # rg is not told of the lookahead, so it cannot rule the line out.
RUNAWAY_LINE = "a" * 60 + "!"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def search_for_two_seconds(program, pattern, **options):
    place = {"root": str(program.project), "cwd": str(program.project), "seconds": 2}
    query = {"mode": "content", "pattern": pattern, "glob": "", "limit": 9, "context": 0}
    query |= {"ignore_case": False, **place}
    done = program("--internal-helper", "tools.search", json.dumps(query), **options)
    return json.loads(done.stdout)


def test_a_runaway_pattern_stops_with_what_was_found(program):
    program.write("a", f"aa\n{RUNAWAY_LINE}")

    answer = search_for_two_seconds(program, RUNAWAY)

    assert answer["failed"]
    assert answer["text"].startswith("a:1:aa\n[Stopped after 2 s")


def test_an_rg_that_hangs_is_ended_at_the_time_limit(program, tmp_path, only_python):
    program.write("a", "word")
    script = f"#!/bin/sh\necho $$ >{tmp_path}/pid\nexec /bin/sleep 600\n"
    program.write(only_python / "rg", script).chmod(0o755)

    answer = search_for_two_seconds(program, "word", env={"PATH": str(only_python)})

    assert answer["failed"]
    assert answer["text"].startswith("[Stopped after 2 s, so this is incomplete.")
    assert not is_running(int((tmp_path / "pid").read_text()))


# A thread is stuck in a write to stderr, whose lock it holds, while a helper is forked.
BUSY_STDERR = """
import os, select, sys, threading, types
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.forked_helper import ForkedHelper

helper = sys.modules["amplifier_agent.noisy"] = types.ModuleType("noisy")
helper.main = lambda argv: print("warning", file=sys.stderr) or 0
reader, writer = os.pipe()
os.dup2(writer, 2)
threading.Thread(target=sys.stderr.buffer.write, args=[bytes(1 << 22)]).start()
select.select([reader], [], [])
result = ForkedHelper("noisy", [], {}, "/").finish(10, CancelToken())
print(result.timed_out, result.stderr.data()[:20], flush=True)
os._exit(0)
"""


@linux_only
def test_a_forked_helper_does_not_wait_for_a_thread_that_writes_to_stderr():
    argv = [sys.executable, "-Ec", BUSY_STDERR]

    output = subprocess.check_output(argv, cwd=ROOT, text=True, timeout=60)

    assert output == "False b'warning\\n'\n"


@pytest.fixture
def only_python(tmp_path):
    (folder := tmp_path / "bin").mkdir()
    (folder / "python3").symlink_to(sys.executable)
    return folder


def has_open(pid, name):
    try:
        return any(os.readlink(fd).endswith(name) for fd in Path(f"/proc/{pid}/fd").iterdir())
    except OSError:
        return False


@linux_only
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_runaway_search_and_its_workers_end_with_the_turn(
    program, agent, model, only_python, number
):
    for n in range(500):
        program.write(f"{n}", "")
    program.write("runaway", RUNAWAY_LINE)
    model.script(calls("grep", pattern=RUNAWAY))
    turn = agent.start(env={"PATH": str(only_python)})
    wait_for(lambda: any(has_open(pid, "/runaway") for pid in descendants(turn.pid)))
    processes = descendants(turn.pid)

    turn.send_signal(number)

    turn.communicate(timeout=20)
    wait_for(lambda: not any(map(is_running, processes)), seconds=20)  # Before its own limit.


@linux_only
def test_a_search_has_neither_the_key_nor_the_files_of_the_turn(
    program, answers, model, tmp_path, only_python
):
    program.write("a", "word")
    script = f"#!/bin/sh\n{{ export -p; /bin/ls -l /proc/$PPID/fd; }} >{tmp_path}/seen\nexit 2\n"
    program.write(only_python / "rg", script).chmod(0o755)

    assert answers(calls("grep", pattern="word"), env={"PATH": str(only_python)}) == ["a:1:word"]

    variables, files = (tmp_path / "seen").read_text().split("\ntotal ")
    assert str(only_python) in variables
    assert model.env["ANTHROPIC_API_KEY"] not in variables
    assert "pipe:" in files
    assert "socket:" not in files
    assert str(program.home) not in files
