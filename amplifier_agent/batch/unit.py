"""The unit of work, and the messages that come back from it. All are plain JSON.

A unit needs nothing but the repository that it names, and its outcome is self-contained, so the
two can travel between machines. Every message has the unit's `run` and a `type`:

- `spent`: `cost` is the run's total so far, in dollars, or None if that is not known.
- `throttled`: the provider asked the run to wait, in the words of `message`.
- `outcome`: the last message. It has the `record` for results.jsonl, the `patch` in base64, and
  the `trajectory`.
"""

import base64
import os

from amplifier_agent.app import SessionSpec
from amplifier_agent.batch.repositories import public_name
from amplifier_agent.batch.tasks import BatchTask
from amplifier_agent.core.clock import timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Usage
from amplifier_agent.core.text import truncate_middle
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.result import result_record

WORKER_LOST = "worker_lost"
_OUTPUT_CHARACTERS = 4000


def make_unit(task: BatchTask, defaults: SessionSpec) -> Json:
    return {
        "run": os.urandom(8).hex(),
        "id": task.id,
        "prompt": task.prompt,
        "repo": task.repo,
        "ref": task.ref,
        "submoduleHosts": list(task.submodule_hosts),
        "spec": task.spec(defaults).to_json(),
        "record": {"repo": public_name(task.repo), "fingerprint": task.fingerprint},
    }


def make_outcome(
    unit: Json, result: TurnResult, facts: Json, patch: bytes = b"", trajectory: str = ""
) -> Json:
    record = {
        "id": unit["id"],
        "passed": not (result.error or result.interrupted),
        **result_record(result),
        **unit["record"],
        "baseCommit": None,
        "model": None,
        "durationMs": 0,
        **facts,
        "finishedAt": timestamp(),
    }
    outputs = {check.command: check.output for check in result.checks}  # The last of each.
    for check in record["checks"]:
        if not check["passed"]:
            check["output"] = truncate_middle(outputs[check["command"]], _OUTPUT_CHARACTERS)
    files = {"patch": base64.b64encode(patch).decode(), "trajectory": trajectory}
    return {"run": unit["run"], "type": "outcome", "record": record, **files}


def lost_outcome(unit: Json, reason: str) -> Json:
    """For a unit whose worker ended without an outcome."""
    error = AgentError(WORKER_LOST, f"The task's process was lost: {reason}", "Use --retry-failed.")
    return failed_outcome(unit, error)


def failed_outcome(unit: Json, error: AgentError) -> Json:
    return make_outcome(unit, TurnResult("", "", "", Usage(), error), {})
