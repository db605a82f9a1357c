"""The same command again: after a signal, after failures, and after the tasks were edited."""

import os
import signal
import sys
import threading

import pytest

from amplifier_agent.twin.records import all_folders
from tests.batch.rig import obey, prompt_of
from tests.support.model import says
from tests.support.program import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Sandboxes need Linux.")


def workers(batch):
    return [pid for pid, argv in batch.processes().items() if b"batch.worker" in argv]


def hang_after(model, command):
    """Returns an event that is set once that task has run its command."""
    reached = threading.Event()

    def answer(request):
        if prompt_of(request) == command and request.results:
            reached.set()
            return model.hang(request)
        return obey(request)

    model.always(answer)
    return reached


@pytest.mark.parametrize("victims", ["interrupted", "driver", "driver and workers"])
def test_a_stopped_batch_leaves_nothing_and_continues(batch, model, victims):
    batch.repo()
    slow = "sleep 1000 >/dev/null 2>&1 &"
    batch.tasks({"a": "touch a", "b": slow})
    reached = hang_after(model, slow)
    driver = batch.start("-j", 1, start_new_session=True)
    assert reached.wait(120)
    if victims == "driver":
        assert len(all_folders(batch.program.env)) == 1  # So its image would not be pruned.
        second = batch.run()
        assert second.returncode == 1 and "Another batch is running" in second.stderr
    if victims == "driver and workers":
        driver.send_signal(signal.SIGSTOP)
        os.kill(*workers(batch), signal.SIGKILL)

    os.killpg(driver.pid, signal.SIGINT if victims == "interrupted" else signal.SIGKILL)

    if victims == "interrupted":
        assert driver.wait(60) == 130 and "1 not run" in driver.stdout.read()
        assert not batch.leftovers() and (batch.out / "report.html").exists()
    wait_for(lambda: not batch.processes())
    assert bool(batch.leftovers()) == (victims == "driver and workers")
    with open(batch.out / "results.jsonl", "a") as results:
        results.write('{"id":"b","passed":tr')
    model.always(obey)
    assert batch.run().returncode == 0
    assert batch.statuses() == {"a": "kept", "b": "unchanged"}
    assert batch.started() == [slow, slow, "touch a"]


def test_work_that_ends_as_the_driver_dies_is_not_paid_for_again(batch, model):
    batch.repo()
    batch.tasks({"a": "touch a"})

    def freeze_driver(request):
        driver.send_signal(signal.SIGSTOP)
        return obey(request)

    model.always(freeze_driver)
    driver = batch.start()
    wait_for(lambda: list(batch.out.glob(".pending/[!.]*")), 120)
    driver.kill()
    driver.wait()
    assert batch.results() == {}

    done = batch.run()

    assert done.returncode == 0 and batch.started() == ["touch a"]
    assert f"${float(batch.results()['a']['usage']['cost']):.4f} spent" in done.stdout
    assert "new file" in (batch.out / "a/patch.diff").read_text()


def test_a_killed_worker_fails_its_task_only(batch, model):
    batch.repo()
    batch.tasks({"a": "touch a", "b": "touch b"})
    reached = hang_after(model, "touch a")
    driver = batch.start("-j", 1)
    assert reached.wait(120)

    os.kill(*workers(batch), signal.SIGKILL)

    assert driver.wait(120) == 3 and batch.statuses() == {"a": "failed", "b": "kept"}
    assert batch.results()["a"]["error"]["code"] == "worker_lost"


def test_failures_run_again_on_request_and_once_per_request(batch, model):
    batch.repo()
    batch.tasks({"a": "touch a", "b": "touch b"}, protect="/*", check_rounds=0)
    assert batch.run().returncode == batch.run().returncode == 3
    assert batch.started() == ["touch a", "touch b"]
    reached = hang_after(model, "touch b")
    driver = batch.start("--retry-failed", "-j", 1)
    assert reached.wait(120)
    driver.kill()
    driver.wait()
    model.always(says("Nothing to do."))

    assert batch.run("--retry-failed").returncode == 3

    assert batch.statuses() == {"a": "checks_failed", "b": "unchanged"}
    assert batch.started() == ["touch a"] * 2 + ["touch b"] * 3


def test_an_edited_task_is_neither_skipped_nor_paid_for_silently(batch):
    batch.repo()
    batch.tasks({"a": "touch a"})
    assert batch.run().returncode == batch.run("--max-turns", 9).returncode == 0

    stricter = batch.run("--check", "false")
    batch.tasks({"A": "touch a"})
    renamed = batch.run()
    batch.tasks({"a": "touch b"})

    assert stricter.returncode == 2 and "--changed rerun" in stricter.stderr
    assert renamed.returncode == 2 and "would share a folder" in renamed.stderr
    assert batch.run().returncode == 2 and batch.run("--changed", "keep").returncode == 0
    assert batch.run("--changed", "rerun", "--max-total-cost", "0.000001").returncode == 3
    assert batch.started() == ["touch a"] and batch.results() == {}
    assert batch.run().returncode == 0
    assert batch.results()["a"]["files"] == [{"path": "b", "change": "added"}]
