"""`skills list`: the skills that a user can invoke."""

import os
import sys

from amplifier_agent.bundle.skills import Skills
from amplifier_agent.cli.listings import add_list_command, show_entries, show_warning
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.config import load_config
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import working_directory
from amplifier_agent.core.text import printable


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Inspect skills.")
    command = add_list_command(parser, "List the skills that a user can invoke.")
    command.add_argument("--config", metavar="PATH", help="Look in this host config's folders too.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    try:
        config = load_config(flags.config, os.environ)
    except AgentError as error:
        print(printable(f"# skills list: {error.message} {error.remediation}"), file=sys.stderr)
        return 2
    skills = Skills(config, working_directory(None, os.environ), os.environ, show_warning)
    show_entries(skills.commands(), flags)
    return 0
