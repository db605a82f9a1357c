"""The command line of `run`. Hosts depend on it, so it never grows."""

import argparse
import sys
from collections.abc import Iterator

from amplifier_agent.cli.parsing import Parser

_PROMPT_REQUIRED = (
    '[error] prompt_required: pass prompt as argument: `amplifier-agent run "..."`, '
    "or from a file: `amplifier-agent run --prompt-file <path>`.\n"
)


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Run one turn for a host program.", add_help=False)
    add = parser.add_argument

    def flag(*names: str, help: str) -> None:
        add(*names, action="store_true", help=help)

    add("prompt", nargs="?", metavar="PROMPT", help="What to do.")
    add("--prompt-file", metavar="PATH", help="Take the prompt from a UTF-8 file, verbatim.")
    add("--session-id", metavar="TEXT", help="Store the conversation under this id.")
    flag("--resume", help="Continue the conversation of --session-id.")
    flag("--fresh", help="Delete what is stored under --session-id first.")
    add("--bundle", help=argparse.SUPPRESS)
    add("--config", metavar="PATH", help="The host config, a JSON file.")
    add("--cwd", metavar="PATH", help="The folder to work in.")
    flag("-v", "--verbose", help="Show thinking and progress too.")
    flag("--debug", help="Show each event whole.")
    flag("-y", "--yes", help="Approve every tool call.")
    flag("-n", "--no", help="Decline every call that needs approval.")
    flag("--quiet", help="Show no events.")
    for name, choices, help in (
        ("--output", ("text", "json"), "On stdout: the reply (default), or the JSON envelope."),
        ("--display", ("text", "ndjson"), "On stderr: events as text (default) or JSON lines."),
    ):
        add(name, type=str.lower, choices=choices, default="text", help=help)
    add("--protocol-version", metavar="TEXT", help="Fail unless the protocol has this version.")
    add("--workspace", metavar="TEXT", help="File the session under this name, not the folder's.")
    add("--mode", metavar="TEXT", help="Work in this mode, for this turn.")
    add("--help", action="help", help="Show this help.")
    return parser


def parse_flags(argv: list[str], prog: str) -> argparse.Namespace:
    parser = build_parser(prog)
    flags = parser.parse_args(list(_with_values_attached(argv, parser)))
    if flags.yes and flags.no:
        parser.error("-y and -n are mutually exclusive")
    if flags.quiet and (flags.verbose or flags.debug):
        parser.error("--quiet conflicts with -v/--verbose and --debug; choose one verbosity tier")
    if flags.resume and flags.fresh:
        parser.error("--resume and --fresh are mutually exclusive")
    if flags.prompt is None and flags.prompt_file is None:
        if sys.stdin.isatty():
            parser.error("Missing argument 'PROMPT'.")
        parser.exit(2, _PROMPT_REQUIRED)
    return flags


def _with_values_attached(argv: list[str], parser: Parser) -> Iterator[str]:
    """A host's random session id may start with a hyphen, which argparse takes for a flag."""
    options = parser._option_string_actions
    words = argv[::-1]
    while words and words[-1] != "--":
        word = words.pop()
        takes_value = word in options and options[word].nargs is None
        if takes_value and words and words[-1] not in (*options, "--"):
            word = f"{word}={words.pop()}"
        yield word
    yield from reversed(words)
