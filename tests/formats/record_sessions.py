"""Have an executable write sample sessions against the scripted model.

    python -m tests.formats.record_sessions EXECUTABLE NEW_FOLDER [EARLIER_RELEASE]

The folder gets `home/` (the stored data), `exports/` (what EXECUTABLE exports from it) and
`resumed/` (the messages that it sends when each session is resumed). With EARLIER_RELEASE there is
only one session: EXECUTABLE starts it, and that release continues it.
"""

import base64
import json
import re
import shutil
import signal
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from tests.support.agent import Agent
from tests.support.model import ScriptedModel, calls, fails, says, thinks
from tests.support.program import Program, wait_for
from tests.support.server import Server, said

ROOT = "/srv/sample"  # Takes the place of the temporary folder in the sample.
DOT = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


def resuming(session):
    return "--session-id", session, "--resume"


def last_subagent(request):
    return re.findall(r"session_id: (agent-\w+)", "".join(request.results))[-1]


def asks_subagent_again(instruction):
    return lambda r: calls("delegate", instruction=instruction, session_id=last_subagent(r))


def record_tools(agent, session="tools"):
    agent.model.script(
        thinks("The picture first.") + says("Looking.") + calls("read_file", file_path="dot.png"),
        calls("bash", command="echo café") + calls("read_file", file_path="missing"),
        calls("delegate", instruction="Describe a dot.", agent="explorer"),
        calls("glob", pattern="*.png"),
        says("A dot."),
        says("It is a dot."),
    )
    assert not agent.run(*resuming(session), prompt="Look at the café's logo.").error


def record_second_turn(agent, session="tools"):
    agent.model.script(
        asks_subagent_again("Which shape?"),
        says("Round."),
        calls("delegate", instruction="Count to one."),
        says("One."),
        says("One round dot."),
        fails(400, "no more", "invalid_request_error"),
    )
    assert not agent.run(*resuming(session), prompt="Say more.").error
    assert agent.run(*resuming(session), prompt="And more.").error


def record_stopped(agent):
    for number in (signal.SIGINT, signal.SIGKILL):
        agent.model.script(calls("bash", command="touch started; sleep 60"))
        child = agent.start(*resuming("stopped"), prompt=f"Wait for {number.name}.")
        wait_for((started := agent.program.project / "started").exists)
        child.send_signal(number)
        child.communicate()
        started.unlink()


def record_compaction(agent, session="compacted"):
    def step(request):
        if not request.tools:
            return says("Counted some sheep.")
        if len(agent.model.requests) < last:
            return says("Counting on. " * 60) + calls("bash", command="seq 150")
        return says("All counted.")

    last = len(agent.model.requests) + 9
    agent.model.token_limit = 100_000  # Makes it report token counts.
    agent.model.always(step)
    config = {"provider": {"config": {"context_window": 3500}}}
    assert not agent.run(*resuming(session), prompt="Count the sheep.", config=config).error
    assert any(not request.tools for request in agent.model.requests)
    agent.model.token_limit = None


def record_code(program, model, name, *flags):
    """`code` chooses its session's id, so this returns a fork with a fixed one."""
    model.script(
        calls("write_file", file_path=f"{name}.txt", content="tea\n"),
        says("Written."),
        calls("bash", command=f"echo coffee >> {name}.txt"),
        says("Now with coffee."),
    )
    check = f"grep coffee {name}.txt || ! echo 1 failed"
    result = program(
        "code", "-p", "Write the menu.", "--image", "dot.png", "--check", check, *flags
    )
    assert result.returncode == 0, result.stderr
    newest = json.loads(program("sessions", "list", "--json").stdout)[0]["id"]
    assert program("sessions", "fork", newest, name).returncode == 0


def record_served(program, model):
    model.script(calls("bash", command="echo one"), says("One."), says("Two."), says("Three."))
    headers = {"X-Session-Id": "served"}
    with closing(Server(program, "--workspace", "w")) as server:
        server.chat("First.", headers=headers)
        server.chat("First.", said("One."), "Dropped.", headers=headers)
        server.chat("First.", said("One."), "Edited.", headers=headers)


def record_expectations(agent, sample):
    program = agent.program
    ids = [entry["id"] for entry in json.loads(program("sessions", "list", "--json").stdout)]
    journals = {path.stem: path for path in program.agent_home.glob("journals/*")}
    for name, source in ({id: id for id in ids} | journals).items():
        program.write(sample / f"exports/{name}.json", program("sessions", "export", source).stdout)
    agent.model.always(says("Done."))
    for id in ids:
        assert not agent.run(*resuming(id), prompt="Continue.").error
        messages = agent.model.requests[-1].body["messages"]
        program.write(sample / f"resumed/{id}.json", json.dumps(messages) + "\n")


def main(executable, sample, earlier_release=None):
    with (
        tempfile.TemporaryDirectory() as folder,
        Program(Path(folder)) as program,
        ScriptedModel() as model,
    ):
        program.executable = executable
        program.env |= model.env | {"AMPLIFIER_AGENT_WORKSPACE": "w"}
        program.write("dot.png", DOT)
        agent = Agent(program, model)
        record_tools(agent)
        program.executable = earlier_release or executable
        record_second_turn(agent)
        if earlier_release:
            record_compaction(agent, "tools")
        else:
            record_stopped(agent)
            record_compaction(agent)
            record_code(program, model, "applied", "--sandbox")
            record_code(program, model, "kept", "--sandbox", "--no-apply")
            record_served(program, model)
        for name in ("state/workspaces", "journals"):
            if (program.agent_home / name).exists():
                skipped = shutil.ignore_patterns("audits", ".lock")
                shutil.copytree(program.agent_home / name, sample / "home" / name, ignore=skipped)
        record_expectations(agent, sample)
    for path in filter(Path.is_file, sample.rglob("*")):
        path.write_bytes(path.read_bytes().replace(folder.encode(), ROOT.encode()))


if __name__ == "__main__":
    main(*(Path(argument).resolve() for argument in sys.argv[1:]))
