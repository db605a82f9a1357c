from contextlib import closing
from pathlib import Path

import pytest

from tests.twin.site import KINDS, site_for
from tests.twin.world import World


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker runs them all, so that there is one Incus daemon."""
    for item in items:
        if item.path.parent == Path(__file__).parent and "world" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("twin"))


@pytest.fixture(scope="session")
def world():
    with closing(World()) as world:
        yield world


@pytest.fixture(params=KINDS)
def site(request, world):
    """Each backend in turn: namespaces as root and as an ordinary user, and Incus."""
    with world.entered(), site_for(request.param, world) as site:
        yield site


@pytest.fixture(scope="module", params=KINDS)
def lasting_site(request, world):
    """The same, for a twin that a module's tests share."""
    with site_for(request.param, world) as site:
        yield site
