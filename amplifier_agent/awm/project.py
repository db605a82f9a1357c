"""Everything that a command acts on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from amplifier_agent.awm.database import transaction
from amplifier_agent.awm.definitions import Definitions
from amplifier_agent.awm.errors import INVALID_INPUT, AwmError
from amplifier_agent.awm.runner import LocalRunner, Runner
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.store import Store
from amplifier_agent.awm.tree import LocalTree, TrackedTree


class Project:
    """A caller may replace `definitions`, `runner` and `tree`, to govern work in a sandbox."""

    def __init__(
        self, settings: AwmSettings, project_id: str = "", files: Mapping[str, str] | None = None
    ) -> None:
        if settings.get("AWM_PG_DSN"):
            raise AwmError(
                INVALID_INPUT,
                "AWM_PG_DSN is set, but PostgreSQL is not supported. Unset it, in the environment "
                "and in .env, to keep this project's state in SQLite.",
            )
        self.settings = settings
        self.root = settings.root
        self.id = project_id or settings.project_id
        self.definitions = Definitions(settings, files)
        self.runner: Runner = LocalRunner(self.root, settings.env)
        self.tree: TrackedTree = LocalTree(settings)
        self.enforces_scope = True
        self.request_id = ""

    @contextmanager
    def store(self, write: bool = False) -> Iterator[Store]:
        """One transaction. It blocks other writers, so run neither git nor a check inside it."""
        self.settings.check_database_path()  # Each time: a patch may have added a link.
        with transaction(self.settings.database, write) as connection:
            yield Store(connection, self.id)
