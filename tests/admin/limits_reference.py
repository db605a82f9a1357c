"""Writes docs/limits.md from limits_template.md and the code's constants: `python3 build.py docs`.

In the template, `{tools/bash MAX_SECONDS}` stands for a number: a module of the package, then an
expression that is evaluated in it. `size(...)` writes bytes as KiB, MiB or GiB. A module that
starts with a slash is in the standard library.
"""

import importlib
import re
import sys
from pathlib import Path

TEMPLATE = Path(__file__).with_name("limits_template.md")
PLACEHOLDER = re.compile(r"\{([\w/]+) ([^{}]+)\}")


def size(count):
    for unit, shift in (("GiB", 30), ("MiB", 20), ("KiB", 10)):
        if count % (1 << shift) == 0:
            return f"{count >> shift:,} {unit}"
    return f"{count:,} bytes"


def value(module, expression):
    path = module[1:] if module.startswith("/") else f"amplifier_agent/{module}"
    names = vars(importlib.import_module(path.replace("/", ".")))
    found = eval(expression, {**names, "size": size})
    return found if isinstance(found, str) else f"{found:,}".removesuffix(".0")


def reference():
    return PLACEHOLDER.sub(lambda found: value(*found.groups()), TEMPLATE.read_text("utf-8"))


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(reference(), encoding="utf-8")
