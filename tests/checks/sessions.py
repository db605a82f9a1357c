"""The test's side of `driver.py`."""

import json
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

from amplifier_agent.core.errors import AgentError

DRIVER = Path(__file__).with_name("driver.py").read_text()
OVERLAY = {"AMPLIFIER_AGENT_MAX_COPIED_FILES": "0"}


class SandboxSession:
    """Has the methods of `Driver`."""

    def __init__(self, process):
        self._process = process

    def __getattr__(self, name):
        def call(*arguments, **keywords):
            print(json.dumps([name, arguments, keywords]), file=self._process.stdin, flush=True)
            reply = json.loads(self._process.stdout.readline())
            if "error" in reply:
                raise AgentError(*reply["error"])
            return reply["result"]

        return call

    def work(self, command, **options):
        """A turn of one command. Returns the summary of the patch."""
        self.begin()
        self.run(command)
        return self.collect(**options)


@contextmanager
def sessions_at(desk):
    """A function that starts a `SandboxSession`."""
    with ExitStack() as stack:

        def start(name="s", env=None, twin="", **options):
            folder = desk.program.agent_home / f"state/workspaces/w/sessions/{name}"
            process = subprocess.Popen(
                ["python3", "-c", DRIVER, folder, twin],
                env={
                    **desk.program.env,
                    **(env or {}),
                    "PYTHONPATH": f"{desk.program.executable}/site-packages",
                },
                cwd=desk.project,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                **desk.as_user() | options,
            )
            return SandboxSession(stack.enter_context(process))

        yield start
