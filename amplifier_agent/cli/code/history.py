"""What was typed at the prompt, in this sitting and earlier ones. Losing it is no harm."""

import os
from collections.abc import Mapping
from contextlib import closing, suppress

from amplifier_agent.core.files import make_private_folder, write_atomic
from amplifier_agent.core.jsonio import dumps
from amplifier_agent.core.paths import agent_home
from amplifier_agent.store.jsonl import JsonlFile, read_jsonl

FORMAT = 1
KEPT = 1000
MAX_STORED_CHARACTERS = 10_000


class History:
    def __init__(self, env: Mapping[str, str]) -> None:
        self._path = f"{agent_home(env)}/state/prompt-history.jsonl"
        self.messages: list[str] = []
        with suppress(OSError):
            stored = [record for record in read_jsonl(self._path) if isinstance(record, dict)]
            kept = stored[-KEPT:]
            self.messages = [str(r.get("text")) for r in kept if r.get("format") == FORMAT]
            if len(stored) > 2 * KEPT:
                write_atomic(self._path, "".join(f"{dumps(r)}\n" for r in kept).encode())

    def add(self, message: str) -> None:
        if self.messages[-1:] == [message]:
            return
        self.messages.append(message)
        if len(message) <= MAX_STORED_CHARACTERS:
            with suppress(OSError):
                make_private_folder(os.path.dirname(self._path))
                with closing(JsonlFile(self._path)) as file:
                    file.repair_tail()
                    file.append({"format": FORMAT, "text": message}, durable=False)
