"""Searching files, in a process of its own.

A regular expression can run forever, and a thread cannot be stopped; a process can, and can also
be started inside a sandbox. Every search pays for this package's imports, so they are few.

The one argument is a query in JSON:

    root, cwd    resolved paths: what to search, and what names are shown relative to
    mode         "names", or one of grep's output modes
    glob         which files
    unsearchable optional: regular expressions for absolute paths to leave out
    limit        the most results
    seconds      when to stop and answer with what has been found
    pattern, ignore_case, multiline, type    as for grep
    context, before, after                   lines around a match; the last two take precedence

The answer, on stdout, is `{"text": ..., "failed": ...}`.
"""

import json
import signal
import warnings

from amplifier_agent.core.wildcards import TooManyAlternatives
from amplifier_agent.tools.search.contents import search_contents
from amplifier_agent.tools.search.report import InvalidQuery, ReportFull, SearchReport
from amplifier_agent.tools.search.selection import PathSelection
from amplifier_agent.tools.search.walk import FileWalker, sorted_paths

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amplifier_agent.core.jsonio import Json


class _TimeLimitReached(BaseException):
    pass


def main(argv: list[str]) -> int:
    def stop(number: int, frame: object) -> None:
        raise _TimeLimitReached  # `re` looks for signals while it matches.

    warnings.simplefilter("ignore")  # `re` warns of patterns such as `[[a]`.
    query = json.loads(argv[0])
    report = SearchReport(query["limit"])
    signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, query["seconds"])
    try:
        _search(query, report)
        signal.setitimer(signal.ITIMER_REAL, 0)
        failed = False
    except (InvalidQuery, TooManyAlternatives) as error:
        report.rows, failed = [str(error)], True
    except _TimeLimitReached:
        advice = "Search a smaller folder, or simplify the pattern."
        report.note(f"Stopped after {query['seconds']} s, so this is incomplete. {advice}")
        failed = True
    print(json.dumps({"text": "\n".join(report.rows), "failed": failed}))
    return 0


def _search(query: "Json", report: SearchReport) -> None:
    walk = FileWalker(query["root"], query["cwd"], query.get("unsearchable", ()))
    if query["mode"] == "names":
        _list_names(query["glob"], walk, report)
    else:
        search_contents(query, walk, report)
    if walk.skipped_ignored and not report.results:
        report.note("What .gitignore excludes was skipped. To search such a folder, name it.")
    if walk.skipped_unsearchable and not report.results:
        report.note("What permission rules restrict was skipped.")
    # How far the walk ran ahead of a search that stopped early must not show.
    if unreadable := report.unreadable + ([] if report.is_full else walk.unreadable):
        report.note(f"Could not read {len(unreadable):,}, such as {unreadable[0]}.")


def _list_names(pattern: str, walk: FileWalker, report: SearchReport) -> None:
    found = map(walk.name, sorted_paths(walk.folders([PathSelection(pattern)], links=True)))
    try:
        for name in found:
            report.add(walk.prefix + name)
    except ReportFull:
        total = report.results + 1 + sum(1 for _ in found)
        report.note(f"{report.results:,} of {total:,} files. Narrow the pattern or the path.")
    if not report.results:
        deeper = f" To look in subfolders too, use **/{pattern}." if "**" not in pattern else ""
        report.rows.append(f"No files match.{deeper}")
