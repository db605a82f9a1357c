"""`migrate`: move data from older storage layouts."""

import json
import os
import sys
from collections.abc import Callable, Mapping

from amplifier_agent.cli.parsing import Parser
from amplifier_agent.core.errors import AgentError, describe_os_error
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.paths import HOME_VARIABLE
from amplifier_agent.core.text import printable
from amplifier_agent.store import migrations
from amplifier_agent.store.migrations import Migration


def build_parser(prog: str) -> Parser:
    summary = "Move data from the XDG folders and the flat sessions folder to where it now belongs."
    parser = Parser(prog, description=summary)
    parser.add_argument(
        "--output",
        choices=("text", "json"),
        default="text",
        type=str.lower,
        help="On stdout: text (default), or the counts as JSON.",
    )
    return parser


def main(argv: list[str], prog: str) -> int:
    as_json = build_parser(prog).parse_args(argv).output == "json"
    try:
        # In this order, flat sessions under an XDG root go through both steps.
        folders = _attempt("xdg", migrations.migrate_xdg)
        sessions = _attempt("sessions", migrations.migrate_sessions)
    except AgentError as error:
        if as_json:
            print(json.dumps({"error": error.message}))
        raise
    if as_json:
        xdg = _counts(folders) | {"from_xdg": True}
        print(json.dumps({"sessions_migration": _counts(sessions), "xdg_migration": xdg}))
    else:
        print(f"XDG folders: {_summary(folders)}\nSessions: {_summary(sessions)}")
    for source, target in (*folders.collided, *sessions.collided):
        note = f"[warning] {source} was not moved: {target} exists. Merge or move one by hand."
        print(printable(note), file=sys.stderr)
    return 0


def _attempt(name: str, step: Callable[[Mapping[str, str]], Migration]) -> Migration:
    try:
        return step(os.environ)
    except migrations.LockingUnsupported as error:
        problem = f"migration-unsupported: {describe_os_error(error)}"
        remedy = f"Point {HOME_VARIABLE} at a file system that has flock."
        raise AgentError("runtime", problem, remedy) from error
    except OSError as error:
        problem = f"{name}-migration-failed: {describe_os_error(error)}"
        remedy = "Nothing is lost. Fix the cause, then run it again."
        raise AgentError("runtime", problem, remedy) from error


def _counts(step: Migration) -> Json:
    return {"migrated": len(step.moved), "skipped": step.skipped, "collided": len(step.collided)}


def _summary(step: Migration) -> str:
    if not (step.moved or step.collided):
        return "nothing to migrate"
    return f"{len(step.moved)} migrated, {len(step.collided)} collided"
