"""The folder of `batch --out`, in each format."""

import shutil
from pathlib import Path

from tests.batch.rig import Batch

SAMPLE = Path(__file__).parent / "samples/batch-1"


def test_format_1_is_continued_without_paying_again(program, model):
    batch = Batch(program, model)
    batch.repo()
    shutil.copytree(SAMPLE, batch.out)
    shutil.copy(SAMPLE / "tasks.jsonl", program.project)

    done = batch.run()

    assert done.returncode == 3 and not model.requests
    assert "1 of 2 tasks passed, 1 did not" in done.stdout and "$0.0003 spent" in done.stdout
    assert "+two" in (batch.out / "report.html").read_text()
    (batch.out / "batch.json").write_text('{"format": 2}')
    assert "newer release" in batch.run().stderr
