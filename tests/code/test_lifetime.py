"""A conversation is one session: its approvals and its processes outlive a message."""

import json

from tests.code.person import at_prompt
from tests.support.model import calls, says
from tests.support.program import is_running, wait_for


def test_always_does_not_cover_a_guarded_command_however_it_is_spaced(program, model):
    config = program.write("../config.json", json.dumps({"approval": {"patterns": ["rm -rf"]}}))
    victim = program.write("victim/file", "")
    commands = "rm -f nothing", "rm  -rf victim"
    model.script(*(calls("bash", command=command) for command in commands), says("Done."))

    with at_prompt(program, "--config", config) as person:
        person.is_asked("Go.")
        assert "victim" in person.is_asked("a")
        person.says("n")

    assert victim.exists()


def test_a_server_and_the_to_do_list_survive_ctrl_c(program, model):
    # Like Node, it undoes the shell's ignoring of SIGINT in background jobs.
    server = (
        "import os, signal; signal.signal(2, signal.SIG_DFL); print(os.getpid()); signal.pause()"
    )
    start = calls("bash", command=f"exec python3 -uc '{server}' >pid", run_in_background=True)
    plan = calls("todo", action="create", todos=[{"content": "Ship it."}])
    model.script(start + plan, model.hang, calls("todo", action="list"), says("Done."))
    path = program.project / "pid"

    with at_prompt(program, "-y") as person:
        person.type("Go.\r")
        pid = int(wait_for(lambda: len(model.requests) == 2 and path.exists() and path.read_text()))
        person.type("\x03")
        person.sees("Interrupted")
        person.ready()
        person.says("Again.")
        assert is_running(pid)

    assert "Ship it." in model.requests[-1].results[-1]
    assert not is_running(pid)
