from contextlib import ExitStack

import pytest

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.tools.base import ToolContext
from tests.support.model import Raw
from tests.support.site import Site


@pytest.fixture
def serve():
    """Starts a site from a function, or from a table of answers by path."""
    with ExitStack() as stack:

        def start(pages, tls=None):
            def by_path(visit):
                return pages.get(visit.path.partition("?")[0], Raw(b"No such page", 404))

            return stack.enter_context(Site(pages if callable(pages) else by_path, tls))

        yield start


@pytest.fixture
def context():
    """For calling a tool in this process, where the resolver or an address can be replaced."""
    return ToolContext(None, CancelToken(), {}, {}, None)
