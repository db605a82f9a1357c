r"""Bytes that are not UTF-8, in a file's name or text.

We hold them as Python's surrogate escapes. A model reads and writes them as `\xe9`.
"""

import re

INVALID_BYTE = "[\udc80-\udcff]"
ESCAPED_BYTE = r"\\x([89a-f][0-9a-f])"


def escape_invalid_utf8(text: str) -> str:
    if text.isascii():
        return text
    return re.sub(INVALID_BYTE, lambda byte: f"\\x{ord(byte[0]) - 0xDC00:x}", text)


def unescape_invalid_utf8(text: str) -> str:
    if "\\x" not in text:
        return text
    return re.sub(ESCAPED_BYTE, lambda escape: chr(0xDC00 + int(escape[1], 16)), text)
