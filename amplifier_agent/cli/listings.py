"""What `skills list` and `modes list` share."""

import json
import sys
from argparse import ArgumentParser, Namespace

from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.core.events import Event, Warned
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.text import printable


def add_list_command(parser: Parser, summary: str) -> ArgumentParser:
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    command = commands.add_parser("list", help=summary, description=summary)
    command.add_argument("--json", action="store_true", help="The same as --output json.")
    command.add_argument(
        "--output",
        type=str.lower,
        choices=("auto", "json", "table"),
        default="auto",
        help="auto (the default) is a table on a terminal and JSON elsewhere.",
    )
    return command


def show_warning(event: Event) -> None:
    if isinstance(event, Warned):
        print(printable(f"[warning] {event.message}"), file=sys.stderr)


def show_entries(entries: list[Json], flags: Namespace) -> None:
    if flags.json or flags.output == "json" or (flags.output == "auto" and not sys.stdout.isatty()):
        print(json.dumps(entries, indent=2))
        return
    rows = [(e["name"] + " (!)" * bool(e["shadowed"]), e["description"]) for e in entries]
    print(table(("NAME", "DESCRIPTION"), rows))
    for entry in entries:
        if entry["shadowed"]:
            hidden = "".join(f"\n    hides {other['source']}" for other in entry["shadowed"])
            print(printable(f"\n(!) {entry['name']} is {entry['source']}{hidden}"))
