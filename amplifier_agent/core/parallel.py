"""Running a few jobs at once, on threads."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from amplifier_agent.core.cancel import CancelToken

MAX_PARALLEL = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], cancel: CancelToken
) -> Iterator[Result]:
    """The results in order. If a job raises, or the caller stops early, `cancel` ends the rest."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(MAX_PARALLEL) as pool:
        try:
            yield from pool.map(function, jobs)
        except BaseException:
            cancel.cancel()
            raise
