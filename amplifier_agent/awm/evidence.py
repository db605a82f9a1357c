"""The evidence report: which changed files in a range of commits a finished run covers."""

from typing import NamedTuple

from amplifier_agent.awm.markdown import escape
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.tree import LocalTree
from amplifier_agent.core.jsonio import Json


class Evidence(NamedTuple):
    revisions: str
    runs: dict[str, Json | None]  # For each changed file, the newest run that lists it.
    edited_since: set[str]

    @property
    def uncovered(self) -> list[str]:
        return [path for path, run in self.runs.items() if not run]

    def as_markdown(self) -> str:
        total = len(self.runs)
        lines = [
            f"## Receipt evidence for {escape(self.revisions)}",
            "",
            f"{total - len(self.uncovered)} of {total} changed files are covered by a run.",
        ]
        if self.runs:
            lines += ["", "| File | Evidence | Run | Actor | Commit |", "|---|---|---|---|---|"]
        lines += (f"| {' | '.join(map(escape, self._row(path)))} |" for path in self.runs)
        return "\n".join(lines) + "\n"

    def _row(self, path: str) -> list[str]:
        if not (run := self.runs[path]):
            return [path, "uncovered", "", "", ""]
        vcs = run.get("vcs", {})
        return [
            path,
            "covered, edited since" if path in self.edited_since else "covered",
            f"run:{run['run_id']} ({run['status']})",
            " ".join(run.get("actor", {}).values()),
            f"{vcs.get('sha', '')[:12]} {vcs.get('branch', '')}",
        ]


def gather(project: Project, revisions: str) -> Evidence:
    tree = LocalTree(project.settings)
    states = tree.states(sorted(tree.git.changed_in(revisions)))
    with project.store() as store:
        newest = {path: run for run in store.runs_since("") for path in run["files"]}
    edited = {p for p, state in states.items() if p in newest and newest[p]["files"][p] != state}
    return Evidence(revisions, {path: newest.get(path) for path in states}, edited)
