"""A step of the build, not shipped: the file's copy of httpx imports things when it needs them.

As released, httpx loads cookies, `email`, `logging`, `inspect` and an async twin of itself before
its first request, which costs a third of a turn. Only the time of importing changes here. The
versions are locked, and a change that no longer fits fails the build.
"""

import ast
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from textwrap import indent

_Edit = tuple[ast.stmt | ast.expr, str]  # A node, and the text that takes its place.

# The modules that a file imports only where it uses them.
_DEFERRED = {
    "httpcore/_ssl.py": {"certifi"},
    "httpcore/_trace.py": {"inspect", "logging"},
    "httpx/_content.py": {"inspect"},
    "httpx/_config.py": {"certifi"},
    "httpx/_models.py": {"datetime", "email.message", "http.cookiejar", "urllib.request"},
    "httpx/_multipart.py": {"mimetypes", "pathlib"},
    "httpx/_types.py": {"http.cookiejar"},
    "httpx/_urlparse.py": {"idna"},
    "httpx/_urls.py": {"idna"},
    "httpx/_utils.py": {"urllib.request"},
}

# What a package offers at once. Asking it for any other name runs its real `__init__.py`.
_AT_ONCE = {
    "httpx": "_config _exceptions _models _urls _transports.base _transports.default",
    "httpx/_transports": "",
    "httpcore": "_exceptions _models _sync.connection_pool",
    "httpcore/_sync": "",
}
_LAZY_INIT = """
def __getattr__(name):
    if name.startswith("_") and name not in ("__all__", "__version__"):
        raise AttributeError(name)
    whole = __import__(__name__ + "._whole", fromlist=["*"])
    return getattr(whole, name)
"""
# Until something has imported `logging`, no logger can be switched on.
_LATE_LOGGING = """
class logging:
    class getLogger:
        def __init__(self, name):
            self.name = name
        def isEnabledFor(self, level):
            real = __import__("sys").modules.get("logging")
            return hasattr(real, "getLogger") and real.getLogger(self.name).isEnabledFor(level)
        def debug(self, message):
            __import__("logging").getLogger(self.name).debug(message)
"""
# A class becomes a dataclass when one of the methods that this would give it is first called.
_LATE_DATACLASS = """
def dataclass(**options):
    names = ("__repr__", "__eq__", "__setattr__", "__delattr__")
    def decorate(cls):
        def stand_in(name):
            def call(self, *arguments):
                if name == "__eq__" and type(arguments[0]) is not type(self):
                    return NotImplemented
                for other in names:
                    delattr(cls, other)
                __import__("dataclasses").dataclass(**options)(cls)
                return getattr(self, name)(*arguments)
            return call
        for name in names:
            setattr(cls, name, stand_in(name))
        return cls
    return decorate
"""
# What would otherwise import a deferred module as its file loads, or at every request.
_REPLACED = [
    ("httpx/_types.py", '"Cookies", CookieJar,', '"Cookies", "CookieJar",'),
    ("httpcore/_trace.py", "logging.DEBUG", "10"),
    ("httpcore/_trace.py", "inspect.iscoroutine(ret)", "isinstance(ret, types.CoroutineType)"),
    ("httpcore/_sync/connection.py", "import logging\n", _LATE_LOGGING),
    ("httpcore/_sync/http11.py", "import logging\n", _LATE_LOGGING),
    ("h11/_events.py", "from dataclasses import dataclass\n", _LATE_DATACLASS),
]


def defer_imports(site: Path) -> None:
    for name, old, new in _REPLACED:
        _replace(site / name, old, new)
    for name, modules in _DEFERRED.items():
        source = (site / name).read_bytes()
        deferral = _Deferral(modules)
        deferral.visit(ast.parse(source))
        if deferral.found != modules:
            raise SystemExit(f"{name} no longer imports {modules - deferral.found}")
        source = _edited(source, deferral.edits)
        (site / name).write_bytes(_edited(source, list(_late_classes(source))))
    for package, parts in _AT_ONCE.items():
        init = (site / package / "__init__.py").rename(site / package / "_whole.py")
        eager = "".join(f"from .{part} import *\n" for part in parts.split())
        if (site / package / "__version__.py").exists():
            eager += "from .__version__ import __description__, __title__, __version__\n"
        init.with_name("__init__.py").write_text(eager + _LAZY_INIT)


def _replace(path: Path, old: str, new: str) -> None:
    if old.encode() not in (source := path.read_bytes()):
        raise SystemExit(f"{path.name} no longer holds {old}")
    path.write_bytes(source.replace(old.encode(), new.encode()))


def _edited(source: bytes, edits: list[_Edit]) -> bytes:
    """The text is edited, since `ast.unparse` writes f-strings that older Pythons cannot read."""
    starts = [0, 0, *accumulate(map(len, source.splitlines(keepends=True)))]
    for node, text in sorted(edits, key=lambda e: (e[0].lineno, e[0].col_offset), reverse=True):
        assert node.end_lineno and node.end_col_offset
        start = starts[node.lineno] + node.col_offset
        end = starts[node.end_lineno] + node.end_col_offset
        source = source[:start] + text.encode() + source[end:]
    return source


class _Deferral(ast.NodeVisitor):
    """Drops the imports of `modules`, and turns each use of their names into an import."""

    def __init__(self, modules: set[str]) -> None:
        self.found: set[str] = set()
        self.edits: list[_Edit] = []
        self._modules = modules
        self._expressions: dict[str, str] = {}

    def visit_Import(self, node: ast.Import) -> None:
        if (module := node.names[0].name) in self._modules:
            self.found.add(module)
            self._expressions[module.partition(".")[0]] = f"__import__({module!r})"
            self.edits.append((node, "pass"))

    def visit_ImportFrom(self, node: ast.ImportFrom) -> None:
        if (module := node.module) and module in self._modules:
            self.found.add(module)
            for name in (alias.name for alias in node.names):
                self._expressions[name] = f"__import__({module!r}, fromlist=[{name!r}]).{name}"
            self.edits.append((node, "pass"))

    def visit_Name(self, node: ast.Name) -> None:
        if node.id in self._expressions:
            self.edits.append((node, self._expressions[node.id]))


def _late_classes(source: bytes) -> Iterator[_Edit]:
    """A class with a deferred base becomes a function that defines it and makes an instance."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ClassDef) and any("__import__" in ast.dump(b) for b in node.bases):
            margin = " " * node.col_offset
            text = margin + str(ast.get_source_segment(source.decode(), node))
            body = indent(f"{text}\n{margin}return {node.name}(*arguments)", "    ")
            yield node, f"@staticmethod\n{margin}def {node.name}(*arguments):\n{body}"
