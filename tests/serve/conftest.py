import pytest

from tests.support.server import Server


@pytest.fixture
def serve(program, model):
    """Starts a server with the flags and options given."""
    started = []

    def start(*flags, **options):
        started.append(Server(program, *flags, **options))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def server(serve):
    return serve()
