"""The flags and the Python API that programs can be written against, a line for each."""

import argparse
import dataclasses
import importlib
import inspect

import amplifier_agent
from amplifier_agent.cli import ALIASES, COMMANDS
from amplifier_agent.engine import skills, subagents
from amplifier_agent.tools.registry import SPECS


def surface():
    for name, words in ALIASES.items():
        yield f"link {name} {' '.join(words)}"
    for name in COMMANDS:
        yield from flags(
            importlib.import_module(f"amplifier_agent.cli.{name}").build_parser(name), name
        )
    for spec in (*SPECS.values(), skills.SPEC, subagents.SPEC):
        yield from (f"tool {spec.name} {name}" for name in spec.parameters["properties"])
    for name in amplifier_agent.__all__:
        yield from (f"python {name}{member}" for member in members(getattr(amplifier_agent, name)))


def flags(parser, command):
    yield f"command {command}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from flags(child, f"{command} {name}")
        elif "--help" not in action.option_strings:
            values = action.choices or [""] if action.nargs == 0 else action.choices or ["VALUE"]
            for name in action.option_strings or [f"<{action.dest}>"]:
                yield from (f"command {command} {name} {value}".strip() for value in values)


def members(thing):
    yield ""
    if thing is amplifier_agent.Session:
        yield from (f".{name}" for name in vars(thing) if not name.startswith("_"))
    if inspect.isfunction(thing) or thing is amplifier_agent.Session:
        for parameter in inspect.signature(thing).parameters.values():
            yield f"({parameter.replace(annotation=parameter.empty)})"
    elif dataclasses.is_dataclass(thing):
        yield from (f".{field.name}" for field in dataclasses.fields(thing))
    else:
        yield from (f".{name}" for name in getattr(thing, "_fields", ()))


if __name__ == "__main__":
    print("\n".join(surface()))
