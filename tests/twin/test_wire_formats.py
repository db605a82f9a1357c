"""The parsers of what a twin sends to the host: HTTP heads, DNS queries and tar archives."""

import io
import os
import random
import tarfile
from contextlib import suppress

import pytest

from amplifier_agent.twin.archives import unpack
from amplifier_agent.twin.namespaces import dns
from amplifier_agent.twin.proxy.messages import (
    MAX_HEAD_BYTES,
    MAX_HEADERS,
    BadMessage,
    format_head,
    parse_chunk_size,
    parse_request,
    parse_response,
)

START = b"POST /a HTTP/1.1\r\n"


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 1\r\nContent-Length: 2",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked",
        b"Content-Length: -1",
        b"Content-Length: \xb2",
        b"Transfer-Encoding: gzip",
        b"Host: a\r\nHost: b",
        b"A : b",
        b"A: b\r\n folded",
        b"A: b\rC: d",
        pytest.param(b"A: b\r\n" * MAX_HEADERS + b"A: b", id="many"),
        pytest.param(b"A: " + b"b" * MAX_HEAD_BYTES, id="long"),
    ],
)
def test_a_head_that_is_ambiguous_or_too_large_is_refused(headers):
    with pytest.raises(BadMessage):
        parse_request(START + headers + b"\r\n\r\n")


@pytest.mark.parametrize(
    ("head", "method", "framing"),
    [
        (b"HTTP/1.1 200 OK\r\ncontent-length: 5", "GET", 5),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 5", "HEAD", 0),
        (b"HTTP/1.1 304\nContent-Length: 5", "GET", 0),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked", "GET", "chunked"),
        (b"HTTP/1.0 200 OK", "GET", "until-close"),
    ],
)
def test_where_a_response_ends(head, method, framing):
    assert parse_response(head + b"\r\n\r\n", method).framing == framing


def test_a_damaged_head_is_refused_or_passed_on_with_the_same_meaning():
    chance, accepted = random.Random(6), 0
    for _ in range(3000):
        head = bytearray(START + b"Host: a.test\r\nContent-Length: 12\r\nX: y z\r\n\r\n")
        for _ in range(chance.randint(1, 3)):
            head[chance.randrange(len(head))] = chance.choice(b"\r\n\0 :\t\xff1a")
        with suppress(BadMessage):
            request = parse_request(bytes(head))
            accepted += 1
            line = f"{request.method} {request.target} {request.version}"
            assert format_head(line, request.headers).count(b"\n") == len(request.headers) + 2
            assert parse_request(format_head(line, request.headers)) == request
    assert accepted > 100


def test_chunk_sizes():
    assert parse_chunk_size(b"1F;name=value\r\n") == 31
    for line in (b"0x1\r\n", b"-1\r\n", b"1_0\r\n", b"1\n", b"f" * 17 + b"\r\n"):
        with pytest.raises(BadMessage):
            parse_chunk_size(line)


def test_a_dns_query_is_answered_unless_it_is_cut_short():
    query = b"id\1\0\0\1" + bytes(6) + b"\x09localhost\0\0\1\0\1"
    assert dns.answer(query).endswith(bytes([127, 0, 0, 1]))
    for size in range(len(query)):
        with pytest.raises(ValueError):
            dns.answer(query[:size])


def archive_of(*members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, kind, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, link, 0o4755
            archive.addfile(member)
    file.seek(0)
    return file


def test_an_archive_is_unpacked_inside_its_folder_alone(tmp_path):
    members = [(name, tarfile.REGTYPE, "") for name in ("../up", "/rooted")]
    members += [("disk", tarfile.BLKTYPE, ""), ("out", tarfile.SYMTYPE, "..")]

    assert unpack(archive_of(*members), str(tmp_path), "a") == ["a/../up", "a/disk", "a/out"]

    assert [str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*")] == ["a", "a/rooted"]
    assert not (tmp_path / "a/rooted").stat().st_mode & 0o4000


def test_unpacking_follows_no_link_that_is_already_there(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "a").symlink_to("elsewhere")
    with pytest.raises(OSError):
        unpack(archive_of(("file", tarfile.REGTYPE, "")), str(tmp_path), "a")
    assert os.listdir(tmp_path / "elsewhere") == []
