"""The parent of a Landlock sandbox's init. It stays unconfined, and outlives every command."""

import json
import os
import signal
import socket
import sys

from amplifier_agent.twin.daemons import report_startup
from amplifier_agent.twin.landlock import ALL_ENDED, rules
from amplifier_agent.twin.limits import Limits
from amplifier_agent.twin.limits.monitor import CommandLimits
from amplifier_agent.twin.namespaces import control, linux, seccomp
from amplifier_agent.twin.namespaces.init import Init, kill_descendants
from amplifier_agent.twin.namespaces.supervisor import detach_from_host, fork_init

# chown, dac_override and fowner: root in a container often works on another user's files.
_CAPABILITIES = (0, 1, 3)


def main(argv: list[str]) -> int:
    folder, config = argv[0], json.load(sys.stdin)
    limits = Limits(*config["limits"])
    os.umask(0o022)
    try:
        command_limits = CommandLimits(limits, config["cgroups"])
        linux.adopt_orphans()
        # Commands can signal init, and `pkill python` must not stop the sandbox. The supervisor
        # stops when init does, so that it always gets to clean up.
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        if not fork_init(folder, limits, config["cgroups"], config["writable"]):
            kill_descendants(lambda: os.waitpid(-1, os.WNOHANG))
            os.close(os.open(f"{folder}/{ALL_ENDED}", os.O_WRONLY | os.O_CREAT))
            return 0
        linux.adopt_orphans()
        listener = socket.socket(socket.AF_UNIX)
        control.at_socket(folder, listener.bind)
        listener.listen(128)
        # Init is confined too. In one Landlock domain, a command can kill an earlier one's server.
        linux.forbid_new_privileges()
        rules.restrict(config["writable"], config["readable"], config["hidden"])
        seccomp.leave_session_keyring()
        seccomp.install(seccomp.KEYRINGS + seccomp.NAMESPACES + seccomp.sockets(config["network"]))
        linux.keep_capabilities(_CAPABILITIES)
    except Exception as error:
        report_startup(error)
        return 1
    report_startup(None)
    detach_from_host([listener.fileno(), *command_limits.fds])
    Init(listener, lambda as_user: command_limits.apply()).serve()
    return 0
