"""The heads of HTTP/1 messages, as pure functions of bytes.

Whatever two parsers might read differently is refused. Nothing is raised but `BadMessage`.
"""

import re
from collections.abc import Iterable
from http import HTTPStatus
from typing import Literal, NamedTuple

MAX_HEAD_BYTES = 256 << 10
MAX_HEADERS = 1000

Framing = int | Literal["chunked", "until-close"]

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_REQUEST_LINE = re.compile(rf"({_TOKEN}) ([^\x00-\x20\x7f]+) (HTTP/1\.[01])")
_STATUS_LINE = re.compile(r"HTTP/1\.[01] ([1-9][0-9][0-9])(?: ([^\x00\r]*))?")
_HEADER_LINE = re.compile(rf"({_TOKEN}):([^\x00\r]*)")
_AUTHORITY = re.compile(r"(?:([A-Za-z0-9._-]{1,253})|\[([0-9A-Fa-f:.]{2,45})\])(?::([0-9]{1,5}))?")
_URL = re.compile(r"(https?|wss?)://(?:[^/?#@]*@)?([^/?#]*)(.*)", re.IGNORECASE | re.ASCII)


class BadMessage(ValueError):
    pass


class Headers(tuple[tuple[str, str], ...]):
    """Names given to its methods are in lower case."""

    def all(self, name: str) -> list[str]:
        return [value for key, value in self if key.lower() == name]

    def words(self, name: str) -> list[str]:
        return [word.strip().lower() for value in self.all(name) for word in value.split(",")]

    def without(self, *names: str) -> "Headers":
        return Headers(pair for pair in self if pair[0].lower() not in names)

    def plus(self, name: str, value: str) -> "Headers":
        return Headers([*self.without(name.lower()), (name, value)])


class Request(NamedTuple):
    method: str
    target: str
    version: str
    headers: Headers
    framing: Framing


class Response(NamedTuple):
    status: int
    reason: str
    headers: Headers
    framing: Framing


class Address(NamedTuple):
    secure: bool
    host: str
    port: int
    path: str  # With the query.

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.secure else 80) else f"{host}:{self.port}"


def parse_request(head: bytes) -> Request:
    first, headers = _split(head)
    if not (line := _REQUEST_LINE.fullmatch(first)):
        raise BadMessage("the request line is malformed")
    if len(headers.all("host")) > 1:
        raise BadMessage("there are two Host headers")
    return Request(line[1], line[2], line[3], headers, _framing(headers, 0))


def parse_response(head: bytes, method: str = "GET") -> Response:
    first, headers = _split(head)
    if not (line := _STATUS_LINE.fullmatch(first)):
        raise BadMessage("the status line is malformed")
    status = int(line[1])
    bodiless = method == "HEAD" or status < 200 or status in (204, 304)
    framing = 0 if bodiless else _framing(headers, "until-close")
    return Response(status, line[2] or "", headers, framing)


def parse_chunk_size(line: bytes) -> int:
    if not (found := re.fullmatch(rb"([0-9A-Fa-f]{1,16})[ \t]*(;[^\r\n]*)?\r\n", line)):
        raise BadMessage("a chunk's size is malformed")
    return int(found[1], 16)


def parse_authority(text: str, secure: bool, path: str = "") -> Address:
    found = _AUTHORITY.fullmatch(text)
    if not found or not 0 < (port := int(found[3] or (443 if secure else 80))) < 65536:
        raise BadMessage("the host or the port is malformed")
    return Address(secure, (found[1] or found[2]).lower().removesuffix("."), port, path)


def parse_url(text: str) -> Address:
    if not (found := _URL.fullmatch(text)):
        raise BadMessage("a proxy needs a whole http:// URL")
    return parse_authority(found[2], found[1].lower() in ("https", "wss"), found[3])


def _split(head: bytes) -> tuple[str, Headers]:
    if len(head) > MAX_HEAD_BYTES or head.count(b"\n") > MAX_HEADERS + 2:
        raise BadMessage(f"the head is past {MAX_HEAD_BYTES >> 10} KiB or {MAX_HEADERS} headers")
    first, *lines = head.decode("latin-1").replace("\r\n", "\n").strip("\n").split("\n")
    pairs = []
    for line in lines:
        if not (found := _HEADER_LINE.fullmatch(line)):
            raise BadMessage("a header is malformed")
        pairs.append((found[1], found[2].strip(" \t")))
    return first, Headers(pairs)


def _framing(headers: Headers, otherwise: Framing) -> Framing:
    lengths, codings = headers.all("content-length"), headers.words("transfer-encoding")
    if codings:
        if lengths or codings != ["chunked"]:
            raise BadMessage("the body's length is ambiguous")
        return "chunked"
    if lengths and (len(set(lengths)) > 1 or not re.fullmatch(r"[0-9]{1,18}", lengths[0])):
        raise BadMessage("Content-Length is malformed")
    return int(lengths[0]) if lengths else otherwise


def format_head(first: str, headers: Iterable[tuple[str, str]]) -> bytes:
    lines = [first, *(f"{name}: {value}" for name, value in headers), "", ""]
    return "\r\n".join(lines).encode("latin-1")


def own_head(status: int, kind: str, length: int) -> bytes:
    """The head of a reply that we make ourselves, after which the connection ends."""
    headers = {"Content-Type": kind, "Content-Length": str(length), "Connection": "close"}
    return format_head(f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", headers.items())
