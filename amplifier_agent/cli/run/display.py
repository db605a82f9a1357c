"""A turn's events on stderr, as lines of text or of JSON."""

import sys
from argparse import Namespace
from contextlib import suppress

from amplifier_agent.core.events import Listener
from amplifier_agent.core.jsonio import Json, dumps, dumps_readable
from amplifier_agent.core.text import one_line
from amplifier_agent.protocol.events import JsonEventEncoder, event_line
from amplifier_agent.protocol.version import SDK_VERSION, protocol_version

_WIDTH = 200


def make_display(flags: Namespace) -> Listener:
    if flags.display == "ndjson":
        show = _show_short_json if protocol_version() == SDK_VERSION else _show_json
        return JsonEventEncoder(show, flags.session_id or "")
    if flags.quiet:
        return lambda entry: None
    return JsonEventEncoder(
        _TextDisplay(flags.verbose or flags.debug, flags.debug), flags.session_id or ""
    )


def _write(line: str) -> None:
    with suppress(OSError):  # A host that stops listening still wants its result.
        sys.stderr.write(f"{line}\n")


def _show_json(kind: str, fields: Json) -> None:
    _write(event_line(kind, fields))


def _show_short_json(kind: str, fields: Json) -> None:
    from amplifier_agent.protocol.line_limit import short_lines

    for line in short_lines(kind, fields):
        _write(line)


class _TextDisplay:
    """Gathers streamed text into whole lines, since a line for each token is unreadable."""

    def __init__(self, verbose: bool, debug: bool) -> None:
        self._verbose = verbose
        self._debug = debug
        self._unfinished: dict[str, str] = {}  # By the label that its line will get.

    def __call__(self, kind: str, fields: Json) -> None:
        is_verdict = fields.keys() & {"check", "changes", "attemptStatus"}
        if kind.startswith(("thinking/", "progress")) and not (self._verbose or is_verdict):
            return
        agent = f"({one_line(fields['agentName'], 40)}) " if "agentName" in fields else ""
        attempt = f"(attempt {fields['attempt']}) " if "attempt" in fields else ""
        label = f"[{kind}] {attempt}{agent}"
        if self._debug:
            _write(f"{label}{_summary(kind, fields)} {dumps(fields)}")
        elif kind.endswith("/delta"):
            *lines, rest = (self._unfinished.pop(label, "") + fields["text"]).split("\n")
            if len(rest) > 10 * _WIDTH:
                lines, rest = [*lines, rest], ""
            self._unfinished[label] = rest
            for line in lines:
                _show_text(label, line)
        else:
            for earlier in list(self._unfinished):
                _show_text(earlier, self._unfinished.pop(earlier))
            _write(label + _summary(kind, fields))
            for file in fields.get("changes", {}).get("files", ()):
                _show_text(label, file)


def _show_text(label: str, line: str) -> None:
    if line.strip():
        _write(label + one_line(line, 20 * _WIDTH))


def _summary(kind: str, fields: Json) -> str:
    if kind == "tool/started":
        return one_line(f"{fields['name']} {dumps_readable(fields['args'])}", _WIDTH)
    if kind == "tool/completed":
        return one_line(f"{fields['name']} ({fields['durationMs']} ms) {fields['result']}", _WIDTH)
    if kind == "usage":
        cost = f", ${fields['cost']}" if "cost" in fields else ""
        return f"{fields['inputTokens']} tokens in, {fields['outputTokens']} out{cost}"
    if kind == "error":
        note = "warning, " if fields["recoverable"] else ""
        return one_line(f"{note}{fields['code']}: {fields['message']}", 10 * _WIDTH)
    return one_line(fields.get("text") or fields.get("message", ""), _WIDTH)
