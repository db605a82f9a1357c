import pytest

from tests.providers.hosts import APIS, Host


@pytest.fixture
def host(program):
    with Host(program) as host:
        yield host
    host.check_requests()


@pytest.fixture(params=APIS)
def api(request):
    return request.param
