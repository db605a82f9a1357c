"""`sessions`: the stored conversations of `run`, `serve` and `code`."""

import json
import os
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING
from uuid import uuid4

from amplifier_agent.cli.parsing import Parser
from amplifier_agent.cli.tables import table
from amplifier_agent.core.paths import working_directory
from amplifier_agent.core.text import one_line, printable, well_formed
from amplifier_agent.store import sessions
from amplifier_agent.store.workspaces import workspace_name

if TYPE_CHECKING:
    from amplifier_agent.store.timeline import Timeline

_FORMATS = {".json": "atif", ".md": "markdown", ".html": "html", ".htm": "html"}
_ID = "A session's id, or the start of one."
_SOURCE = "A session's id, the start of one, or the path of a journal."


def build_parser(prog: str) -> Parser:
    parser = Parser(prog, description="Work with the conversations of run, serve and code.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: Callable[[Namespace], None], summary: str) -> ArgumentParser:
        child = commands.add_parser(name, help=summary, description=summary)
        child.add_argument("--workspace", metavar="NAME", help="Look in this workspace only.")
        child.set_defaults(run=run)
        return child

    add = command("list", _list, "List the sessions, the newest first.").add_argument
    add("--here", action="store_true", help="Only those of the current folder.")
    add("--limit", type=_count, metavar="N", help="Only the newest N.")
    add("--json", action="store_true", help="Print them as a JSON array.")

    command("show", _show, "Print a conversation.").add_argument("id", metavar="ID", help=_SOURCE)

    add = command("fork", _fork, "Copy a session, and print the copy's id.").add_argument
    add("id", metavar="ID", help=_ID)
    add("new_id", nargs="?", metavar="NEW_ID", help="The copy's id. The default is a random one.")

    add = command("export", _export, "Write a session as ATIF, Markdown or HTML.").add_argument
    add("id", metavar="ID", help=_SOURCE)
    add("-o", "--output", metavar="PATH", help="Write a new file here, not to stdout.")
    add(
        "--format",
        type=str.lower,
        choices=("atif", "markdown", "html"),
        help="The default follows the extension of PATH, and is otherwise atif.",
    )

    summary = "Print the changes of a session's latest sandboxed turn."
    command("diff", _diff, summary).add_argument("id", metavar="ID", help=_ID)

    applying = command("apply", _apply, "Apply those changes, or finish an interrupted apply.")
    applying.add_argument("id", metavar="ID", help=_ID)
    add_exclusive = applying.add_mutually_exclusive_group().add_argument
    add_exclusive("--undo", action="store_true", help="Revert them.")
    add_exclusive(
        "--force", action="store_true", help="Overwrite files that were changed meanwhile."
    )

    add = command("delete", _delete, "Delete sessions and their journals.").add_argument
    add("ids", nargs="+", metavar="ID", help="A session's whole id.")
    add("--force", action="store_true", help="Even one whose apply was interrupted.")
    return parser


def main(argv: list[str], prog: str) -> int:
    flags = build_parser(prog).parse_args(argv)
    flags.run(flags)
    return 0


def find(flags: Namespace) -> sessions.SessionInfo:
    """The session that a command's ID and --workspace name."""
    return sessions.find_session_info(flags.id, _candidates(flags), _here())


def _candidates(flags: Namespace) -> list[sessions.SessionInfo]:
    everything = sessions.list_sessions(os.environ)
    return [stored for stored in everything if flags.workspace in (None, stored.workspace)]


def _here() -> str:
    return workspace_name(None, working_directory(None, os.environ), os.environ)


def _count(text: str) -> int:
    from argparse import ArgumentTypeError

    if not (text.isascii() and text.isdigit()):
        raise ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def _list(flags: Namespace) -> None:
    found = sessions.list_sessions(os.environ, _here()) if flags.here else _candidates(flags)
    rows = [(stored, *sessions.summary_of(stored)) for stored in found[: flags.limit]]
    if flags.json:
        entries = [
            {
                "id": stored.id,
                "workspace": stored.workspace,
                "updatedAt": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(stored.changed)),
                "cwd": cwd or None,
                "model": model or None,
                "title": " ".join(first_message.split())[:100],
                "path": stored.folder,
            }
            for stored, cwd, model, first_message in rows
        ]
        print(json.dumps(entries))
    elif rows:
        cells = [
            (stored.id, _local_time(stored), cwd or stored.workspace, one_line(first_message, 60))
            for stored, cwd, _, first_message in rows
        ]
        print(table(("ID", "UPDATED", "FOLDER", "FIRST MESSAGE"), cells))
    else:
        print("There are no sessions.", file=sys.stderr)


def _local_time(stored: sessions.SessionInfo) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(stored.changed))


def _timeline(flags: Namespace) -> "Timeline":
    from amplifier_agent.store.timeline import journal_timeline, session_timeline

    is_path = "/" in flags.id or (flags.id.endswith(".jsonl") and os.path.isfile(flags.id))
    return journal_timeline(flags.id) if is_path else session_timeline(find(flags).folder)


def _show(flags: Namespace) -> None:
    from amplifier_agent.cli.sessions.text import as_text

    sys.stdout.write(as_text(_timeline(flags)))


def _fork(flags: Namespace) -> None:
    from amplifier_agent.environments.patches.patch import refuse_half_applied

    new_id = str(uuid4()) if flags.new_id is None else flags.new_id
    stored = find(flags)
    refuse_half_applied(stored.folder)
    sessions.fork(stored, new_id)
    print(new_id)


def _export(flags: Namespace) -> None:
    from amplifier_agent.cli.new_file import check_destination, publish
    from amplifier_agent.cli.sessions.html_page import as_html
    from amplifier_agent.cli.sessions.text import as_markdown
    from amplifier_agent.store.trajectory import as_atif

    to_stdout = flags.output in (None, "-")
    path = "" if to_stdout else check_destination("--output", flags.output, os.environ)
    name = flags.format or _FORMATS.get(os.path.splitext(path)[1].lower(), "atif")
    render = {"atif": as_atif, "markdown": as_markdown, "html": as_html}[name]
    text = well_formed(render(_timeline(flags)))
    if to_stdout:
        sys.stdout.write(printable(text) if sys.stdout.isatty() else text)
    else:
        publish(path, text)


def _diff(flags: Namespace) -> None:
    from amplifier_agent.cli.sessions.patches import show_diff

    show_diff(find(flags))


def _apply(flags: Namespace) -> None:
    from amplifier_agent.cli.sessions.patches import apply_patch

    apply_patch(find(flags), flags.undo, flags.force)


def _delete(flags: Namespace) -> None:
    from amplifier_agent.environments.patches.patch import refuse_half_applied

    candidates, here = _candidates(flags), _here()
    # All are found first, so that a mistyped id deletes nothing.
    targets = [
        sessions.find_session_info(wanted, candidates, here, exact=True) for wanted in flags.ids
    ]
    for stored in () if flags.force else targets:
        refuse_half_applied(stored.folder, " `delete --force` gives up both.")
    for stored in dict.fromkeys(targets):
        sessions.delete(stored, os.environ)
        print(printable(f"Deleted {stored.id}"), file=sys.stderr)
