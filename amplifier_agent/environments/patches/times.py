"""The modification times that a patch's files get, so that no build tool trusts a stale output."""

import stat
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from amplifier_agent.environments.patches.ignored import IgnoreRules
from amplifier_agent.environments.patches.merging import read_lines
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import Change, cache_parent, is_file, may_come_back
from amplifier_agent.environments.patches.tree import Signature, Tree, newest_time

_CLOCK_REALTIME_COARSE = 5
_STEP_NS = 1000


def file_clock() -> int:
    """The clock that Linux stamps files with lags the precise one by a few milliseconds."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns()


def shifted_to_now(times: Mapping[str, int]) -> dict[str, int]:
    """Times in the same order that end now, so that these files are newer than all others."""
    return _ending_at(file_clock(), times)


def _ending_at(end: int, times: Mapping[str, int]) -> dict[str, int]:
    distinct = sorted(set(times.values()), reverse=True)
    shifted = {old: end - _STEP_NS * rank for rank, old in enumerate(distinct)}
    return {path: shifted[old] for path, old in times.items()}


def times_to_write(
    patch: Patch,
    merged: Sequence[Change],
    env: Mapping[str, str],
    sources: Mapping[str, Signature] | None = None,
) -> dict[str, int]:
    """Files keep their order, and an output stays older than a source it was built without.

    Ignored and binary files are taken for outputs, and can keep an old time. Any other may be a
    source, so it has to be newer than the project's outputs. It may also be generated, so the text
    files that were edited meanwhile are given a still newer time. `sources`, the signatures of
    the project's files that are not ignored, can save looking for those.
    """
    result = {change.path: change.after for change in merged}
    times, newest = dict(patch.times), max(patch.times.values(), default=0) + 1
    outputs, has_text = {}, False
    for path, _, after in patch.changes:
        if path not in result:
            times.pop(path, None)
        elif result[path] != after and is_file(after):
            times[path] = newest  # The merge rewrote it.
        elif after and path in times:
            if path in patch.ignored or read_lines(after, patch.blobs) is None:
                outputs[path] = times[path]
            else:
                has_text = True
    may_be_edited = sources is None or newest_time(sources.values()) > patch.updated_ns
    if not (outputs or (has_text and may_be_edited)):
        return shifted_to_now(times)
    rules = IgnoreRules(patch.project, env)

    def skip(path: str, is_folder: bool) -> bool:
        if not may_come_back(path) or cache_parent(path) is not None:
            return True
        return (not outputs and rules.ignores(path, True)) if is_folder else path in result

    with Tree(patch.project) as project:
        others = {path: found for path, found in project.scan(skip) if stat.S_ISREG(found.st_mode)}
        unseen = {
            path: found.st_mtime_ns
            for path, found in others.items()
            if found.st_ctime_ns > patch.updated_ns
            # Package managers link and unpack ignored files with old times, which are no edits.
            and (found.st_mtime_ns > patch.updated_ns or not rules.ignores(path, False))
        }
        # A patch of an earlier release does not say when its sandbox was made.
        for path, edited in unseen.items() if has_text and patch.updated_ns else ():
            is_written = patch.updated_ns < edited <= time.time_ns()
            if is_written and not rules.ignores(path, False) and _is_text(project, path):
                times[path] = newest + edited - patch.updated_ns
    shifted = shifted_to_now(times)
    if unseen:
        latest = _ending_at(min(unseen.values()) - _STEP_NS, outputs)
        return shifted | {path: min(built, latest[path]) for path, built in outputs.items()}
    newest_other = max((found.st_mtime_ns for found in others.values()), default=0)
    return shifted | {path: built for path, built in outputs.items() if built < newest_other}


def _is_text(project: Tree, path: str) -> bool:
    with suppress(OSError), open(project.open(path), "rb") as file:
        return b"\0" not in file.read(8192)
    return False
