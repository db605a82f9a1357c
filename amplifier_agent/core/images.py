"""The image formats that every provider accepts."""

from binascii import b2a_base64

from amplifier_agent.core.messages import Image

MAX_IMAGE_BYTES = 3_750_000  # 5 MB once encoded, the lowest of the providers' limits.

_SIGNATURES = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF87a": "image/gif",
    b"GIF89a": "image/gif",
}


def image_type(data: bytes) -> str | None:
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)


def to_image(data: bytes) -> Image:
    """Raises `ValueError` if the format or the size is not supported."""
    if not (kind := image_type(data)):
        raise ValueError("it is not a PNG, JPEG, GIF or WebP image")
    if len(data) > MAX_IMAGE_BYTES:
        raise ValueError(f"the image is over {MAX_IMAGE_BYTES:,} bytes; scale it down first")
    return Image(kind, b2a_base64(data, newline=False).decode())
