"""The text of a search's answer, which is bounded."""

MAX_CHARACTERS = 40_000


class InvalidQuery(Exception):
    """The text says what to change."""


class ReportFull(Exception):
    """There is a further result, and no room for it."""


class SearchReport:
    def __init__(self, limit: int) -> None:
        self.rows: list[str] = []
        self.results = 0
        self.is_full = False
        self.limit = limit
        self.unreadable: list[str] = []  # Files; the walker lists the folders.
        self._room = MAX_CHARACTERS

    def add(self, row: str, is_result: bool = True) -> None:
        if self._room < 0 or (is_result and self.results == self.limit):
            raise ReportFull
        self.rows.append(row)
        self.results += is_result
        self._room -= len(row) + 1

    def note(self, text: str) -> None:
        self.rows.append(f"[{text}]")
