"""Unified diffs of lines."""

_MAX_DIFFLIB_LINES = 5000  # difflib's time can grow with the square of this.


def hunks(old: list[str], new: list[str]) -> list[str]:
    """The lines of a unified diff, without the two that name the file."""
    import difflib

    shortest = min(len(old), len(new))
    if shortest <= _MAX_DIFFLIB_LINES:
        return list(difflib.unified_diff(old, new, lineterm=""))[2:]
    # For a large file, one hunk covers everything between the common start and the common end.
    start = next((n for n in range(shortest) if old[n] != new[n]), shortest)
    rest = shortest - start
    end = next((n for n in range(rest) if old[-1 - n] != new[-1 - n]), rest)
    removed, added = old[start : len(old) - end], new[start : len(new) - end]
    above, below = old[max(start - 3, 0) : start], old[len(old) - end :][:3]
    first, context = start - len(above) + 1, len(above) + len(below)
    header = f"@@ -{first},{context + len(removed)} +{first},{context + len(added)} @@"
    rows = [*(f"-{line}" for line in removed), *(f"+{line}" for line in added)]
    return [header, *(f" {line}" for line in above), *rows, *(f" {line}" for line in below)]
