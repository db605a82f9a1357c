"""Doing a few jobs at once, on threads."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from amplifier_agent.core.cancel import CancelToken

MAX_SIDE_BY_SIDE = 8

Job = TypeVar("Job")
Result = TypeVar("Result")


def parallel_map(
    function: Callable[[Job], Result], jobs: Sequence[Job], cancel: CancelToken
) -> Iterator[Result]:
    """The results in order. If one job raises, or we are interrupted, the turn is cancelled."""
    outcomes: dict[int, Result | BaseException] = {}
    waiting = iter(list(enumerate(jobs)))
    progress = threading.Condition()

    def work() -> None:
        for index, job in waiting:
            outcome: Result | BaseException
            try:
                outcome = function(job)
            except BaseException as error:
                outcome = error
            with progress:
                outcomes[index] = outcome
                progress.notify()

    workers = [threading.Thread(target=work, daemon=True) for _ in jobs[:MAX_SIDE_BY_SIDE]]
    try:
        for worker in workers:
            worker.start()
        for index in range(len(jobs)):
            with progress:
                while index not in outcomes:
                    progress.wait()
            if isinstance(outcome := outcomes.pop(index), BaseException):
                raise outcome
            yield outcome
    except BaseException:
        cancel.cancel()
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join(2)
        raise
