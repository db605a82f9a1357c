"""Task files as rows: JSON lines, CSV as spreadsheets save it, or a list of repositories."""

import csv
import io
import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from amplifier_agent.core.errors import AgentError

MAX_TASK_FILE_BYTES = 64 << 20


class TaskRow(NamedTuple):
    line: int
    fields: list[tuple[str, Any]]  # Names as they were written. A blank cell has the value None.


def invalid_task(path: str, line: int, problem: object, remedy: str = "") -> AgentError:
    message = f"{path}, line {line}: {str(problem).rstrip('.')}."
    return AgentError("argv_tasks_invalid", message, f"{remedy} No task was started.".strip())


def read_rows(path: str) -> Iterator[TaskRow]:
    text = _read(path)
    is_json = re.match(r"\s*[{\[]", text) or path.lower().endswith((".json", ".jsonl"))
    return _json_rows(text, path) if is_json else _csv_rows(text, path)


def read_repository_list(path: str) -> Iterator[TaskRow]:
    for number, line in enumerate(_read(path).split("\n"), 1):
        if repo := re.split(r"(?:^|\s)#", line)[0].strip():
            yield TaskRow(number, [("repo", repo)])


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TASK_FILE_BYTES + 1)
        if len(data) > MAX_TASK_FILE_BYTES:
            reason = f"it is larger than the limit of {MAX_TASK_FILE_BYTES >> 20} MiB"
        elif b"\0" in data:
            reason = "it is a workbook or another binary file, or saved as UTF-16"
        else:
            return data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        reason = str(error.strerror)
    except UnicodeDecodeError as error:
        reason = f"line {len(error.object[: error.start + 1].splitlines())} is not UTF-8"
    remedy = 'Name a text file in UTF-8. In a spreadsheet, save as "CSV UTF-8".'
    raise AgentError("argv_tasks_invalid", f"Cannot read {path}: {reason}.", remedy)


def _json_rows(text: str, path: str) -> Iterator[TaskRow]:
    """An object may span lines, and all of them may be in one array."""
    decoder = json.JSONDecoder(object_pairs_hook=lambda pairs: TaskRow(0, pairs))
    next_value = re.compile(r"[^\s,\[\]]")
    remedy = 'Write each task as {"id": "...", "prompt": "...", "repo": "..."}.'
    line, start, end = 1, 0, 0
    while found := next_value.search(text, end):
        line, start = line + text.count("\n", start, found.start()), found.start()
        try:
            row, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            raise invalid_task(path, line, f"this is not valid JSON ({error})", remedy) from None
        if not isinstance(row, TaskRow):
            raise invalid_task(path, line, "this is not a JSON object", remedy)
        yield row._replace(line=line)


def _csv_rows(text: str, path: str) -> Iterator[TaskRow]:
    text = re.sub(r"\A(?i:sep)=.\n", "\n", text)  # Excel's hint. The header shows the same.
    first = re.search(r".*\w.*", text[:100_000])
    delimiter = max(",;\t", key=(first[0] if first else "").count)
    csv.field_size_limit(MAX_TASK_FILE_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True, skipinitialspace=True)
    remedy = f'Put a cell that holds {delimiter!r} or " in quotes, and double each " inside it.'
    header: list[str] = []
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not header:
                header = cells
                if not {"id", "repo", "repository"}.intersection(map(str.lower, header)):
                    problem = "the first row must name the columns, such as id,prompt,repo"
                    raise invalid_task(path, line, problem, "A list of repositories needs --repos.")
            elif any(cells):
                names = header + [""] * len(cells)
                cells += [""] * (len(header) - len(cells))
                named = list(zip(names, cells, strict=False))
                if any(cell and not name for name, cell in named):
                    raise invalid_task(path, line, "a cell is in a column with no name", remedy)
                yield TaskRow(line, [(name, cell or None) for name, cell in named if name])
            line = reader.line_num + 1
    except csv.Error as error:
        raise invalid_task(path, line, f"this is not valid CSV ({error})", remedy) from None
