"""The machine that tools act on."""

from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.jsonio import Json

if TYPE_CHECKING:
    from amplifier_agent.core.pipes import ProcessResult, Sink


class FileInfo(NamedTuple):
    kind: Literal["file", "folder", "other"]
    size: int


class Environment(Protocol):
    """A path is absolute or relative to `cwd`. Failures are `OSError`s. Safe from any thread."""

    @property
    def cwd(self) -> str:
        """Absolute, with links resolved."""

    def resolve(self, path: str) -> str:
        """The absolute path, with `~` and links resolved. Nothing need exist there."""

    def info(self, path: str) -> FileInfo | None:
        """What is at `path`, following links, if anything."""

    def read(self, path: str, offset: int, size: int) -> bytes:
        """Up to `size` bytes of a regular file."""

    def write(self, path: str, data: bytes) -> None:
        """All of `data` or none of it. Creates folders; keeps links, the mode and the owner."""

    def remove(self, path: str) -> None:
        """Delete a file, or a link but not its target."""

    def names(self, path: str) -> list[str]:
        """A folder's entries, sorted, with a slash after each folder."""

    def run(
        self,
        command: str,
        timeout: float | None,
        cancel: CancelToken,
        on_output: "Sink | None" = None,
    ) -> "ProcessResult":
        """Run a shell command with no input. Its stderr is merged into its stdout.

        `on_output` gets each piece of that as it arrives, on this thread.
        """

    def run_with_input(
        self, command: str, stdin: bytes, timeout: float, cancel: CancelToken
    ) -> "ProcessResult":
        """Run a shell command, and keep its stdout and stderr apart."""

    def search(self, query: Json, cancel: CancelToken) -> Json:
        """Run the `tools.search` helper where the files are, and return its answer."""

    def save(self, data: bytes) -> str:
        """Put `data` in a new scratch file outside the project, and return its path."""


def is_inside(path: str, folder: str) -> bool:
    """For resolved paths."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")
