"""`providers list`: which providers have credentials. It contacts nothing and shows no key."""

import json
import os

from amplifier_agent.cli.listings import add_list_command, show_warnings, wants_json
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.providers.auth.credentials import all_credentials


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Show which providers have credentials.")
    add_list_command(parser, "Show whether each provider's credentials resolve, and from where.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    found = all_credentials(os.environ)
    show_warnings(credential.warning for credential in found)
    if wants_json(flags):
        providers = [
            {
                "name": credential.vendor.name,
                "module": f"provider-{credential.vendor.name}",
                "resolvable": credential.resolvable,
                "source": credential.source,
                "env_var": credential.variable or None,
            }
            for credential in found
        ]
        print(json.dumps({"schema_version": 1, "providers": providers}, indent=2))
    else:
        rows = [
            (a.vendor.name, "yes" if a.resolvable else "no", a.source, a.variable) for a in found
        ]
        print(table(("PROVIDER", "RESOLVABLE", "SOURCE", "VARIABLE"), rows))
    return 0
