"""What the four YAML files may hold."""

from collections.abc import Callable

from amplifier_agent.awm.paths import clean_folder, clean_path
from amplifier_agent.awm.payloads import KEY, PHASE, SUMMARY
from amplifier_agent.awm.shapes import (
    Choice,
    Field,
    Many,
    Place,
    Record,
    Switch,
    Table,
    Text,
    Whole,
    lower,
)
from amplifier_agent.core.jsonio import Json

_LONG = 100_000
_TAG = Text(128, tidy=lower)
_FOLDER = Field(Text(tidy=clean_folder))
_SECONDS = Field(Whole(0, 86_400))


def _always_run_alone(select: Json, place: Place) -> None:
    if select.get("always_run"):
        alone = sum(map(bool, select.values())) == 1
        place.at("always_run").require(alone, "cannot be combined with other selectors")


def _options_need_run(gate: Json, place: Place) -> None:
    for option in ("max_attempts", "rerun_requires_new_fingerprint"):
        place.at(option).require("run" in gate or option not in gate, "needs a `run` block")


def _unique_ids(name: str) -> Callable[[Json, Place], None]:
    def check(file: Json, place: Place) -> None:
        seen = set()
        for index, entry in enumerate(file[name]):
            if identifier := entry.get("id"):
                here = place.at(name).at(index).at("id")
                here.require(identifier not in seen, f"repeats the id {identifier!r}")
                seen.add(identifier)

    return check


def _version(kind: str) -> dict[str, Field]:
    return {"version": Field(Choice((f"awm.{kind}.v1",)), required=True)}


_SELECT = Record(
    {
        "always_run": Field(Switch()),
        "phases": Field(Many(PHASE)),
        "tags_any": Field(Many(_TAG)),
        "changed_paths_any": Field(Many(Text(tidy=clean_path))),
    },
    rule=_always_run_alone,
)
_COMMAND = Record(
    {
        "argv": Field(Many(Text(_LONG, tidy=str), may_be_empty=False), required=True),
        "cwd": _FOLDER,
        "timeout_sec": _SECONDS,
        "env": Field(Table(Text(256, "[^=]+"), Text(_LONG, tidy=str, may_be_empty=True), 64)),
    }
)
_RULE = Record(
    {
        "id": Field(Text(128, "[A-Za-z0-9._:-]{1,128}")),
        "summary": Field(Text(_LONG)),
        "title": Field(Text(_LONG)),
        "content": Field(Text(_LONG)),
        "enforcement": Field(Choice(("hard", "soft")), default="hard"),
        "tags": Field(Many(_TAG), default=[]),
    },
    any_of=("summary", "title", "content"),
)
_TEST = Record(
    {
        "id": Field(Text(128, "[a-z0-9][a-z0-9._-]{0,127}", lower), required=True),
        "summary": Field(SUMMARY, required=True),
        "command": Field(_COMMAND, required=True),
        "select": Field(_SELECT, default={}),
        "expected": Field(Record({"exit_code": Field(Whole(0, 255), default=0)}), default={}),
    }
)
_GATE = Record(
    {
        "key": Field(KEY, required=True),
        "summary": Field(SUMMARY),
        "select": Field(_SELECT, default={}),
        "run": Field(_COMMAND),
        "max_attempts": Field(Whole(1, 16)),
        "rerun_requires_new_fingerprint": Field(Switch()),
    },
    rule=_options_need_run,
)
_COMPLETION = Record({"required_tasks": Field(Many(_GATE, 128), default=[])})

FILES = {
    "tags": Record(
        _version("tags") | {"canonical_tags": Field(Table(_TAG, Many(_TAG), 10_000), default={})}
    ),
    "rules": Record(
        _version("rules") | {"rules": Field(Many(_RULE, 10_000), default=[])},
        rule=_unique_ids("rules"),
    ),
    "tests": Record(
        _version("tests")
        | {
            "defaults": Field(Record({"cwd": _FOLDER, "timeout_sec": _SECONDS}), default={}),
            "tests": Field(Many(_TEST, 512), default=[]),
        },
        rule=_unique_ids("tests"),
    ),
    "workflows": Record(_version("workflows") | {"completion": Field(_COMPLETION, default={})}),
}
