"""Checked runs: a turn in a sandbox or twin, whose work is accepted only if the checks pass.

This package joins the engine, twins and awm from above. Start at `run_checked`.
"""

from typing import TYPE_CHECKING

from amplifier_agent.checked.options import Options
from amplifier_agent.core.events import Listener
from amplifier_agent.engine.request import Outcome, TurnRequest

if TYPE_CHECKING:
    from amplifier_agent.engine.turn import Drive


def run_checked(
    request: TurnRequest, options: Options, listener: Listener, drive: "Drive | None" = None
) -> Outcome:
    """As `run_turn`, which is all that it does if the options ask for nothing."""
    from amplifier_agent.engine.turn import Turn, run_turn

    options = options.completed(request.env)
    if not options.is_checked:
        return run_turn(request, listener, drive or Turn.begin)
    from amplifier_agent.checked.supervisor import Supervisor

    supervisor = Supervisor(request, options, drive or Turn.begin)
    return run_turn(supervisor.request, listener, supervisor.drive)
