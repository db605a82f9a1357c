"""`awm`: a project's rules, plans and completion gates, for any coding agent."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from amplifier_agent import __version__
from amplifier_agent.awm.payloads import COMMANDS
from amplifier_agent.cli.awm import integrations, requests
from amplifier_agent.cli.awm.flags import UsageError, parse
from amplifier_agent.cli.parsing import Parser


class _Subcommand(NamedTuple):
    summary: str
    add_flags: Callable[[argparse.ArgumentParser], None]
    act: Callable[[argparse.Namespace], int]


_SUBCOMMANDS = {
    name: _Subcommand(
        command.summary, partial(requests.add_flags, command=name), partial(requests.send, name)
    )
    for name, command in COMMANDS.items()
    if name != "export"
} | {
    "run": _Subcommand(
        "Run an awm.v1 request envelope.", requests.add_envelope_flags, requests.run
    ),
    "validate": _Subcommand(
        "Validate a request envelope without running it.",
        requests.add_envelope_flags,
        requests.validate,
    ),
    "mcp": _Subcommand(
        "Serve the commands as MCP tools over stdio.", integrations.add_mcp_flags, integrations.mcp
    ),
    "evidence": _Subcommand(
        "Report which files changed in a range of commits a finished run covers.",
        integrations.add_evidence_flags,
        integrations.evidence,
    ),
    "import": _Subcommand(
        "Copy the plans, receipts and history of the original awm's database into ours.",
        integrations.add_import_flags,
        integrations.import_original,
    ),
    "hook": _Subcommand(
        "Answer an event of Claude Code or Codex. The installed hook scripts call this.",
        integrations.add_hook_flags,
        integrations.hook,
    ),
}


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Keep a project's rules, plans and completion gates.")
    parser.add_argument("-v", "--version", action="version", version=f"awm {__version__}")
    choices = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, command in _SUBCOMMANDS.items():
        command.add_flags(
            choices.add_parser(name, help=command.summary, description=command.summary)
        )
    return parser


def main(argv: list[str], prog: str) -> int:
    if not argv or argv[0] not in _SUBCOMMANDS:
        parser = build_parser(prog)
        parse(parser, ["--help"] if argv[:1] == ["help"] else argv)
        parser.error("A command is required, such as `context`.")
    # Only the parser of this one command: building them all would slow every call.
    command = _SUBCOMMANDS[argv[0]]
    parser = Parser(prog if prog == "awm-mcp" else f"{prog} {argv[0]}", description=command.summary)
    command.add_flags(parser)
    try:
        return command.act(parse(parser, argv[1:]))
    except UsageError as error:
        parser.error(str(error))
