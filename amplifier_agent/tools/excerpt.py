"""Showing the part of a long line that matters."""

WIDTH = 400


def excerpt(line: str, column: int = 0) -> str:
    start = max(min(column - WIDTH // 4, len(line) - WIDTH), 0)
    end = start + WIDTH
    return "..." * (start > 0) + line[start:end] + "..." * (end < len(line))
