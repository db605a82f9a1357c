"""Plans that were left open or in a wrong state, for `health` and `status`."""

import re
from collections.abc import Callable
from typing import NamedTuple

from amplifier_agent.awm.plans import CLOSED, OPEN
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import now
from amplifier_agent.core.jsonio import Json

IDLE_DAYS = 7
_CLOSEOUT_TASK = re.compile(r"close[ -]?out|close (the )?(plan|receipt)|awm done|report completion")


class Drift(NamedTuple):
    check: str  # Its name in `health`.
    warning: str  # Its code in `status`.
    message: str
    affects: Callable[[Json], bool]


def _unfinished(plan: Json) -> list[Json]:
    return [task for task in plan["tasks"] if task["status"] not in CLOSED]


def _idle(plan: Json) -> bool:
    return bool(plan["updated_at"] < now(days_ago=IDLE_DAYS))


def _finished_but_open(plan: Json) -> bool:
    return bool(plan["tasks"]) and not _unfinished(plan)


def _only_closeout_left(plan: Json) -> bool:
    left = [f"{task['key']} {task['summary']}".lower() for task in _unfinished(plan)]
    return len(left) == 1 and bool(_CLOSEOUT_TASK.search(left[0]))


DRIFTS = (
    Drift("stale_work_plans", "stale_work_plan", f"has been idle for {IDLE_DAYS} days", _idle),
    Drift(
        "terminal_plan_status_drift",
        "terminal_plan_status_drift",
        "is open although its tasks are all closed",
        _finished_but_open,
    ),
    Drift(
        "administrative_closeout_plans",
        "administrative_closeout_plan",
        "is open only to be closed out",
        _only_closeout_left,
    ),
)


def drifting_plans(project: Project) -> dict[Drift, list[str]]:
    with project.store() as store:
        unclosed = store.newest("plans", 0, statuses=(*OPEN, "blocked"))
    return {drift: [p["plan_key"] for p in unclosed if drift.affects(p)] for drift in DRIFTS}
