import pytest

from tests.checks.desk import Desk, desk_of
from tests.checks.sessions import sessions_at
from tests.twin.users import ORDINARY


@pytest.fixture(params=["root", ORDINARY])
def desk(request):
    """Real sandboxes, as root and as an ordinary user. None may be left behind."""
    with desk_of(request.param) as desk:
        yield desk
        assert not list(desk.program.agent_home.glob("state/twins/*"))


@pytest.fixture
def plain(program, model):
    """For runs without a sandbox."""
    return Desk(program, model)


@pytest.fixture
def start_session(desk):
    """For tests of a sandbox and its patches, with no model."""
    with sessions_at(desk) as start:
        yield start
