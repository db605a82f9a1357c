"""What has been released stays. `public_surface.txt` only ever gains lines."""

from contextlib import closing
from pathlib import Path

from tests.formats.surface import surface
from tests.support.server import Server

RELEASED = (Path(__file__).parent / "public_surface.txt").read_text().splitlines()
ROUTES = [line.split()[1:] for line in RELEASED if line.startswith("route ")]


def test_no_flag_or_name_is_gone():
    gone = set(RELEASED) - set(surface())

    assert sorted(line for line in gone if not line.startswith("route ")) == []


def test_every_new_flag_and_name_is_recorded():
    assert sorted(set(surface()) - set(RELEASED)) == []


def test_every_route_still_answers(program, model):
    with closing(Server(program)) as server:
        statuses = [
            server.request(*route, {} if "POST" in route else None).status for route in ROUTES
        ]

    assert statuses == [400 if "POST" in route else 200 for route in ROUTES] != []
