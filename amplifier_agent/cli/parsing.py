"""The argument parser that every command builds on."""

import argparse
from typing import Any, NoReturn

from amplifier_agent.core.text import printable


class _HelpFormatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # A fixed width keeps generated docs stable, and avoids importing shutil on every start.
        super().__init__(prog, max_help_position=30, width=96)


class Parser(argparse.ArgumentParser):
    """Accepts no abbreviations, so that a new flag can never break a caller."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(
            *args, **{"formatter_class": _HelpFormatter, "allow_abbrev": False, **options}
        )

    def error(self, message: str) -> NoReturn:
        message = message.replace("unrecognized arguments:", "No such option or argument:")
        self.exit(2, f"Error: {printable(message)}\nSee `{self.prog} --help`.\n")
