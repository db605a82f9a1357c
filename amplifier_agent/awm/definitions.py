"""A project's rules, tags, checks and gates, as its YAML files define them."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from amplifier_agent.awm.errors import INTERNAL_ERROR, INVALID_INPUT, NOT_FOUND, AwmError
from amplifier_agent.awm.file_schemas import FILES
from amplifier_agent.awm.paths import SOURCES, compile_glob
from amplifier_agent.awm.runner import Invocation
from amplifier_agent.awm.settings import AwmSettings
from amplifier_agent.awm.tags import Tags
from amplifier_agent.awm.tree import file_state
from amplifier_agent.awm.values import digest
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.validation import Location, ValidationError

DEFAULT_TIMEOUT = 300


class SelectionContext(NamedTuple):
    phase: str
    tags: Sequence[str]
    files: Sequence[str]


class Selector(NamedTuple):
    always_run: bool = False
    phases: Collection[str] = ()
    tags_any: Collection[str] = ()
    changed_paths_any: Collection[str] = ()

    def reasons(self, selection_context: SelectionContext) -> list[str]:
        """Why this selector matches. Empty if it does not, or if it has no conditions."""
        if self.always_run:
            return ["always_run=true"]
        reasons = []
        if self.phases:
            if selection_context.phase not in self.phases:
                return []
            reasons.append(f"phase={selection_context.phase}")
        if self.tags_any:
            if not (tags := [tag for tag in self.tags_any if tag in selection_context.tags]):
                return []
            reasons.append(f"tags_any matched {', '.join(tags)}")
        if self.changed_paths_any:
            globs = map(compile_glob, self.changed_paths_any)
            hits = (
                path for glob in globs for path in selection_context.files if glob.fullmatch(path)
            )
            if not (path := next(hits, None)):
                return []
            reasons.append(f"changed_paths_any matched {path}")
        return reasons


class RuleDefinition(NamedTuple):
    id: str
    source: str
    summary: str
    content: str
    enforcement: str
    tags: list[str]

    @property
    def address(self) -> str:
        return f"{self.source}#{self.id}"


class CheckDefinition(NamedTuple):
    id: str
    summary: str
    command: Invocation
    selector: Selector
    exit_code: int

    @property
    def hash(self) -> str:
        """Covers all that decides whether the check passes."""
        return f"sha256:{digest(self.id, self.command, self.exit_code)}"


class GateDefinition(NamedTuple):
    key: str
    summary: str = ""
    selector: Selector = Selector()
    source: str = ""
    command: Invocation | None = None
    scripts: Mapping[str, str] = {}  # The state of each file that the command names.
    max_attempts: int = 0
    skip_if_passed: bool = True

    def applies(self, selection_context: SelectionContext) -> bool:
        return not any(self.selector) or bool(self.selector.reasons(selection_context))


class Definitions:
    """Each file is read once, when first needed, so an error affects only what uses that file.

    `files` names another file for any of the kinds "rules", "tags", "tests" and "workflows".
    """

    def __init__(self, settings: AwmSettings, files: Mapping[str, str] | None = None) -> None:
        self._settings = settings
        self.root = root = settings.root
        self._named = {
            kind: os.path.relpath(os.path.join(root, path), root)
            for kind, path in (files or {}).items()
        }
        self._found: dict[str, list[str]] = {}

    def load(self) -> "Definitions":
        """Read everything now. No later edit of a file then has any effect on this object."""
        _ = self.tags, self.rules, self.checks, self.gates
        return self

    def reloaded(self) -> "Definitions":
        """A new instance that reads the same files again."""
        return Definitions(self._settings, self._named)

    def locations(self, kind: str) -> tuple[str, ...]:
        return (self._named[kind],) if kind in self._named else SOURCES[kind]

    def sources(self, kind: str) -> list[str]:
        """The files in use. Rules come from every location, other kinds from the first."""
        if kind not in self._found:
            found = [p for p in self.locations(kind) if os.path.lexists(os.path.join(self.root, p))]
            self._found[kind] = found if kind == "rules" else found[:1]
        return self._found[kind]

    @cached_property
    def tags(self) -> Tags:
        files = self._read("tags").values()
        return Tags({tag: names for f in files for tag, names in f["canonical_tags"].items()})

    @cached_property
    def rules(self) -> list[RuleDefinition]:
        files = self._read("rules").items()
        rules = (self._rule(entry, source) for source, file in files for entry in file["rules"])
        return [rule for _, rule in sorted({rule.address: rule for rule in rules}.items())]

    @cached_property
    def checks(self) -> list[CheckDefinition]:
        checks = [
            CheckDefinition(
                entry["id"],
                entry["summary"],
                _invocation(entry["command"], file["defaults"]),
                self._selector(entry["select"]),
                entry["expected"]["exit_code"],
            )
            for file in self._read("tests").values()
            for entry in file["tests"]
        ]
        return sorted(checks, key=lambda check: check.id)

    @cached_property
    def gates(self) -> list[GateDefinition]:
        return [
            self._gate(entry, source)
            for source, file in self._read("workflows").items()
            for entry in file["completion"]["required_tasks"]
        ]

    def _rule(self, entry: Json, source: str) -> RuleDefinition:
        summary = entry.get("summary") or entry.get("title") or entry["content"]
        level = entry["enforcement"]
        tags = [*entry["tags"], "rule", "canonical-rule", f"enforcement-{level}"]
        name = entry.get("id") or f"rule-{digest(entry)[:16]}"
        content = entry.get("content") or summary
        return RuleDefinition(name, source, summary, content, level, self.tags.normalize(tags))

    def _selector(self, select: Json) -> Selector:
        written = select.get("tags_any", ())
        tags = {*self.tags.normalize(written), *self._own_tags.normalize(written)}
        return Selector(**select)._replace(tags_any=sorted(tags))

    @cached_property
    def _own_tags(self) -> Tags:
        """Naming another tags file must not exempt a task from a gate that is selected by tag."""
        return Definitions(self._settings).tags if "tags" in self._named else self.tags

    def _gate(self, entry: Json, source: str) -> GateDefinition:
        gate = GateDefinition(
            entry["key"], entry.get("summary", ""), self._selector(entry["select"]), source
        )
        if "run" not in entry:
            return gate
        command = _invocation(entry["run"], {})
        named = {w: os.path.join(self.root, command.cwd, w) for w in command.argv if "/" in w}
        files = {w: os.path.realpath(path) for w, path in named.items() if os.path.isfile(path)}
        return gate._replace(
            command=command,
            scripts={word: file_state(path) for word, path in files.items()},
            max_attempts=entry.get("max_attempts", 0),
            skip_if_passed=entry.get("rerun_requires_new_fingerprint", True),
        )

    def _read(self, kind: str) -> dict[str, Json]:
        if kind in self._named and not self.sources(kind):
            raise AwmError(NOT_FOUND, f"The {kind} file {self._named[kind]} does not exist.")
        if kind not in self._named:
            for source in self.sources(kind):
                self._settings.require_access(source)
        return {source: _read_file(self.root, source, kind) for source in self.sources(kind)}


def _invocation(command: Json, defaults: Json) -> Invocation:
    return Invocation(
        command["argv"],
        command.get("cwd") or defaults.get("cwd", "."),
        command.get("env", {}),
        command.get("timeout_sec") or defaults.get("timeout_sec") or DEFAULT_TIMEOUT,
    )


def _read_file(root: str, source: str, kind: str) -> Json:
    from amplifier_agent.core.user_yaml import MAX_BYTES, YamlError, parse_yaml

    # The codes are those that callers of awm.v1 expect for each file.
    code = INVALID_INPUT if kind in ("tests", "workflows") else INTERNAL_ERROR
    try:
        with open(os.path.join(root, source), "rb") as file:
            document = parse_yaml(file.read(MAX_BYTES + 1))
        value = {} if document.value is None else document.value
        return FILES[kind].read(value, Location((), document.spellings))
    except OSError as error:
        raise AwmError(code, f"{source} cannot be read: {error.strerror}") from error
    except YamlError as error:
        raise AwmError(code, f"{source}{', ' if error.line else ': '}{error}") from error
    except ValidationError as error:
        raise AwmError(code, f"{source}, line {document.line_of(error.path)}: {error}") from error
