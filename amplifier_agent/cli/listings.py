"""What the `list` commands share."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable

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
        show_warnings([event.message])


def show_warnings(warnings: Iterable[str]) -> None:
    """Each one once, and no empty one."""
    for warning in dict.fromkeys(filter(None, warnings)):
        print(printable(f"[warning] {warning}"), file=sys.stderr)


def wants_json(flags: Namespace) -> bool:
    piped = flags.output == "auto" and not sys.stdout.isatty()
    return bool(flags.json or flags.output == "json" or piped)


def show_entries(entries: list[Json], flags: Namespace) -> None:
    if wants_json(flags):
        print(json.dumps(entries, indent=2))
        return
    rows = [(e["name"] + (" (!)" if e["shadowed"] else ""), e["description"]) for e in entries]
    print(table(("NAME", "DESCRIPTION"), rows))
    for entry in entries:
        if entry["shadowed"]:
            hidden = "".join(f"\n    hides {other['source']}" for other in entry["shadowed"])
            print(printable(f"\n(!) {entry['name']} is {entry['source']}{hidden}"))
