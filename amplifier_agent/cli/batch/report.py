"""A batch's results as one HTML page. It has no scripts and fetches nothing."""

import heapq
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

from amplifier_agent.batch.output import PATCH, REPORT, BatchResults, replacing
from amplifier_agent.batch.tasks import folder_name
from amplifier_agent.cli.batch.progress import describe_cost, describe_status
from amplifier_agent.cli.formatting import format_duration
from amplifier_agent.cli.sessions.html_page import diff_block, escape, facts, page_start
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.program import read_data
from amplifier_agent.core.text import truncate_middle

MAX_SHOWN_DIFF_BYTES = 100 << 10
MAX_SHOWN_TOTAL_BYTES = 20 << 20
_CHARTED_TASKS = 200
_COLOURS = {"passed": "good", "unchanged": "same", "unchecked": "loose", "not run": "none"}
_LEGEND = {
    "passed": "passed with changes",
    "unchanged": "passed unchanged",
    "unchecked": "passed without a check",
    "failed": "ended in an error",
    "checks failed": "failed checks",
    "limit reached": "reached a limit",
}
_CHECK_CELLS = {True: '<b class="good">passed</b>', False: '<b class="bad">failed</b>'}


class _Summary(NamedTuple):
    id: str
    status: str
    cost: float
    milliseconds: int


def write_report(results: BatchResults) -> None:
    with replacing(f"{results.folder}/{REPORT}") as file:
        file.writelines(f"{part}\n" for part in _page(results))


def _page(results: BatchResults) -> Iterator[str]:
    rows, tokens, is_cost_known = [], 0, True
    for record in results.records():
        usage = record["usage"]
        cost = float(usage["cost"] or 0)
        rows.append(_Summary(record["id"], describe_status(record), cost, record["durationMs"]))
        tokens += usage["inputTokens"] + usage["outputTokens"]
        is_cost_known &= usage["cost"] is not None
    missing = [task_id for task_id in results.ids if task_id not in results.entries]
    passed = sum(entry.passed for entry in results.entries.values())
    spent = sum(results.costs().values(), Decimal())
    milliseconds = sum(row.milliseconds for row in rows)
    hours = milliseconds / 3_600_000
    yield page_start("Batch report", read_data("cli/batch/report.css").decode())
    totals = {
        "Tasks": f"{len(rows) + len(missing):,}",
        "Passed": f"{passed:,}",
        "Did not pass": f"{len(rows) - passed:,}",
        "Spent": f"${spent:,.{2 if spent >= 1 else 4}f}" if is_cost_known else "unknown",
        "Tokens": f"{tokens:,}",
        "Total task time": f"{hours:,.1f} h" if hours >= 2 else format_duration(milliseconds),
    }
    yield facts(totals)
    yield from _shares(Counter(row.status for row in rows) + Counter({"not run": len(missing)}))
    yield '<div class="charts">'
    yield from _chart("Cost", [(row.cost, f"${row.cost:.4f}", row) for row in rows])
    yield from _chart("Time", [(r.milliseconds, format_duration(r.milliseconds), r) for r in rows])
    yield '</div>\n<h2>Tasks</h2>\n<div class="row quiet"><span>Task</span><span>Status</span>'
    yield "<span>Checks passing</span><span>Files</span><span>Time</span><span>Cost</span></div>"
    room = MAX_SHOWN_TOTAL_BYTES
    for row in sorted(rows, key=lambda row: results.entries[row.id].passed):
        limit = min(MAX_SHOWN_DIFF_BYTES, max(room, 0))
        diff = results.read(row.id, PATCH, limit + 1)
        room -= len(diff)
        yield from _task(results.record(row.id), diff[:limit], len(diff) > limit)
    if missing:
        yield f'<h2>Not run</h2>\n<p class="quiet">{escape(", ".join(missing))}</p>'
    yield "</html>"


def _colour(status: str) -> str:
    return _COLOURS.get(status, "bad")


def _shares(counts: Counter[str]) -> Iterator[str]:
    order = ("good", "same", "loose", "bad", "none")
    shares = sorted(counts.items(), key=lambda share: order.index(_colour(share[0])))
    bars = (f'<i class="{_colour(status)}" style="flex:{count}"></i>' for status, count in shares)
    yield f'<div class="shares">{"".join(bars)}</div>\n<div class="legend">'
    for status, count in shares:
        yield f'<b class="{_colour(status)}">{count:,} {escape(_LEGEND.get(status, status))}</b>'
    yield "</div>"


def _chart(title: str, bars: list[tuple[float, str, _Summary]]) -> Iterator[str]:
    """A bar for each task, highest first, which links to it."""
    shown = heapq.nlargest(_CHARTED_TASKS, bars)
    if not (shown and shown[0][0]):
        return
    which = "each task" if len(shown) == len(bars) else f"the top {len(shown)} tasks"
    median = sorted(bars)[len(bars) // 2][1]
    yield f"<div><h2>{title} of {which}<small>highest {shown[0][1]}, median {median}</small></h2>"
    yield '<div class="chart">'
    for amount, label, row in shown:
        link = f'href="#task-{folder_name(row.id)}" title="{escape(row.id)}: {label}"'
        height = f"height:{100 * amount / shown[0][0]:.1f}%"
        yield f'<a class="{_colour(row.status)}" {link} style="{height}"></a>'
    yield "</div></div>"


def _task(record: Json, diff: bytes, is_truncated: bool) -> Iterator[str]:
    status, folder = describe_status(record), folder_name(record["id"])
    cells = (
        _checks_in_brief(record["checks"]),
        f"{len(record['files']):,}",
        format_duration(record["durationMs"]),
        describe_cost(record),
    )
    yield f'<details class="task" id="task-{folder}"><summary class="row">'
    yield f'<span>{escape(record["id"])}</span><b class="{_colour(status)}">{escape(status)}</b>'
    yield "".join(f"<span>{cell}</span>" for cell in cells) + "</summary>"
    known = {
        "Repository": record["repo"],
        "From commit": (record.get("baseCommit") or "")[:12],
        "Model": record.get("model"),
        "Attempts": len(record.get("attempts", ())),
        "Branch": (record.get("branch") or {}).get("name"),
    }
    yield facts({name: str(value) for name, value in known.items() if value})
    if error := record.get("error"):
        yield f'<p><b class="bad">{escape(error["message"])}</b></p>'
    yield from (f'<p class="quiet">{escape(text)}</p>' for text in record.get("warnings", ()))
    if record["checks"]:
        yield "<table><tr><th>Check<th>Before<th>After"
        for check in record["checks"]:
            before, after = (_CHECK_CELLS.get(check[k], "") for k in ("passedBefore", "passed"))
            yield f"<tr><td><code>{escape(check['command'])}</code><td>{before}<td>{after}"
        yield "</table>"
    outputs = (check.get("output", "").strip() for check in record["checks"])
    yield from (f"<pre>{escape(output)}</pre>" for output in outputs if output)
    yield f"<p>{escape(truncate_middle(record['reply'], 4000))}</p>"
    if diff:
        yield diff_block(diff.decode(errors="replace"))
    if is_truncated:
        yield '<p class="quiet">The diff is too long to show in full.</p>'
    if record.get("sessionId"):
        names = (PATCH, "trajectory.json")
        yield " &middot; ".join(f'<a href="{folder}/{name}">{name}</a>' for name in names)
    yield "</details>"


def _checks_in_brief(checks: list[Json]) -> str:
    """Such as "1 → 2 of 2": how many passed before the work, and after it."""
    if not checks:
        return ""
    before = [check["passedBefore"] for check in checks]
    arrow = "" if None in before else f"{before.count(True)} &rarr; "
    return f"{arrow}{[check['passed'] for check in checks].count(True)} of {len(checks)}"
