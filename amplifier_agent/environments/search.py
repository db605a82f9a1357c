"""The time limit and the output of the `tools.search` helper process, for any environment."""

from typing import TYPE_CHECKING

from amplifier_agent.core.jsonio import Json, loads

if TYPE_CHECKING:
    from amplifier_agent.core.pipes import ProcessResult


def search_timeout(query: Json) -> float:
    """When to kill the helper. It stops by itself before that, with partial results."""
    return float(query["seconds"]) + 10


def parse_search_output(finished: "ProcessResult") -> Json:
    if finished.timed_out:
        raise TimeoutError("The search did not answer in time. Search a smaller folder.")
    if finished.status:
        reason = finished.stderr.text(1000).strip() or f"exit status {finished.status}"
        raise OSError(f"The search failed: {reason}")
    answer: Json = loads(finished.stdout.data())
    return answer
