"""`--merge`: the results of several shards in one folder."""

from collections.abc import Sequence

from amplifier_agent.batch.output import PATCH, TRAJECTORY, BatchOutput, BatchResults, ResultEntry
from amplifier_agent.core.errors import AgentError


def read_shards(folders: Sequence[str]) -> list[BatchResults]:
    shards = list(map(BatchResults, folders))
    for shard in shards:
        shard.load()
    return shards


def all_ids(shards: Sequence[BatchResults]) -> list[str]:
    """Each shard lists the tasks of all, so those of a missing shard are known to be missing."""
    return list(dict.fromkeys(name for shard in shards for name in (*shard.ids, *shard.entries)))


def merge_shards(shards: Sequence[BatchResults], output: BatchOutput) -> None:
    """Of two results for one task, one that passed takes precedence, and then the later one."""
    best: dict[str, BatchResults] = {}
    for shard in (output, *(shard for shard in shards if shard.folder != output.folder)):
        for task_id, entry in shard.entries.items():
            other = best.setdefault(task_id, shard)
            if other.entries[task_id].fingerprint != entry.fingerprint and other is not output:
                message = f"{task_id} is not the same task in {other.folder} and {shard.folder}."
                raise AgentError("argv_out_invalid", message, "Merge the shards of one batch.")
            if _takes_precedence(entry, other.entries[task_id]):
                best[task_id] = shard
    output.ids = list(dict.fromkeys([*output.ids, *(name for s in shards for name in s.ids)]))
    output.save_state()
    for task_id, shard in best.items():
        if shard is not output:
            files = {name: shard.read(task_id, name) for name in (PATCH, TRAJECTORY)}
            output.add(shard.record(task_id), files)
    known = output.costs()
    for shard in shards:
        for run, cost in shard.costs().items():
            if cost > known.get(run, 0):
                output.note_cost(run, cost)


def _takes_precedence(new: ResultEntry, old: ResultEntry) -> bool:
    if new.fingerprint == old.fingerprint and new.passed != old.passed:
        return new.passed
    return new.finished_at > old.finished_at
