"""Times for records and durations."""

import time


def timestamp() -> str:
    """Now, in ISO 8601 and UTC, to the millisecond."""
    seconds, milliseconds = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(seconds))}.{milliseconds:03}+00:00"


class Stopwatch:
    """Measures elapsed time on the monotonic clock."""

    def __init__(self) -> None:
        self._start = time.monotonic()

    @property
    def milliseconds(self) -> int:
        return round((time.monotonic() - self._start) * 1000)
