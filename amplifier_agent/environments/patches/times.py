"""The modification times that a patch's files get, so that no build tool trusts a stale output."""

import stat
import sys
import time
from collections.abc import Mapping, Sequence

from amplifier_agent.environments.patches.ignored import IgnoreRules
from amplifier_agent.environments.patches.merging import read_lines
from amplifier_agent.environments.patches.patch import Patch
from amplifier_agent.environments.patches.state import Change, cache_parent, is_file, may_come_back
from amplifier_agent.environments.patches.tree import Tree

_CLOCK_REALTIME_COARSE = 5
_STEP_NS = 1000


def file_clock() -> int:
    """The clock that Linux stamps files with lags the precise one by a few milliseconds."""
    if sys.platform == "linux":
        return time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
    return time.time_ns()


def shifted_to_now(times: Mapping[str, int]) -> dict[str, int]:
    """Times in the same order that end now, so that these files are newer than all others."""
    now, distinct = file_clock(), sorted(set(times.values()), reverse=True)
    shifted = {old: now - _STEP_NS * rank for rank, old in enumerate(distinct)}
    return {path: shifted[old] for path, old in times.items()}


def times_to_write(
    patch: Patch, merged: Sequence[Change], env: Mapping[str, str]
) -> dict[str, int]:
    """Files keep their order, and an output stays older than a source it was built without."""
    result = {change.path: change.after for change in merged}
    times, newest = dict(patch.times), max(patch.times.values(), default=0) + 1
    outputs = {}
    for path, _, after in patch.changes:
        if path not in result:
            times.pop(path, None)
        elif result[path] != after and is_file(after):
            times[path] = newest  # The merge rewrote it.
        elif (
            after
            and path in times
            and (path in patch.ignored or read_lines(after, patch.blobs) is None)
        ):
            outputs[path] = times[path]
    shifted = shifted_to_now(times)
    if outputs:
        newest_source, oldest_unseen = _source_times(patch, env)
        for path, built in outputs.items():
            if oldest_unseen is not None:
                shifted[path] = min(built, oldest_unseen - _STEP_NS)
            elif built < newest_source:
                shifted[path] = built
    return shifted


def _source_times(patch: Patch, env: Mapping[str, str]) -> tuple[int, int | None]:
    """Of the project's other files: the newest, and the oldest that the sandbox did not have."""
    rules, changed = IgnoreRules(patch.project, env), {change.path for change in patch.changes}

    def skip(path: str, is_folder: bool) -> bool:
        is_source = may_come_back(path) and cache_parent(path) is None
        return (
            not is_source or (path in changed and not is_folder) or rules.ignores(path, is_folder)
        )

    with Tree(patch.project) as project:
        sources = [found for _, found in project.scan(skip) if stat.S_ISREG(found.st_mode)]
    unseen = (found.st_mtime_ns for found in sources if found.st_ctime_ns > patch.updated_ns)
    return max((found.st_mtime_ns for found in sources), default=0), min(unseen, default=None)
