"""Deciding which checks and gates apply to a piece of work."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from amplifier_agent.awm.paths import compile_glob


class Situation(NamedTuple):
    phase: str
    tags: Sequence[str]
    files: Sequence[str]


class Selector(NamedTuple):
    always_run: bool = False
    phases: Collection[str] = ()
    tags_any: Collection[str] = ()
    changed_paths_any: Collection[str] = ()

    def reasons(self, situation: Situation) -> list[str]:
        """Why this selects the situation. Empty if it does not, or if it has no conditions."""
        if self.always_run:
            return ["always_run=true"]
        reasons = []
        if self.phases:
            if situation.phase not in self.phases:
                return []
            reasons.append(f"phase={situation.phase}")
        if self.tags_any:
            if not (tags := [tag for tag in self.tags_any if tag in situation.tags]):
                return []
            reasons.append(f"tags_any matched {', '.join(tags)}")
        if self.changed_paths_any:
            globs = map(compile_glob, self.changed_paths_any)
            hits = (path for glob in globs for path in situation.files if glob.fullmatch(path))
            if not (path := next(hits, None)):
                return []
            reasons.append(f"changed_paths_any matched {path}")
        return reasons
