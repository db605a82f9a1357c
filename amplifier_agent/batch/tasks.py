"""Tasks: the rows of a file, with the flags as their defaults, validated before anything runs."""

import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple

from amplifier_agent.app import SessionSpec
from amplifier_agent.batch.repositories import (
    find_commit,
    is_local,
    is_valid_ref,
    locate,
    public_name,
)
from amplifier_agent.batch.task_files import TaskRow, invalid_task
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json, dumps, loads
from amplifier_agent.core.text import one_line, well_formed

MAX_TASKS = 100_000
MAX_ID_CHARACTERS = 200

_TEXTS = ("id", "prompt", "repo", "ref", "model")
_LISTS = ("checks", "setup", "protect")
_LIMITS = ("max_turns", "max_cost", "max_time")
_CHECK_LIMITS = ("check_rounds", "check_timeout")
_FIELDS = (*_TEXTS, *_LISTS, *_LIMITS, *_CHECK_LIMITS, "max_tokens")
_BY_LETTERS = {name.replace("_", ""): name for name in _FIELDS}
_BY_LETTERS |= {"check": "checks", "repository": "repo"}


class BatchTask(NamedTuple):
    id: str
    prompt: str
    repo: str  # A real path, or a URL that may hold credentials.
    ref: str  # Of a local repository, always a commit's id.
    overrides: Json  # Its own checks, model and limits.
    fingerprint: str  # Of what is asked, not of the model or the limits.
    submodule_hosts: tuple[str, ...] = ()

    def spec(self, defaults: SessionSpec) -> SessionSpec:
        own, config = self.overrides, defaults.config
        provider = config.provider.with_settings(
            default_model=own.get("model"), max_tokens=own.get("max_tokens")
        )
        checks = {name: own[name] for name in (*_LISTS, *_CHECK_LIMITS) if name in own}
        return replace(
            defaults,
            config=config._replace(provider=provider),
            checks=defaults.checks._replace(**checks),
            **{name: own[name] for name in _LIMITS if name in own},
        )


def folder_name(task_id: str) -> str:
    """The id if it is safe as a folder's name and in a branch's, else one made from it."""
    is_plain = re.fullmatch(r"\w[\w.-]{0,99}", task_id, re.ASCII) and is_valid_ref(task_id)
    if is_plain and not task_id.lower().endswith((".json", ".jsonl", ".html")):
        return task_id
    words = re.findall(r"\w+", task_id[-60:], re.ASCII)
    return "-".join([*words, _digest(task_id)[:8]])


def load_tasks(
    path: str, rows: Iterable[TaskRow], defaults: Json, spec: SessionSpec, env: Mapping[str, str]
) -> list[BatchTask]:
    """`defaults` may have a prompt, a repo and a ref. A row that uses that prompt needs no id."""
    tasks: list[BatchTask] = []
    lines: dict[str, int] = {}  # By folder, as a file system that ignores case sees it.
    unnamed: dict[tuple[str, str | None], int] = {}
    commits: dict[tuple[str, str], str] = {}
    folder = os.path.dirname(os.path.abspath(path)) if os.path.isfile(path) else os.getcwd()
    for line, written in rows:
        try:
            if len(tasks) == MAX_TASKS:
                raise ValueError(f"a batch may have at most {MAX_TASKS:,} tasks")
            own = _read_fields(written)
            fields = defaults | own
            if "repo" in own and "id" not in own and "prompt" not in own:
                if (listed := (own["repo"].rstrip("/"), own.get("ref"))) in unnamed:
                    raise ValueError(f"this repository is on line {unnamed[listed]} too")
                unnamed[listed] = line
                fields["id"] = _name_after(public_name(own["repo"]), lines)
            task = _make_task(fields, folder if "repo" in own else os.getcwd(), spec, env)
            if first := lines.get(name := folder_name(task.id).lower()):
                raise ValueError(f"the id {task.id!r} is that of line {first} too, ignoring case")
            lines[name] = line
            if is_local(task.repo):
                key = task.repo, task.ref or "HEAD"
                commits[key] = commits.get(key) or find_commit(*key, env)
                if not commits[key]:
                    raise ValueError(f"{task.repo} has no commit {key[1]}")
                task = task._replace(ref=commits[key])
        except (ValueError, AgentError) as error:
            raise invalid_task(path, line, error) from None
        tasks.append(task)
    if not tasks:
        remedy = "A CSV file needs a row of names, such as id,prompt,repo, and rows below it."
        raise AgentError("argv_tasks_invalid", f"{path} has no tasks.", remedy)
    return tasks


def _make_task(fields: Json, folder: str, spec: SessionSpec, env: Mapping[str, str]) -> BatchTask:
    for name, flag in (("id", ""), ("prompt", "-p"), ("repo", "--repo")):
        if not fields.get(name):
            default = f", and {flag} gives no default" if flag else ""
            raise ValueError(f"the task has no {name}{default}")
    task_id, prompt, repo = (fields.pop(name) for name in ("id", "prompt", "repo"))
    if len(task_id) > MAX_ID_CHARACTERS or not task_id.isprintable():
        raise ValueError(f"an id must be one line of at most {MAX_ID_CHARACTERS} characters")
    if (ref := fields.pop("ref", "")) and not is_valid_ref(ref):
        raise ValueError(f"ref {one_line(ref, 100)!r} is not a branch, a tag or a commit's id")
    task = BatchTask(task_id, prompt, locate(repo, folder, env), ref, fields, "")
    checks = task.spec(spec).checks.with_variables({})
    # The repository as it was written, so that results stay valid when a folder is moved.
    asked = [prompt, os.path.normpath(public_name(repo)), ref]
    asked += (getattr(checks, name) for name in _LISTS)
    return task._replace(fingerprint=_digest(dumps(asked))[:16])


def _name_after(repo: str, taken: Mapping[str, int]) -> str:
    """The repository's last name, or all of it if an earlier one has that name."""
    name = re.split("[/:]", repo.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    whole = repo.rpartition("://")[2][-MAX_ID_CHARACTERS:]
    return name if name and folder_name(name).lower() not in taken else whole


def _read_fields(written: list[tuple[str, Any]]) -> Json:
    fields: Json = {}
    for key, value in written:
        letters = re.sub(r"[\s_-]", "", key).lower()
        if key.startswith("_") or letters == "notes":
            continue
        if not (name := _BY_LETTERS.get(letters)):
            known = f"The fields are {', '.join(_FIELDS)}; notes and those like _this are ignored"
            raise ValueError(f"there is no field {one_line(public_name(key), 60)!r}. {known}")
        if name in fields:
            raise ValueError(f"{name} is given twice")
        if value is None or (isinstance(value, str) and not value.strip()):
            fields[name] = None
        else:
            read = _text if name in _TEXTS else _lines if name in _LISTS else _number
            fields[name] = read(name, value)
    return {name: value for name, value in fields.items() if value is not None}


def _text(name: str, value: Any) -> str:
    text = str(value) if name == "id" and type(value) is int else value
    if not isinstance(text, str) or "\0" in text or well_formed(text) != text:
        raise ValueError(f"{name} must be text")
    return text.strip()


def _lines(name: str, value: Any) -> tuple[str, ...]:
    """As one script, several checks would pass whenever the last of them does."""
    if isinstance(value, str) and re.match(r"""\s*\[(["']|\]\s*$)""", value):
        try:
            value = loads(value)
        except ValueError:
            raise ValueError(f'{name} must be one to a line, or a list such as ["a"]') from None
    if isinstance(value, list):
        return tuple(_text(f"each of {name}", item) for item in value)
    return tuple(filter(None, map(str.strip, _text(name, value).split("\n"))))


def _number(name: str, value: Any) -> Decimal | int:
    text = str(value).strip()
    shown = repr(one_line(text, 40))
    if name == "max_cost":
        text = re.sub(r",(?=\d\d?$)", ".", text.strip("$ "))  # A decimal comma.
        if re.fullmatch(r"[0-9]{0,15}\.?[0-9]{1,15}", text) and Decimal(text):
            return Decimal(text)
        raise ValueError(f"max_cost is {shown}, but must be an amount of dollars, such as 0.50")
    least = 0 if name == "check_rounds" else 1
    if (whole := re.fullmatch(r"([0-9]{1,9})(\.0)?", text)) and int(whole[1]) >= least:
        return int(whole[1])
    raise ValueError(f"{name} is {shown}, but must be a whole number of at least {least}")


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
