"""Cutting a response body into its JSON documents."""

from collections.abc import Iterable, Iterator

from amplifier_agent.core.framing import lines, sse_data


def documents(chunks: Iterable[bytes], content_type: str) -> Iterator[bytes]:
    """The documents of an event stream, of JSON lines, or of one JSON body."""
    body = lines(chunks)
    first = next((line for line in body if line.strip()), b"")

    def all_lines() -> Iterator[bytes]:
        yield first
        yield from body

    # Proxies relabel streams, so the first line is the better witness.
    if not first.lstrip().startswith((b"{", b"[", b"<")):
        yield from sse_data(all_lines())
    elif "ndjson" in content_type or first.rstrip().endswith(b"}"):
        yield from filter(bytes.strip, all_lines())
    else:
        yield b"\n".join(all_lines())
