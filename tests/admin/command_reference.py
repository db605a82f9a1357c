"""Writes the command reference from the parsers: `python3 build.py docs`.

argparse lays out its help differently from one Python to the next, so this reads the parsers'
actions and does the layout itself.
"""

import argparse
import importlib
import sys
from pathlib import Path

from amplifier_agent.cli import ALIASES, COMMANDS, PROGRAM

HEAD = f"""\
# Commands

<!-- `python3 build.py docs` writes this page from the parsers. -->

Every command takes `-h` and `--help`, and none takes an abbreviated flag.
`{PROGRAM} --version` prints the version."""


def reference():
    parsers = {
        name: importlib.import_module(f"amplifier_agent.cli.{name}").build_parser(PROGRAM)
        for name in COMMANDS
    }
    parts = [HEAD, table("Command", [(f"[`{n}`](#{n})", COMMANDS[n]) for n in parsers])]
    parts.append("Called through a link with one of these names, the program is that command.")
    links = [(f"`{name}`", f"Runs `{' '.join(words)}`.") for name, words in ALIASES.items()]
    parts.append(table("Link", links))
    for name, parser in parsers.items():
        parts += sections(parser, [name], COMMANDS[name])
    return "\n\n".join(filter(None, parts)) + "\n"


def sections(parser, words, summary):
    actions = [a for a in parser._actions if argparse.SUPPRESS not in (a.help, a.dest) or nested(a)]
    operands = [action for action in actions if not action.option_strings]
    flags = [a for a in actions if a.option_strings and "--help" not in a.option_strings]
    usage = [PROGRAM, *words, *(spelling(flag) for flag in flags if flag.required)]
    usage += ["[OPTIONS]"] if any(not flag.required for flag in flags) else []
    yield f"{'#' * min(len(words) + 1, 3)} {' '.join(words)}"
    yield f"    {' '.join(usage + [values(operand) for operand in operands])}"
    yield prose(parser.description or summary)
    described = [action for action in operands if action.help and not nested(action)] + flags
    yield table("Argument", [(f"`{spelling(a)}`", explanation(a, parser)) for a in described])
    for action in filter(nested, operands):
        summaries = {choice.dest: choice.help for choice in action._choices_actions}
        # An alias maps to the parser of the name before it.
        names = {child: name for name, child in reversed(action.choices.items())}
        for name, child in action.choices.items():
            if names[child] == name and summaries.get(name) != argparse.SUPPRESS:
                yield from sections(child, [*words, name], summaries.get(name))


def nested(action):
    return isinstance(action, argparse._SubParsersAction)


def spelling(action):
    return f"{', '.join(action.option_strings)} {values(action)}".strip()


def values(action):
    if nested(action):
        return "COMMAND ..."
    if isinstance(action.metavar, tuple):
        return " ".join(action.metavar)
    name = action.metavar or "|".join(map(str, action.choices or ())) or action.dest.upper()
    shapes = {None: "{}", "?": "[{}]", "*": "[{}...]", "+": "{}...", argparse.REMAINDER: "[{}...]"}
    return (shapes.get(action.nargs) or " ".join(["{0}"] * action.nargs)).format(name)


def explanation(action, parser):
    return prose((action.help or "") % {**vars(action), "prog": parser.prog})


def prose(text):
    """On one line, with angle brackets kept from being taken for HTML."""
    pieces = " ".join((text or "").split()).split("`")
    pieces[::2] = [piece.replace("<", "&lt;") for piece in pieces[::2]]
    return "`".join(pieces)


def table(heading, rows):
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in rows]
    return "\n".join(
        f"| {line} |" for line in [f"{heading} | Meaning", "--- | ---", *lines] if rows
    )


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), encoding="utf-8")
