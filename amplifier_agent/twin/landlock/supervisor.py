"""The parent of a Landlock sandbox's init. It stays unconfined, and outlives every command."""

import json
import os
import signal
import socket
import sys
import threading

from amplifier_agent.core.errors import AgentError
from amplifier_agent.twin.daemons import report_startup
from amplifier_agent.twin.landlock import ALL_ENDED, metadata, rules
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
        ours, theirs = socket.socketpair()
        arguments = ours, config["writable"]
        server = threading.Thread(target=_serve_metadata_calls, args=arguments, daemon=True)
        groups, measured = config["cgroups"], config["writable"]
        if not fork_init(folder, limits, groups, measured, lambda _: server.start()):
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
        linux.keep_capabilities(_CAPABILITIES)
        with ours, theirs:
            _intercept_metadata_calls(theirs, config["writable"][-1])
        denials = seccomp.KEYRINGS + seccomp.NAMESPACES + seccomp.METADATA
        seccomp.install(denials + seccomp.sockets(config["network"]))
        linux.forbid_tracing()
    except Exception as error:
        report_startup(error)
        return 1
    report_startup(None)
    detach_from_host([listener.fileno(), *command_limits.fds])
    Init(listener, lambda as_user: command_limits.apply()).serve()
    return 0


def _intercept_metadata_calls(supervisor: socket.socket, own_folder: str) -> None:
    try:
        listener = metadata.intercept()
        socket.send_fds(supervisor, [b"."], [listener])
        os.close(listener)
        os.utime(own_folder)  # Fail now, and not in every command, if the supervisor cannot serve.
    except OSError as error:
        raise AgentError(
            "twin_unavailable",
            f"The sandbox cannot supervise chmod and similar calls here ({error.strerror}).",
            "It needs kernel.yama.ptrace_scope below 2, and a container that does not itself "
            "intercept system calls.",
        ) from error


def _serve_metadata_calls(init: socket.socket, writable: list[str]) -> None:
    """Once the listener is closed, every intercepted call fails."""
    listener = socket.recv_fds(init, 1, 1)[1][0]
    try:
        linux.keep_capabilities(_CAPABILITIES)
        metadata.serve(listener, writable)
    finally:
        os.close(listener)
