"""The machines that tools act on: this one, a sandbox or a twin, and the patches they produce."""

import os
from collections.abc import Mapping

from amplifier_agent.core.paths import state_folder


def snapshots_folder(env: Mapping[str, str]) -> str:
    return f"{state_folder(env)}/snapshots"


def restore_after_kill(env: Mapping[str, str]) -> list[str]:
    """Restore the projects that killed `--isolation landlock` runs left changed, and say so."""
    try:
        if not os.listdir(snapshots_folder(env)):
            return []
    except OSError:
        return []
    from amplifier_agent.environments.sandbox.in_place.snapshot import recover_all

    return list(recover_all(env))
