"""Checked runs: a turn in a sandbox or twin, whose work is accepted only if the checks pass.

This package joins the engine, twins and awm from above. Start at `run_checked`.
"""

import os
from typing import TYPE_CHECKING

from amplifier_agent.checks.options import CheckOptions
from amplifier_agent.core.events import Emit
from amplifier_agent.engine.request import Outcome, TurnRequest
from amplifier_agent.store.workspaces import workspaces_folder

if TYPE_CHECKING:
    from amplifier_agent.engine.turn import Drive


def run_checked(
    request: TurnRequest, options: CheckOptions, listener: Emit, drive: "Drive | None" = None
) -> Outcome:
    """As `run_turn`, which is all that it does if the options ask for nothing."""
    from amplifier_agent.engine.turn import Turn, run_turn

    options = options.completed(request.env)
    _spare_half_applied_patch(request)
    if not options.is_checked:
        return run_turn(request, listener, drive or Turn.begin)
    from amplifier_agent.checks.supervisor import Supervisor

    supervisor = Supervisor(request, options, drive or Turn.begin)
    return run_turn(supervisor.request, listener, supervisor.drive)


def _spare_half_applied_patch(request: TurnRequest) -> None:
    if (session := request.session) and session.start == "fresh":
        folder = f"{workspaces_folder(request.env)}/{session.workspace}/sessions/{session.id}"
        if os.path.isdir(f"{folder}/patches"):
            from amplifier_agent.environments.patches.patch import refuse_half_applied

            refuse_half_applied(folder)
