"""What the four YAML files may hold."""

from collections.abc import Callable

from amplifier_agent.awm.paths import clean_folder, clean_path
from amplifier_agent.awm.payloads import KEY, PHASE, SUMMARY
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.validation import (
    Boolean,
    Choice,
    Field,
    Integer,
    ListOf,
    Location,
    MapOf,
    Record,
    String,
    lower,
)

_LONG = 100_000
_MAX_CHECKS, _MAX_GATES, _MAX_RULES_OR_TAGS, _MAX_VARIABLES = 512, 128, 10_000, 64
_MAX_SECONDS = 86_400
_TAG = String(128, normalize=lower)
_FOLDER = Field(String(normalize=clean_folder))
_SECONDS = Field(Integer(0, _MAX_SECONDS))


def _always_run_alone(select: Json, location: Location) -> None:
    if select.get("always_run"):
        alone = sum(map(bool, select.values())) == 1
        location.at("always_run").require(alone, "cannot be combined with other selectors")


def _options_need_run(gate: Json, location: Location) -> None:
    for option in ("max_attempts", "rerun_requires_new_fingerprint"):
        location.at(option).require("run" in gate or option not in gate, "needs a `run` block")


def _unique_ids(name: str) -> Callable[[Json, Location], None]:
    def check(file: Json, location: Location) -> None:
        seen = set()
        for index, entry in enumerate(file[name]):
            if identifier := entry.get("id"):
                here = location.at(name).at(index).at("id")
                here.require(identifier not in seen, f"repeats the id {identifier!r}")
                seen.add(identifier)

    return check


def _version(kind: str) -> dict[str, Field]:
    return {"version": Field(Choice((f"awm.{kind}.v1",)), required=True)}


_SELECT = Record(
    {
        "always_run": Field(Boolean()),
        "phases": Field(ListOf(PHASE)),
        "tags_any": Field(ListOf(_TAG)),
        "changed_paths_any": Field(ListOf(String(normalize=clean_path))),
    },
    rule=_always_run_alone,
)
_COMMAND = Record(
    {
        "argv": Field(ListOf(String(_LONG, normalize=str), allow_empty=False), required=True),
        "cwd": _FOLDER,
        "timeout_sec": _SECONDS,
        "env": Field(
            MapOf(
                String(256, "[^=]+"), String(_LONG, normalize=str, allow_empty=True), _MAX_VARIABLES
            )
        ),
    }
)
_RULE = Record(
    {
        "id": Field(String(128, "[A-Za-z0-9._:-]{1,128}")),
        "summary": Field(String(_LONG)),
        "title": Field(String(_LONG)),
        "content": Field(String(_LONG)),
        "enforcement": Field(Choice(("hard", "soft")), default="hard"),
        "tags": Field(ListOf(_TAG), default=[]),
    },
    any_of=("summary", "title", "content"),
)
_TEST = Record(
    {
        "id": Field(String(128, "[a-z0-9][a-z0-9._-]{0,127}", lower), required=True),
        "summary": Field(SUMMARY, required=True),
        "command": Field(_COMMAND, required=True),
        "select": Field(_SELECT, default={}),
        "expected": Field(Record({"exit_code": Field(Integer(0, 255), default=0)}), default={}),
    }
)
_GATE = Record(
    {
        "key": Field(KEY, required=True),
        "summary": Field(SUMMARY),
        "select": Field(_SELECT, default={}),
        "run": Field(_COMMAND),
        "max_attempts": Field(Integer(1, 16)),
        "rerun_requires_new_fingerprint": Field(Boolean()),
    },
    rule=_options_need_run,
)
_COMPLETION = Record({"required_tasks": Field(ListOf(_GATE, _MAX_GATES), default=[])})

FILES = {
    "tags": Record(
        _version("tags")
        | {"canonical_tags": Field(MapOf(_TAG, ListOf(_TAG), _MAX_RULES_OR_TAGS), default={})}
    ),
    "rules": Record(
        _version("rules") | {"rules": Field(ListOf(_RULE, _MAX_RULES_OR_TAGS), default=[])},
        rule=_unique_ids("rules"),
    ),
    "tests": Record(
        _version("tests")
        | {
            "defaults": Field(Record({"cwd": _FOLDER, "timeout_sec": _SECONDS}), default={}),
            "tests": Field(ListOf(_TEST, _MAX_CHECKS), default=[]),
        },
        rule=_unique_ids("tests"),
    ),
    "workflows": Record(_version("workflows") | {"completion": Field(_COMPLETION, default={})}),
}
