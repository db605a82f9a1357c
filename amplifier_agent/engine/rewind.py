"""Going back to before an earlier message: in the conversation, in the files, or in both."""

import os
import stat
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.messages import CONTINUE_PROMPT, REAL_CALL_PROMPT, ToolCall
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.hooks import Hook
from amplifier_agent.engine.runtime import TurnContext
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.environments.base import Environment, is_inside
from amplifier_agent.environments.snapshots import FileVersion, Snapshots, read_version
from amplifier_agent.tools import apply_patch
from amplifier_agent.tools.base import ToolContext, ToolResult

_NEW_FILE_MODE = stat.S_IFREG | 0o644


class Point(NamedTuple):
    seq: int  # Of a user's message.
    text: str


class _Change(NamedTuple):
    seq: int  # The log's latest entry at the time.
    path: str
    before: FileVersion | None
    after: int | None  # A hash, to notice later changes. None: the file could not be read.


class Plan(NamedTuple):
    order: Sequence[int] | None  # The conversation to restore. None: leave it.
    files: dict[str, list[_Change]]  # What has to be reversed, oldest first.

    def only(self, conversation: bool, files: bool) -> "Plan":
        return Plan(self.order if conversation else None, self.files if files else {})


class Rewind(Hook):
    """As a hook of a session without a sandbox, it records what each call changes on disk.

    Whatever changes between two calls is taken to be the user's own work.
    """

    def __init__(self) -> None:
        self._changes: list[_Change] = []
        self._first_seq: int | None = None  # Nothing was recorded before it.
        self._modes: dict[str, int] = {}  # To restore the permissions of a deleted file.
        self._snapshots: Snapshots | None = None
        self._failure = ""  # Why a command's changes were not recorded.
        self._is_recording = False
        self._commands_running = 0
        self._lock = threading.Lock()
        self._before_rewind: tuple[Sequence[int] | None, int] | None = None

    def for_turn(self, turn: TurnContext) -> AbstractContextManager[object]:
        self._turn = turn
        self._first_seq = self._first_seq or turn.runtime.log.seq
        return nullcontext()

    @contextmanager
    def while_running(self, call: ToolCall) -> Iterator[None]:
        if call.name == "apply_patch":
            for path in apply_patch.paths(call.arguments):
                with suppress(OSError, ValueError):
                    target = self._turn.runtime.environment.resolve(path)
                    self._modes[target] = os.stat(target).st_mode
        if call.name != "bash" and not call.name.startswith("mcp_"):
            yield
            return
        with self._lock:
            if not self._commands_running:
                self._take_first_snapshot()
            self._commands_running += 1
        try:
            yield
        finally:
            with self._lock:
                self._commands_running -= 1
                self._record_command()

    def after_tool(self, call: ToolCall, result: ToolResult, context: ToolContext) -> ToolResult:
        for change in result.changes:
            mode = self._modes.get(change.path, _NEW_FILE_MODE)
            with suppress(OSError):
                mode = os.stat(change.path).st_mode
            before = None if change.before is None else FileVersion(mode, change.before)
            self._record(change.path, before)
        return result

    def _take_first_snapshot(self) -> None:
        runtime, self._is_recording = self._turn.runtime, False
        try:
            if not self._snapshots:
                snapshots = Snapshots(runtime.spec.cwd, runtime.child_env)
                self._snapshots = runtime.resources.enter_context(closing(snapshots))
            self._snapshots.take(self._turn.cancel)
            self._is_recording = True
        except (AgentError, OSError) as error:
            self._failure = str(error)

    def _record_command(self) -> None:
        try:
            if self._snapshots and self._is_recording:
                for path, before in self._snapshots.take_changes().items():
                    self._record(path, before)
        except AgentError as error:
            self._failure = str(error)

    def _record(self, path: str, before: FileVersion | None) -> None:
        self._changes.append(_Change(self._turn.runtime.log.seq, path, before, _hash_of(path)))

    def points(self, session: AgentSession) -> list[Point]:
        """The newest first."""
        session.load()
        messages = ((seq, session.history.by_seq[seq]) for seq in reversed(session.history.order))
        return [
            Point(seq, message.text)
            for seq, message in messages
            if message.role == "user" and message.text not in (CONTINUE_PROMPT, REAL_CALL_PROMPT)
        ]

    def gap(self, point: Point) -> str:
        """Which changes since `point` cannot be reversed, if any are known to be missing."""
        if self._first_seq is None or point.seq < self._first_seq:
            return "Files that changed before this conversation was resumed do not go back."
        reason = one_line(self._failure, 200)
        return reason and f"What commands changed was not all recorded: {reason}"

    def plan(self, session: AgentSession, point: Point) -> Plan:
        order = session.history.order
        changes = [change for change in self._changes if change.seq >= point.seq]
        return Plan(order[: order.index(point.seq)], _by_path(changes))

    def plan_undo(self) -> Plan | None:
        """Back to just before the last rewind."""
        if not self._before_rewind:
            return None
        order, count = self._before_rewind
        return Plan(order, _by_path(self._changes[count:]))

    def apply(
        self, session: AgentSession, plan: Plan, may_overwrite: Callable[[str], bool]
    ) -> dict[str, str]:
        """Each file, with the reason why it was left alone, if it was.

        `may_overwrite` is asked about each file that someone else has changed too, before
        anything is written.
        """
        outcomes = {
            path: "" if _is_only_ours(changes) or may_overwrite(path) else "it has other changes"
            for path, changes in plan.files.items()
        }
        order = None if plan.order is None else list(session.history.order)
        if plan.order is not None:
            session.replace_history(plan.order)
        self._before_rewind = order, len(self._changes)
        wanted = {path: plan.files[path][0].before for path in outcomes if not outcomes[path]}
        # Deletions come first, since a new file or link may be where a folder has to be.
        for path in sorted(wanted, key=lambda path: wanted[path] is not None):
            try:
                current = read_version(path)
                try:
                    _restore(path, current, wanted[path], session.runtime.environment)
                finally:
                    self._record(path, current)
            except OSError as error:
                outcomes[path] = error.strerror or str(error)
        restored = ", ".join(path for path in wanted if not outcomes[path])
        if restored and plan.order is None:
            session.note(f"[The user restored earlier versions of: {one_line(restored, 2000)}]")
        return outcomes


def _by_path(changes: Sequence[_Change]) -> dict[str, list[_Change]]:
    """Without the files that are already as they were."""
    files: dict[str, list[_Change]] = {}
    for change in changes:
        files.setdefault(change.path, []).append(change)
    return {p: files[p] for p in sorted(files) if _hash_of(p) != _hash(files[p][0].before)}


def _hash(version: FileVersion | None) -> int:
    return hash(version or ())


def _hash_of(path: str) -> int | None:
    try:
        return _hash(read_version(path))
    except OSError:
        return None


def _is_only_ours(changes: Sequence[_Change]) -> bool:
    """Whether each change began where the last one ended, and the file is as that one left it."""
    following = [*(_hash(change.before) for change in changes[1:]), _hash_of(changes[0].path)]
    return [change.after for change in changes] == following


def _restore(
    path: str, current: FileVersion | None, wanted: FileVersion | None, environment: Environment
) -> None:
    folder = os.path.dirname(path)
    if os.path.realpath(folder) != folder:
        raise OSError("a link has replaced its folder")
    if current and (not wanted or stat.S_ISLNK(current.mode) or stat.S_ISLNK(wanted.mode)):
        os.unlink(path)
    if not wanted:
        with suppress(OSError):  # As git does, remove the folders that this leaves empty.
            while folder != environment.cwd and is_inside(folder, environment.cwd):
                os.rmdir(folder)
                folder = os.path.dirname(folder)
    elif stat.S_ISLNK(wanted.mode):
        os.makedirs(folder, exist_ok=True)
        os.symlink(os.fsdecode(wanted.data), path)
    else:
        if os.path.isfile(path):
            os.chmod(path, stat.S_IMODE(wanted.mode) | stat.S_IWUSR)
        environment.write(path, wanted.data)
        os.chmod(path, stat.S_IMODE(wanted.mode))
