import pytest

from tests.providers.hosts import WIRES, Host


@pytest.fixture
def host(program):
    with Host(program) as host:
        yield host
    host.check_requests()


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param
