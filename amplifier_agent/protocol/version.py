"""The version of the protocol between a host and `run`."""

import posix

SDK_VERSION = "0.3.0"  # What Microsoft's published SDKs require.


def protocol_version() -> str:
    """0.4.0 only adds fields to 0.3.0, so a host may ask for the older name."""
    # `os` is slow to import, for a probe that does nothing else.
    wanted = posix.environ.get(b"AMPLIFIER_AGENT_PROTOCOL_VERSION", b"").strip()
    return SDK_VERSION if wanted == SDK_VERSION.encode() else "0.4.0"
