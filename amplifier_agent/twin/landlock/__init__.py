"""A sandbox for containers that forbid namespaces: Landlock for files, seccomp for sockets.

It reuses the namespace backend's init and control socket. Its commands see the host's real file
system, so whatever they may write is changed in place.
"""

import os
from collections.abc import Sequence
from contextlib import suppress

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.pipes import Job
from amplifier_agent.twin import daemons
from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.namespaces import control
from amplifier_agent.twin.namespaces.layout import hidden_homes
from amplifier_agent.twin.namespaces.machine import NamespaceMachine
from amplifier_agent.twin.records import Env

ALL_ENDED = "all-ended"  # The supervisor creates this file when it has no descendant left.


class LandlockMachine(NamespaceMachine):
    def confine(
        self,
        writable: Sequence[str] = (),
        readable: Sequence[str] = (),
        network: bool = False,
        limits: Limits = NO_LIMITS,
    ) -> None:
        """Start init. Its commands can also read the system, and write a home and a TMPDIR."""
        for folder in (own := self._own_folders().values()):
            os.mkdir(folder)
        config = {
            "writable": [*writable, *own],
            "readable": readable,
            "hidden": [mount.path for mount in hidden_homes(self.env)],
            "network": network,
            "limits": limits,
            # Outside a user namespace, the rlimit would count all of the user's processes.
            "cgroups": self._create_cgroups(limits, rlimit_counts_processes=False),
        }
        daemons.start_helper(self.record, "twin.landlock.supervisor", self.env, config)
        self.explain(0, b"")  # Sets the baseline of the disk limit.

    def _own_folders(self) -> dict[str, str]:
        return {"HOME": self.record.path("home"), "TMPDIR": self.record.path("tmp")}

    def start(self, argv: Sequence[str], env: Env, cwd: str) -> Job:
        user = {"USER": self.env.get("USER", str(os.geteuid()))}
        return super().start(argv, {**user, **env, **self._own_folders()}, cwd)

    def stop(self) -> None:
        """Init and the supervisor ignore SIGTERM, so this saves waiting for the SIGKILL."""
        with suppress(OSError):
            control.request(self.record.folder, {"do": "exit"})

    def kill_commands(self) -> None:
        """Returns once every process that a command started is gone."""
        try:
            control.request(self.record.folder, {"do": "kill-all"})
        except OSError as error:
            # A command has killed or stopped init, whose processes fall to the supervisor.
            daemons.kill_all(self.record)
            if not os.path.exists(self.record.path(ALL_ENDED)):
                message = "The sandbox's init was killed, and its processes may still be running."
                raise AgentError("twin_failed", message) from error
