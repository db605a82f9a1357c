"""`--predictions`: the patches in the format that SWE-bench's grader reads."""

import os
import re
from contextlib import suppress

from amplifier_agent.batch.output import PATCH, BatchResults, replacing
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps


def check_predictions_path(path: str, out: str) -> None:
    """Earlier predictions are replaced, and no other file is."""
    folder, name = os.path.split(path)
    if folder == out and name in ("batch.json", "results.jsonl", "spent.jsonl", "report.html"):
        problem = "is one of the batch's own files"
    elif os.path.lexists(path) and not _holds_predictions(path):
        problem = "exists, and does not hold predictions"
    elif folder != out and not (os.path.isdir(folder) and os.access(folder, os.W_OK)):
        problem = "is not in a folder that can be written to"
    else:
        return
    raise AgentError(
        "argv_destination_invalid", f"--predictions: {path} {problem}.", "Name another."
    )


def write_predictions(path: str, results: BatchResults) -> None:
    """Failed work is included, since the grader has tests of its own."""
    is_list = path.endswith(".json")
    with replacing(path) as file:
        file.write("[\n" if is_list else "")
        for number, record in enumerate(results.records()):
            prediction = {
                "instance_id": record["id"],
                "model_name_or_path": record.get("model") or "amplifier-agent",
                "model_patch": _text_files_only(results.read(record["id"], PATCH)),
            }
            file.write(f"{',' if is_list and number else ''}{dumps(prediction)}\n")
        file.write("]\n" if is_list else "")


def _holds_predictions(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(4096)
    return b'"model_name_or_path"' in start or not start.strip(b"[] \n")


def _text_files_only(patch: bytes) -> str:
    """The grader takes a string, and one file that it cannot apply spoils the whole patch."""
    kept = []
    for part in re.split(rb"(?m)^(?=diff --git )", patch):
        with suppress(UnicodeDecodeError):
            if b"\nGIT binary patch\n" not in part:
                kept.append(part.decode())
    return "".join(kept)
