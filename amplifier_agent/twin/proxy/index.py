"""A package index for the wheels stored in the twin."""

import html
import re
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

from amplifier_agent.core.pipes import communicate
from amplifier_agent.twin.machine import Machine

if TYPE_CHECKING:
    from amplifier_agent.twin.proxy.connection import HttpConnection

WHEELS = "/opt/dtu/wheels"
HOSTS = ("pypi.org", "files.pythonhosted.org")

_LIST = 'cd -- "$1"; for name in *.whl; do [ ! -f "$name" ] || stat -L -c "%s %n" -- "$name"; done'


def project_name(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def project_of(file_name: str) -> str | None:
    return project_name(file_name.partition("-")[0]) if file_name.endswith(".whl") else None


def _parts(path: str) -> list[str]:
    return [unquote(part) for part in path.partition("?")[0].split("/") if part]


def requested_project(path: str) -> str | None:
    match _parts(path):
        case ["simple", name]:
            return project_name(name)
        case ["packages", *_, name]:
            return project_of(name)
    return None


def serve(machine: Machine, client: "HttpConnection", path: str) -> None:
    lines = machine.script("list the wheels", _LIST, WHEELS).splitlines()
    sizes = {name: int(size) for size, _, name in (line.partition(" ") for line in lines)}
    project = requested_project(path)
    wheels = [name for name in sizes if project_of(name) == project]
    match _parts(path):
        case ["simple"]:
            projects = sorted({str(project_of(name)) for name in sizes})
            client.reply(200, _page("/simple/{}/", projects), "text/html")
        case ["simple", _] if wheels:
            client.reply(200, _page("/packages/{}", wheels), "text/html")
        case ["packages", *_, name] if name in wheels:
            client.start_reply(200, "application/octet-stream", sizes[name])
            communicate(machine.start(["cat", name], {}, WHEELS), b"", client.send_body, len)
        case _:
            client.reply(404, "No such package among the twin's wheels.\n")


def _page(link: str, names: list[str]) -> str:
    rows = (f'<a href="{link.format(quote(name))}">{html.escape(name)}</a><br>\n' for name in names)
    return f"<!DOCTYPE html>\n<html><body>\n{''.join(rows)}</body></html>\n"
