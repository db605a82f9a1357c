"""What the input completes: slash commands, and paths after `@`."""

import os
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from amplifier_agent.cli.code.attachments import as_mention
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.text import one_line

_MAX_COMPLETIONS = 50
_LISTING_SECONDS = 5  # How long a listing of the project's files is reused.


class PromptCompleter(Completer):
    """`commands` gives their descriptions, by names with the slash."""

    def __init__(
        self, cwd: str, env: Mapping[str, str], commands: Callable[[], Mapping[str, str]]
    ) -> None:
        self._cwd = cwd
        self._env = env
        self._commands = commands
        self._files: list[str] = []
        self._listed_at = float("-inf")

    def get_completions(self, document: Document, event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor[-1000:]
        if re.fullmatch(r"/[^\s/]*", before):
            for name, summary in self._commands().items():
                if name.startswith(before.lower()) and name.isprintable():
                    yield Completion(f"{name} ", -len(before), name, one_line(summary, 60))
        elif found := re.search(r'(?<!\S)@(?:"([^"\n]*)"?|(\S*))\Z', before):
            typed = found[1] or found[2] or ""
            paths = dict.fromkeys(chain(self._in_folder(typed), self._in_project(typed)))
            for path in islice(filter(str.isprintable, paths), _MAX_COMPLETIONS):
                ending = "" if path.endswith("/") else " "
                yield Completion(as_mention(path) + ending, -len(found[0]), path)

    def _in_folder(self, typed: str) -> list[str]:
        folder, start = os.path.split(typed)
        with (
            suppress(OSError, ValueError),
            os.scandir(os.path.join(self._cwd, expand_user(folder, self._env))) as entries,
        ):
            return sorted(
                os.path.join(folder, f"{entry.name}/" if entry.is_dir() else entry.name)
                for entry in entries
                if entry.name.startswith(start) and (start or not entry.name.startswith("."))
            )
        return []

    def _in_project(self, typed: str) -> list[str]:
        """Files at any depth whose name contains `typed`, unless git ignores them."""
        if not typed or "/" in typed:
            return []
        from amplifier_agent.core.git import run_git

        if time.monotonic() > self._listed_at + _LISTING_SECONDS:
            with suppress(AgentError):
                listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard"]
                output = run_git(listing, cwd=self._cwd, env=self._env, timeout=2).stdout.data()
                self._files = os.fsdecode(output).split("\0")[:-1]
            self._listed_at = time.monotonic()
        typed = typed.lower()
        return sorted((p for p in self._files if typed in p.rpartition("/")[2].lower()), key=len)
