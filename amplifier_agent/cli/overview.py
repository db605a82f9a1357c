"""The top level: help, `--version`, and a command that does not exist."""

import sys

from amplifier_agent import __version__
from amplifier_agent.cli import COMMANDS


def help_text(prog: str) -> str:
    rows = "".join(f"  {name:<11}{summary}\n" for name, summary in COMMANDS.items())
    return (
        f"Usage: {prog} [--version] [--help] COMMAND [ARGS]...\n\n"
        f"A coding agent in one executable file.\n\nCommands:\n{rows}\n"
        f"`{prog} COMMAND --help` describes a command.\n"
    )


def main(argv: list[str], prog: str) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        sys.stdout.write(help_text(prog))
        return 0
    if argv[0] == "--version":
        print(f"{prog} {__version__}")
        return 0
    kind = "option" if argv[0].startswith("-") else "command"
    print(f"Error: No such {kind} {argv[0]!r}. See `{prog} --help`.", file=sys.stderr)
    return 2
