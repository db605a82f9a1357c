"""Reading an instruction file, such as AGENTS.md, with the files that it imports."""

import os
import re
from collections.abc import Callable, Iterator

from amplifier_agent.bundle.locations import require_inside
from amplifier_agent.core.events import Emit, Warned
from amplifier_agent.core.text import truncate_middle

MAX_CHARACTERS = 64_000  # Of one file.
MAX_IMPORTED_CHARACTERS = 128_000  # Of all that one file imports.
MAX_IMPORT_DEPTH = 4

_FENCE = re.compile(r"\s*(```+|~~~+)")
_CODE_SPAN = re.compile(r"`+[^`]*`+")
_IMPORT = re.compile(r"(?<![^\s(])@((?:\\ |[^\s\0])+)")


class InstructionReader:
    """Reads each real file once. `is_denied` tells which imports the user's rules forbid."""

    def __init__(self, home: str, is_denied: Callable[[str], bool], warn: Emit) -> None:
        self.loaded: dict[str, str] = {}  # Each file's path, by its real path.
        self._home = home
        self._is_denied = is_denied
        self._warn = warn
        self._room = 0

    def sections(self, path: str, project: str) -> list[str]:
        """One for the file and one for each import. With `project`, all must lie inside that."""
        self._room = MAX_IMPORTED_CHARACTERS
        return list(self._sections(path, project, 0))

    def _sections(self, path: str, project: str, depth: int) -> Iterator[str]:
        if os.path.realpath(path) in self.loaded:
            return
        try:
            require_inside(path, project)
            if project and ".git" in os.path.realpath(path)[len(project) :].lower().split("/"):
                raise ValueError("it is in .git, which is not the project's and may hold tokens")
            if self._is_denied(path):
                raise ValueError("a rule denies reading it")
            if depth > MAX_IMPORT_DEPTH:
                raise ValueError(f"imports nest at most {MAX_IMPORT_DEPTH} deep")
            if depth and self._room <= 0:
                raise ValueError(f"the imports are over {MAX_IMPORTED_CHARACTERS:,} characters")
            text = self._read(path)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            self._warn(Warned("agents_md_unreadable", f"Skipped {path}: {reason}."))
            return
        self.loaded[os.path.realpath(path)] = path
        self._room -= len(text) + len(path) if depth else 0
        if text:
            yield f"# Instructions from {path}\n\n{text}"
        for imported in self._imports(text, os.path.dirname(os.path.realpath(path))):
            yield from self._sections(imported, project, depth + 1)

    def _read(self, path: str) -> str:
        if not os.path.isfile(path):
            raise ValueError("it is not a file")
        limit = 16 * MAX_CHARACTERS
        with open(path, "rb") as file:
            data = file.read(limit) + file.readline(limit)  # So that no character is split.
        try:
            text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n").strip()
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            raise ValueError(f"line {line} is not UTF-8; save it as UTF-8") from None
        if "\0" in text:
            raise ValueError("it is binary or UTF-16; save it as UTF-8")
        if len(text) > MAX_CHARACTERS:
            problem = f"{path} is over {MAX_CHARACTERS:,} characters and was truncated."
            self._warn(Warned("agents_md_cut", problem))
        return truncate_middle(text, MAX_CHARACTERS)

    def _imports(self, text: str, folder: str) -> Iterator[str]:
        """An `@word` that names no file is a mention, such as a package or a person."""
        for name in dict.fromkeys(_IMPORT.findall(_without_code(text))):
            name = name.replace("\\ ", " ")
            name = self._home + name[1:] if name.startswith("~/") else name
            names = (name, name.partition("#")[0].rstrip(".,;:!?)*"))
            paths = (os.path.normpath(os.path.join(folder, one)) for one in names)
            if path := next(filter(os.path.isfile, paths), None):
                yield path


def _without_code(text: str) -> str:
    prose, fence = [], ""
    for line in text.split("\n"):
        marker = _FENCE.match(line)
        if marker and (not fence or marker[1].startswith(fence)):
            fence = "" if fence else marker[1]
        elif not fence:
            prose.append(_CODE_SPAN.sub(" ", line))
    return "\n".join(prose)
