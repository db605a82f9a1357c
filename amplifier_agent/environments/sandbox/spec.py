"""What a sandbox is opened with."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.twin.limits import NO_LIMITS, Limits
from amplifier_agent.twin.records import NAMESPACES


class SandboxSpec(NamedTuple):
    cwd: str
    env: Mapping[str, str]
    passed_names: Sequence[str] = ()  # Variables that the user wants inside.
    twin: str = ""  # A profile, or the id of a running twin. Empty for a plain sandbox.
    network: bool = False
    expose: Sequence[str] = ()
    allow_hosts: Sequence[str] = ()
    hide: Sequence[str] = ()  # Globs. A check sandbox ignores them.
    denied: Sequence[str] = ()  # As `hide`, but regular expressions for absolute paths.
    limits: Limits = NO_LIMITS
    isolation: str = NAMESPACES
    skill_folders: Sequence[str] = ()
