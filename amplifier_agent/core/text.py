"""Escaping, repairing and truncating untrusted text."""

EXCERPT_CHARACTERS = 400
# C0 and C1 controls except tab and newline, and the bidirectional overrides.
_UNPRINTABLE = {code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0))}
_UNPRINTABLE |= {c: f"\\u{c:04x}" for c in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))}
del _UNPRINTABLE[ord("\t")], _UNPRINTABLE[ord("\n")]


def printable(text: str) -> str:
    """`text` with terminal control characters escaped."""
    return text if text.isprintable() else text.replace("\r\n", "\n").translate(_UNPRINTABLE)


def one_line(text: str, width: int) -> str:
    """The start of `text`, safe for a terminal, on one line of at most `width` characters."""
    line = printable(" ".join(text[: width * 4].split()))
    return line if len(line) <= width and len(text) <= width * 4 else line[: width - 3] + "..."


def without_colors(output: str) -> str:
    """A program's output without the codes that color it."""
    import re

    return re.sub(r"\x1b\[[0-9;]{0,40}[mK]", "", output)


def well_formed(text: str) -> str:
    """`text` with surrogate halves joined, and lone ones replaced, so that UTF-8 can hold it."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def truncate_middle(text: str, limit: int, advice: str = "") -> str:
    """The head and tail of `text`, about `limit` characters, with a note of the omitted size."""
    if len(text) <= limit:
        return text
    half = limit // 2
    note = f"{len(text) - 2 * half:,} characters left out" + (f". {advice}" if advice else "")
    return f"{text[:half]}\n[... {note} ...]\n{text[len(text) - half :]}"


def fenced(text: str, language: str = "text") -> str:
    """A Markdown code block that `text` cannot break out of."""
    import re

    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return "\n".join([fence + language, text.strip("\n"), fence])


def excerpt(line: str, column: int = 0, width: int = EXCERPT_CHARACTERS) -> str:
    """The part of a long line around `column`."""
    start = max(min(column - width // 4, len(line) - width), 0)
    end = start + width
    return f"{'...' if start else ''}{line[start:end]}{'...' if end < len(line) else ''}"
