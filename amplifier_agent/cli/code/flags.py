"""The command line of `code`."""

import re
import sys
from argparse import ArgumentTypeError, Namespace
from decimal import Decimal

from amplifier_agent import __version__
from amplifier_agent.cli.checked_flags import add_checked_flags
from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.config import EFFORTS, PROVIDER_NAMES

DEFAULT_MAX_TURNS = 50
_TURNS_HELP = f"The most model replies for a task (default {DEFAULT_MAX_TURNS})."
_HEADLESS_ONLY = ("--stdin", "--trajectory", "--output-schema", "--json", "--result")
_DESCRIPTION = (
    "Work with the agent in the current folder. With a task, from -p, --prompt-file or a pipe, "
    "it does that task and exits. Otherwise it starts a conversation."
)


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description=_DESCRIPTION)
    add = parser.add_argument

    either = parser.add_mutually_exclusive_group().add_argument
    either("-p", "--prompt", metavar="TEXT", help="The task.")
    either("--prompt-file", metavar="PATH", help="Take the task from a UTF-8 file.")
    add("--stdin", action="store_true", help="Add piped input to the task of -p or --prompt-file.")
    add("--image", metavar="PATH", action="append", help="Attach an image. Repeatable.")

    add_agent_flags(parser)

    either = parser.add_mutually_exclusive_group().add_argument
    either("-y", "--yes", action="store_true", help="Approve every call, as a task does anyway.")
    either("-n", "--no", action="store_true", help="Decline every call that needs approval.")

    add("--explain", action="store_true", help="List the files that would be loaded, and exit.")

    either = parser.add_mutually_exclusive_group().add_argument
    latest = "Continue this folder's latest session."
    either("--continue", dest="latest", action="store_true", help=latest)
    either("--resume", metavar="ID", help="Continue this session. The start of an id will do.")

    add("--trajectory", metavar="PATH", help="Write the task's run to a new file, as ATIF v1.7.")
    add("--output-schema", metavar="FILE", help="Print only an answer that fits this JSON Schema.")
    add("--result", metavar="PATH", help="Write how the task ended to this file, as JSON.")
    add("--json", action="store_true", help="Print the task's events, one JSON object a line.")
    add_checked_flags(parser)
    version = f"{prog.split()[0]} {__version__}"
    add("--version", action="version", version=version, help="Print the version.")
    return parser


def add_agent_flags(parser: Parser, turns_help: str = _TURNS_HELP) -> None:
    """The model, its rules and its limits. `batch` and `acp` have these too."""
    add = parser.add_argument
    providers = f"One of {', '.join(PROVIDER_NAMES)}. The default is the first with credentials."
    add("--provider", metavar="NAME", type=str.lower, choices=PROVIDER_NAMES, help=providers)
    add("--model", metavar="NAME", help="The provider's model.")
    efforts = f"How hard it thinks: {', '.join(EFFORTS)}."
    add("--effort", metavar="LEVEL", type=str.lower, choices=EFFORTS, help=efforts)
    add("--config", metavar="PATH", help="The host config, a JSON file.")
    add("--mode", metavar="NAME", help="Work in this mode, such as plan.")

    allow = "Run such calls without asking, as in 'Bash(pytest:*)'. Repeatable."
    add("--allow", metavar="RULE", action="append", help=allow)
    add("--deny", metavar="RULE", action="append", help="Never run such calls. Repeatable.")
    add("--settings", metavar="PATH", help="Also read this file of rules and hooks, and trust it.")

    add("--max-turns", metavar="N", type=positive_integer, help=turns_help)
    add("--max-tokens", metavar="N", type=positive_integer, help="The most tokens in one reply.")
    add("--max-cost", metavar="USD", type=dollars, help="Stop once this much has been spent.")
    add(
        "--max-time",
        metavar="SECONDS",
        type=positive_integer,
        help="Stop the work after this long. Checks then run once.",
    )


def parse_flags(argv: list[str], prog: str) -> Namespace:
    """Besides the flags, the result has `program`, the name we answer to, and `interactive`."""
    parser = build_parser(prog)
    flags = parser.parse_args(argv)
    flags.program = prog.split()[0]
    flags.interactive = flags.prompt is None and flags.prompt_file is None and sys.stdin.isatty()
    for name in _HEADLESS_ONLY if flags.interactive else ():
        if getattr(flags, name[2:].replace("-", "_")) not in (None, False):
            parser.error(f"{name} needs a task: give one with -p, --prompt-file or a pipe")
    if flags.stdin and sys.stdin.isatty():
        parser.error("--stdin needs input from a pipe or a file")
    return flags


def positive_integer(text: str) -> int:
    if not re.fullmatch(r"\s*\+?[0-9]{1,15}\s*", text) or not int(text):
        raise ArgumentTypeError(f"{text[:100]!r} is not a whole number of at least 1")
    return int(text)


def dollars(text: str) -> Decimal:
    amount = text.strip().removeprefix("$")
    if not re.fullmatch(r"[0-9]{0,15}\.?[0-9]{1,15}", amount) or not Decimal(amount):
        raise ArgumentTypeError(f"{text[:100]!r} is not an amount above zero, such as 0.50")
    return Decimal(amount)
