"""A twin's `.local` name, which Avahi announces for as long as a process of the twin asks it to."""

import re
import shutil
import time

from amplifier_agent.twin import daemons
from amplifier_agent.twin.records import Env, TwinRecord
from amplifier_agent.twin.twins import Report

_PUBLISHER = "avahi-publish-address"
_TIMEOUT_SECONDS = 10


def is_valid_name(name: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?(\.local)?", name))


def register(record: TwinRecord, name: str, env: Env, report: Report) -> str:
    """Returns the full name, or "" if it could not be registered, which is not an error."""
    name = name.removesuffix(".local") + ".local"
    if not shutil.which(_PUBLISHER, path=env.get("PATH")):
        report(f"Note: {name} is not registered, since avahi-utils is not installed.")
        return ""
    argv = [_PUBLISHER, "-R", name, "127.0.0.1"]
    publisher = daemons.start(record, "mdns", argv, daemons.helper_env(env))
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while publisher.poll() is None and time.monotonic() < deadline:
        if output := daemons.log_tail(record, "mdns"):
            if f"Established under name '{name}'" in output:
                return name
            break
        time.sleep(0.02)
    publisher.kill()
    publisher.wait()
    report(f"Note: {name} is not registered. {daemons.log_tail(record, 'mdns')}".strip())
    return ""
