"""Calls a session's sandbox for a test, in a process that may belong to an ordinary user.

Each line of input is a method of `Driver` and its keywords. Each line of output is the result.
"""

import json
import os
import sys
from contextlib import ExitStack

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.environments.patches import applying
from amplifier_agent.environments.patches.diffing import as_diff
from amplifier_agent.environments.patches.merge_queue import apply_checked
from amplifier_agent.environments.patches.patch import KEPT, latest_patch, new_patch
from amplifier_agent.environments.sandbox import open_sandbox
from amplifier_agent.environments.sandbox.checking import (
    environment_of_checks,
    open_baseline_sandbox,
    open_check_sandbox,
)
from amplifier_agent.environments.sandbox.spec import SandboxSpec


class Driver:
    def __init__(self, folder, twin):
        self.folder, self.cancel, self.stack = folder, CancelToken(), ExitStack()
        self.spec = SandboxSpec(os.getcwd(), os.environ, twin=twin)
        self.sandbox, self.events = None, []

    def begin(self):
        """Start a turn. Returns the conflicts."""
        is_first, earlier = self.sandbox is None, latest_patch(self.folder)
        if is_first:
            opening = open_sandbox(self.spec, self.events.append, self.cancel)
            self.sandbox = self.stack.enter_context(opening)
        self.patch = new_patch(self.folder, self.sandbox.project)
        self.sandbox.changes.begin(self.patch.blobs)
        if is_first and earlier and earlier.status == KEPT:
            self.sandbox.restore(earlier)
        return self.sandbox.changes.conflicts

    def run(self, command):
        return self.sandbox.environment.run(command, 60, self.cancel).stdout.text()

    def collect(self, clean=False):
        self.sandbox.collect(self.patch, clean)
        return self.patch.summary()

    def withheld(self):
        return self.patch.withheld

    def diff(self):
        return as_diff(self.patch, binary=True).decode()

    def apply(self):
        applying.apply(self.patch, os.environ)
        self.sandbox.changes.mark_applied()

    def apply_stored(self):
        applying.apply(latest_patch(self.folder), os.environ)

    def undo(self):
        applying.undo(latest_patch(self.folder), os.environ)

    def check_baseline(self, command):
        with open_baseline_sandbox(self.spec, self.events.append, self.cancel, False) as box:
            environment = environment_of_checks(box, self.spec)
            return environment.run(command, 60, self.cancel).stdout.text()

    def check(self, command, clean=False):
        """The exit status, the output, and the files that the check changed."""
        emit = self.events.append
        with open_check_sandbox(self.spec, self.patch, emit, self.cancel, clean) as box:
            result = box.environment.run(command, 60, self.cancel)
            self.checked = box.checked
            return result.status, result.stdout.text(), box.changed_files()

    def land(self, command, meanwhile=""):
        """Whether the patch was applied, and how often it was checked again."""
        outcomes = []

        def check_again():
            outcomes.append(self.check(command)[0])
            os.system(meanwhile)
            return None if outcomes[-1] else self.checked

        context = os.environ, self.events.append, self.cancel
        return apply_checked(self.patch, self.checked, check_again, *context), len(outcomes)

    def warnings(self):
        return [event.code for event in self.events if type(event).__name__ == "Warned"]

    def close(self):
        self.stack.close()
        self.sandbox = None


if __name__ == "__main__":
    driver = Driver(*sys.argv[1:])
    with driver.stack:
        for line in sys.stdin:
            name, arguments, keywords = json.loads(line)
            try:
                reply = {"result": getattr(driver, name)(*arguments, **keywords)}
            except AgentError as error:
                reply = {"error": [error.code, error.message]}
            print(json.dumps(reply), flush=True)
