"""`providers list`: which providers have credentials. It contacts nothing and shows no key."""

import json
import os

from amplifier_agent.cli.listings import add_list_command, show_warnings, wants_json
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.providers.access import all_access


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Show which providers have credentials.")
    add_list_command(parser, "Show whether each provider's credentials resolve, and from where.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    found = all_access(os.environ)
    show_warnings(access.warning for access in found)
    if wants_json(flags):
        providers = [
            {
                "name": access.vendor.name,
                "module": f"provider-{access.vendor.name}",
                "resolvable": access.resolvable,
                "source": access.source,
                "env_var": access.variable or None,
            }
            for access in found
        ]
        print(json.dumps({"schema_version": 1, "providers": providers}, indent=2))
    else:
        rows = [
            (a.vendor.name, "yes" if a.resolvable else "no", a.source, a.variable) for a in found
        ]
        print(table(("PROVIDER", "RESOLVABLE", "SOURCE", "VARIABLE"), rows))
    return 0
