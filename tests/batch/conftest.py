import pytest

from tests.batch.rig import Batch


@pytest.fixture
def batch(program, model):
    """No test may leave a process, a clone, a sandbox or a session behind."""
    batch = Batch(program, model)
    yield batch
    assert not batch.leftovers()
