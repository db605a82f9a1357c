"""Running a few jobs at once, on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled

MAX_PARALLEL = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], cancel: CancelToken
) -> Iterator[Result]:
    """The results in order. If a job raises, or the caller stops early, `cancel` ends the rest."""
    from concurrent.futures import ThreadPoolExecutor

    def run(job: Job, lock: threading.Lock) -> Result:
        if not lock.acquire(blocking=False):
            raise Cancelled
        try:
            return function(job)
        finally:
            lock.release()

    locks = [threading.Lock() for _ in jobs]
    with ThreadPoolExecutor(MAX_PARALLEL) as pool:
        try:
            yield from pool.map(run, jobs, locks)
        except BaseException:
            cancel.cancel()
            # The pool does not wait for a thread whose start a signal interrupted. Taking a job's
            # lock waits for its clean-up, or keeps it from starting, so the last jobs come first.
            for lock in reversed(locks):
                lock.acquire()
            raise
