"""`sync`: bring the index up to date with a range of commits, HEAD or the working tree."""

from amplifier_agent.awm.index import Index
from amplifier_agent.awm.project import Project
from amplifier_agent.awm.values import omit_empty
from amplifier_agent.core.jsonio import Json


def perform(project: Project, payload: Json) -> Json:
    index = Index(project)
    paths = _paths(index, payload)
    found = index.examine(paths)
    absent = []
    if payload["mode"] == "full":
        absent = index.examine(index.files.keys() - set(paths)).deleted
    inserted = found.new if payload["insert_new_candidates"] else []
    index.reload_rules()
    index.save([*found.updated, *found.deleted, *absent, *inserted])
    return {
        "updated": len(found.updated),
        "marked_stale": len(absent),
        "new_candidates": len(found.new),
        "indexed_stubs": len(inserted),
        "deleted_marked_stale": len(found.deleted),
        **omit_empty(processed_paths=paths),
    }


def _paths(index: Index, payload: Json) -> list[str]:
    git = index.tree.git
    if payload["mode"] == "working_tree":
        return index.uncommitted()
    if payload["mode"] == "full":
        committed = git.usable() and git.status().head
        return index.eligible(git.committed_files()) if committed else index.candidates()
    revisions = payload.get("git_range")
    return index.eligible(git.changed_in(revisions) if revisions else git.last_commit_files())
