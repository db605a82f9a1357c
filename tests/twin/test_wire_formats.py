"""The parsers of what a twin sends to the host: HTTP heads, DNS queries and tar archives."""

import io
import os
import tarfile

import h11
import pytest

from amplifier_agent.twin.archives import unpack
from amplifier_agent.twin.namespaces import dns
from amplifier_agent.twin.proxy.connection import MAX_HEAD_BYTES, MAX_HEADERS
from tests.twin.messages import read_request, read_response

START = b"POST /a HTTP/1.1\r\nHost: a\r\n"


@pytest.mark.parametrize(
    "headers",
    [
        b"Content-Length: 1\r\nContent-Length: 2",
        b"Content-Length: 1\r\nTransfer-Encoding: chunked",
        b"Content-Length: -1",
        b"Content-Length: \xb2",
        b"Transfer-Encoding: gzip",
        b"Host: b",
        b"A : b",
        b"A: b\rC: d",
        pytest.param(b"A: b\r\n" * MAX_HEADERS + b"A: b", id="many"),
        pytest.param(b"A: " + b"b" * MAX_HEAD_BYTES, id="long"),
    ],
)
def test_a_head_that_is_ambiguous_or_too_large_is_refused(headers):
    with pytest.raises(h11.RemoteProtocolError):
        read_request(START + headers + b"\r\n\r\n0\r\n\r\n")


@pytest.mark.parametrize(
    ("message", "method", "body"),
    [
        (b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nabc", "GET", b"ab"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nabc", "HEAD", b""),
        (b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 304\nContent-Length: 2\n\nabc", "GET", b""),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\na\r\n0\r\n\r\n", "GET", b"a"),
        (b"HTTP/1.0 200 OK\r\n\r\nabc", "GET", b"abc"),
    ],
)
def test_where_a_response_ends(message, method, body):
    assert read_response(message, method)[1] == body


def test_a_dns_query_is_answered_unless_it_is_truncated():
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
