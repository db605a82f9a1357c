"""Plain-text tables."""

from collections.abc import Sequence

from amplifier_agent.core.text import one_line


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[one_line(str(cell), 120) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(lines)
