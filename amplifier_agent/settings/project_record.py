"""What the user has approved for a project. It is stored outside, so no repository can ship it."""

import json
import os
from collections.abc import Iterable, Mapping

from amplifier_agent.bundle.locations import approvals_path
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import locked, make_private_folder, write_atomic
from amplifier_agent.core.jsonio import Json, load_file
from amplifier_agent.core.validation import ListOf, Location, OfType
from amplifier_agent.store.log import refuse_newer

FORMAT = 1


class ProjectRecord:
    """`trusted` maps each trusted file to a digest of its content. `allow` has rules."""

    def __init__(self, cwd: str, env: Mapping[str, str]) -> None:
        self.path = approvals_path(cwd, env)

    def read(self) -> Json:
        try:
            record = OfType(dict).read(load_file(self.path), Location(("the file",)))
            refuse_newer(self.path, record.setdefault("format", FORMAT), FORMAT)
            OfType(dict).read(record.setdefault("trusted", {}), Location(("trusted",)))
            strings = ListOf(OfType(str), max_items=100_000)
            strings.read(record.setdefault("allow", []), Location(("allow",)))
        except (FileNotFoundError, NotADirectoryError):
            return {"format": FORMAT, "trusted": {}, "allow": []}
        except (OSError, ValueError) as error:
            problem = f"Cannot read {self.path}: {getattr(error, 'strerror', None) or error}."
            remedy = "Correct it, or delete it to be asked again."
            raise AgentError("config_unreadable", problem, remedy) from error
        return dict(record)

    def add(self, trusted: Mapping[str, str] | None = None, allow: Iterable[str] = ()) -> None:
        make_private_folder(os.path.dirname(self.path))
        with locked(f"{self.path}.lock"):
            record = self.read()
            record["trusted"] |= trusted or {}
            record["allow"] = list(dict.fromkeys([*record["allow"], *allow]))
            write_atomic(self.path, f"{json.dumps(record, indent=2)}\n".encode())
