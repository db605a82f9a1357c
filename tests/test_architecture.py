"""Imports run downward, with no cycles."""

import ast
import sys
from collections import defaultdict

from tests.support.program import ROOT

PACKAGE = ROOT / "amplifier_agent"
# A package may import those in later rows, and those in its own row if that makes no cycle.
LAYERS = [
    {"cli", "server", "api"},
    {"batch", "acp"},
    {"integrations"},
    {"protocol"},
    {"app"},
    {"checks"},
    {"engine"},
    {"providers", "settings"},
    {"tools", "mcp"},
    {"environments"},
    {"bundle", "store", "twin", "awm", "update"},
    {"boot"},
    {"core"},
]
ENTRY_POINTS = {PACKAGE / name for name in ("__init__.py", "__main__.py", "boot/launcher.py")}
LAYER_OF = {package: number for number, layer in enumerate(LAYERS) for package in layer}


def imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_those_below_it():
    upward = []
    for path in set(PACKAGE.rglob("*.py")) - ENTRY_POINTS:
        own = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for name in imports(path):
            top, used, *_ = (*name.split("."), "")
            if top == "amplifier_agent" and LAYER_OF.get(used, len(LAYERS)) < LAYER_OF[own]:
                upward.append(f"{path.relative_to(ROOT)} imports {name}")
    assert not upward


def test_only_the_declared_libraries_are_used():
    used = {name.partition(".")[0] for path in PACKAGE.rglob("*.py") for name in imports(path)}

    # Only the type checker imports typing_extensions, and only the user's own Python ray.
    outside = used - sys.stdlib_module_names - {"amplifier_agent", "typing_extensions", "ray"}
    outside -= {"harbor"}  # Only Harbor imports the classes that need it.
    terminal = {"prompt_toolkit", "wcwidth", "markdown_it"}
    assert outside == {"httpx", "h11", "yaml", "fastjsonschema", *terminal}


def test_one_class_name_means_one_thing():
    defined_in = defaultdict(list)
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ClassDef):
                defined_in[node.name].append(str(path.relative_to(PACKAGE)))

    assert {name: paths for name, paths in defined_in.items() if len(paths) > 1} == {}
