"""What a sandbox is opened with."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class SandboxSpec(NamedTuple):
    cwd: str
    env: Mapping[str, str]
    passed_names: Sequence[str] = ()  # Variables that the user wants inside.
    twin: str = ""  # A profile, or the id of a running twin. Empty for a plain sandbox.
    network: bool = False
    expose: Sequence[str] = ()
