"""`modes list`: the modes that `--mode` accepts."""

import os

from amplifier_agent.bundle.modes import list_modes
from amplifier_agent.cli.listings import add_list_command, show_entries, show_warning
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.paths import working_directory


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Inspect modes.")
    add_list_command(parser, "List the modes.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    show_entries(list_modes(working_directory(None, os.environ), os.environ, show_warning), flags)
    return 0
