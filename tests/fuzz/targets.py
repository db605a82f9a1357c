"""What must hold for any input. A target takes bytes, and raises if it does not."""

import re
import warnings
from contextlib import suppress

import h11

from amplifier_agent.bundle.front_matter import parse_markdown
from amplifier_agent.core.framing import lines
from amplifier_agent.core.gitignore import Rules
from amplifier_agent.core.wildcards import Glob, TooManyAlternatives
from amplifier_agent.providers.client import documents
from amplifier_agent.tools import apply_patch
from amplifier_agent.tools.base import ToolError
from amplifier_agent.tools.edit_file import Replacement
from amplifier_agent.tools.text_file import is_binary
from tests.twin.messages import read_request, read_response

TARGETS = {}


def target(*seeds):
    def register(function):
        TARGETS[function.__name__] = function, seeds
        return function

    return register


def fields(data, count):
    """The input cut at each `|`."""
    return (data.split(b"|", count - 1) + [b""] * count)[:count]


def text(data):
    return data.decode(errors="replace")


@target(b'\3event: a\r\ndata: {"a":1}\r\n\r\n: ping\ndata: [DONE]\n\n', b'\2{"a":1}\n{"b":2}')
def sse(data):
    """Where the reads fall changes nothing."""
    size, body = (data or b"\0")[0] % 16 + 1, data[1:]
    pieces = [body[at : at + size] for at in range(0, len(body), size)]
    assert list(lines(pieces)) == body.splitlines()
    for kind in ("text/event-stream", "application/x-ndjson"):
        assert list(documents(pieces, kind)) == list(documents([body], kind))


@target(
    b"a\r\nb\nc|*** Begin Patch\n*** Update File: x\n@@ a\n-b\n+x\n c\n*** End of File\n",
    b"\xef\xbb\xbfa\n\xe9|--- a\n+++ b\n@@ -1,2 +1 @@\n a\n-\\xe9\n\\ No newline\n@@\n+y",
)
def patch(data):
    """A patch is applied or refused, and one that only adds loses no byte."""
    file, diff = fields(data, 2)
    with suppress(ToolError):
        apply_patch.file_edits({"type": "create_file", "path": "a", "diff": text(diff)})
    with suppress(ToolError):
        edits = apply_patch.file_edits({"type": "update_file", "path": "a", "diff": text(diff)})
        result = iter(edits[0].rewrite(file) or b"")
        if len(edits) == 1 and b"-" not in diff and b"\\" not in diff:
            assert all(byte in result for byte in file)


@target(b"\xef\xbb\xbfa\r\nb\nc\r\n\xe9|a\nb\nc|x\na\nc", b"def f():\n\tpass\n|def f():\n  pass|x")
def edit(data):
    """But for line endings, an edit is `bytes.replace`."""
    file, old, new = fields(data, 3)
    arguments = {"old_string": text(old), "new_string": text(new), "replace_all": True}
    with suppress(ToolError):
        result = Replacement({"file_path": "a", **arguments})(file)
        assert not is_binary(file)
        if old and not re.search(rb"[\\\r\x80-\xff]", old + new) and b"\r\r" not in file:
            expected = file.replace(b"\r\n", b"\n").replace(old, new)
            assert result.replace(b"\r", b"") == expected.replace(b"\r", b"")


@target(b"*.o\n!/a/**/[b-d]?\\ \n[[:alpha:]!]*x*/\n|a/b/c.o", b"{a,b{c,d}}/**/*.[ch]|bc/x.c")
def ignore(data):
    """Any pattern compiles without a warning and matches quickly."""
    pattern, path = (field.decode(errors="surrogateescape") for field in fields(data, 2))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        Rules(pattern, "").excludes(path, path.rpartition("/")[2], True)
        with suppress(TooManyAlternatives):
            Glob(pattern).matches(path)


@target(
    b"---\nname: a\ndescription: Use when: b\n---\nBody",
    b"---\ntools:\n  safe: [a, b]\nx: &a {b: 1}\ny: *a\nz: !!int 2020-01-01\n<<: *a\n...\n",
)
def front_matter(data):
    """A page is read, or refused with a `ValueError`."""
    with suppress(ValueError):
        assert all(isinstance(key, str) for key in parse_markdown(text(data)).settings)


@target(
    b"POST http://a.test/x HTTP/1.1\r\nHost: a.test\r\nContent-Length: 3\r\n\r\n",
    b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n",
    b"1f;name=value\r\n",
)
def proxy(data):
    """The twin's proxy reads a message, or refuses it as bad."""
    for parse in (read_request, read_response):
        with suppress(h11.RemoteProtocolError, ConnectionResetError):
            parse(data)
