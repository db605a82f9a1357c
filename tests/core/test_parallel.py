"""Jobs on threads."""

import threading
import time

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.parallel import parallel_map


def test_an_interrupt_while_a_thread_starts_still_waits_for_its_clean_up(monkeypatch):
    cancel, is_working, cleaned = CancelToken(), threading.Event(), []
    start = threading.Thread.start

    def interrupted_start(thread):
        start(thread)
        is_working.wait()
        raise KeyboardInterrupt

    def work(job):
        try:
            is_working.set()
            cancel.sleep(60)
        finally:
            time.sleep(0.2)
            cleaned.append(job)

    monkeypatch.setattr(threading.Thread, "start", interrupted_start)

    with pytest.raises(KeyboardInterrupt):
        list(parallel_map(work, ["first", "second"], cancel))

    assert cleaned == ["first"]
