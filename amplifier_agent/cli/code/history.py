"""The messages that were typed at the prompt. Failing to store them is not an error."""

import os
from collections.abc import Iterable, Mapping
from contextlib import closing, suppress

import prompt_toolkit.history

from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.paths import agent_home
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl

FORMAT = 1
KEPT = 1000
MAX_STORED_CHARACTERS = 10_000


class PromptHistory(prompt_toolkit.history.History):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__()
        self._path = f"{agent_home(env)}/state/prompt-history.jsonl"

    def load_history_strings(self) -> Iterable[str]:
        """The newest first."""
        kept = []
        with suppress(OSError):
            stored = [record for record in read_jsonl(self._path) if isinstance(record, dict)]
            kept = stored[-KEPT:]
            if len(stored) > 2 * KEPT:
                write_atomic(self._path, "".join(f"{dumps(r)}\n" for r in kept).encode())
        return [str(r.get("text")) for r in reversed(kept) if r.get("format") == FORMAT]

    def append_string(self, string: str) -> None:
        message = string.strip()
        if message != "/exit" and self.get_strings()[-1:] != [message]:
            super().append_string(message)

    def store_string(self, string: str) -> None:
        if len(string) <= MAX_STORED_CHARACTERS:
            with suppress(OSError):
                make_private_folder(os.path.dirname(self._path))
                with closing(JsonlFile(self._path)) as file:
                    file.repair_tail()
                    file.append({"format": FORMAT, "text": string}, durable=False)
