"""`cache clear`: remove the start-up cache."""

import os
import sys

from amplifier_agent.boot import bytecode_cache
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.errors import describe_os_error
from amplifier_agent.core.text import printable


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Manage the start-up cache.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    summary = "Remove the start-up cache. Sessions and credentials stay."
    commands.add_parser("clear", help=summary, description=summary)
    return parser


def main(argv: list[str], prog: str) -> int:
    build_parser(prog).parse_args(argv)
    root = bytecode_cache.cache_root(os.environ)
    try:
        outcome = f"Removed {root}" if bytecode_cache.clear(os.environ) else f"No cache at {root}"
    except OSError as error:
        outcome = f"[warning] Could not remove all of {root}. {describe_os_error(error)}"
    print(printable(outcome), file=sys.stderr)
    return 0
