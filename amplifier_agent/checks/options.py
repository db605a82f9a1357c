"""What a checked run is asked to do."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import AgentError

PREFIX = "AMPLIFIER_AGENT_"
DEFAULT_ROUNDS = 3
DEFAULT_SECONDS = 1800
MAX_TASK_ATTEMPTS = 20

ISOLATIONS = ("namespaces", "landlock")
_SWITCHES = ("sandbox", "gate", "network", "outside_tools", "no_apply", "clean", "no_baseline")


class CheckOptions(NamedTuple):
    checks: Sequence[str] = ()
    check_rounds: int | None = None
    check_timeout: int | None = None
    sandbox: bool = False
    twin: str = ""  # A profile, or the id of a running twin.
    network: bool = False
    expose: Sequence[str] = ()
    outside_tools: bool = False
    no_apply: bool = False
    gate: bool = False
    scope_paths: Sequence[str] = ()
    setup: Sequence[str] = ()
    clean: bool = False
    protect: Sequence[str] = ()
    no_baseline: bool = False
    isolation: str = ""  # One of ISOLATIONS. Empty for the default.
    allow_hosts: Sequence[str] = ()
    hide: Sequence[str] = ()
    max_memory: int | str | None = None  # These three are parsed when the sandbox opens.
    max_processes: int | str | None = None
    max_disk: int | str | None = None
    attempts: int | None = None  # The default is one more than there are `attempt_models`.
    attempt_models: Sequence[str] = ()  # For the second attempt and later ones.
    parallel_attempts: bool = False

    @property
    def isolates(self) -> bool:
        return self.sandbox or bool(self.twin)

    @property
    def checks_in_twin(self) -> bool:
        """Rather than in a fresh machine: they may need its services. A bare image has none."""
        return bool(self.twin) and not self.twin.startswith("image:")

    @property
    def has_checks(self) -> bool:
        return bool(self.checks) or self.gate

    @property
    def is_checked(self) -> bool:
        return self.isolates or self.has_checks or bool(self.setup)

    def with_variables(self, env: Mapping[str, str]) -> "CheckOptions":
        """With the variables filling in what was not given, and validated."""
        models = [name.strip() for name in self.attempt_models] or _lines(env, "ATTEMPT_MODEL")
        whole = self._replace(
            attempts=_number(self.attempts, env, "ATTEMPTS", len(models) + 1),
            attempt_models=models,
            parallel_attempts=self.parallel_attempts or _switch(env, "PARALLEL_ATTEMPTS"),
            checks=self.checks or _lines(env, "CHECK"),
            check_rounds=_number(self.check_rounds, env, "CHECK_ROUNDS", DEFAULT_ROUNDS),
            check_timeout=_number(self.check_timeout, env, "CHECK_TIMEOUT", DEFAULT_SECONDS),
            twin=self.twin or ("" if self.sandbox else env.get(f"{PREFIX}TWIN", "").strip()),
            setup=self.setup or _lines(env, "SETUP"),
            protect=self.protect or _lines(env, "PROTECT"),
            expose=self.expose or _lines(env, "EXPOSE"),
            allow_hosts=self.allow_hosts or _lines(env, "ALLOW_HOST"),
            isolation=(self.isolation or env.get(f"{PREFIX}ISOLATION", "")).strip().lower(),
            hide=self.hide or _lines(env, "HIDE"),
            max_memory=_given_or_variable(self.max_memory, env, "MAX_MEMORY"),
            max_processes=_given_or_variable(self.max_processes, env, "MAX_PROCESSES"),
            max_disk=_given_or_variable(self.max_disk, env, "MAX_DISK"),
            scope_paths=self.scope_paths or _lines(env, "SCOPE_PATH"),
            **{name: getattr(self, name) or _switch(env, name.upper()) for name in _SWITCHES},
        )
        if problem := whole._problem() or whole._problem_with_attempts():
            remedy = f"Correct the flags, or the {PREFIX} variables that stand for them."
            raise AgentError("config_invalid_type", problem, remedy)
        return whole

    def _problem(self) -> str:
        if not all(check.strip() and "\0" not in check for check in self.checks):
            return "A check must be a command: an empty one could never fail."
        if not all(command.strip() and "\0" not in command for command in self.setup):
            return "--setup needs a command."
        if useless := [p for p in self.protect if _protects_nothing(p)]:
            return (
                f"--protect {useless[0][:100]!r} could match nothing. Write a gitignore pattern "
                "from the project's root, such as tests/ or /Makefile."
            )
        if (self.clean or self.protect) and not self.isolates:
            return "--clean and --protect need --sandbox or --twin."
        if (self.check_rounds or 0) < 0 or (self.check_timeout or 0) < 1:
            return "--check-rounds must be 0 or more, and --check-timeout 1 or more."
        if self.twin and self.network:
            return "--network is for --sandbox. A twin's profile decides on its network."
        if self.no_apply and not self.isolates:
            return "--no-apply needs --sandbox or --twin. Without one, edits are made in place."
        if (self.network or self.expose) and not self.isolates:
            return "--network and --expose need --sandbox."
        if (self.allow_hosts or self.hide) and (self.twin or not self.sandbox):
            return "--allow-host and --hide need --sandbox, and do not work with --twin."
        if self.isolation not in ("", *ISOLATIONS):
            return f"--isolation must be {' or '.join(ISOLATIONS)}."
        if self.isolation == "landlock" and (self.twin or not self.sandbox):
            return "--isolation landlock needs --sandbox, and does not work with --twin."
        if self.isolation == "landlock" and (self.allow_hosts or self.gate):
            return "--allow-host and --gate need namespaces, not --isolation landlock."
        if self.allow_hosts and self.network:
            return "--network opens every host, so it cannot be combined with --allow-host."
        if not all(glob.strip(" /") for glob in self.hide):
            return "--hide needs a pattern, such as .env or 'secrets/**'."
        if {self.max_memory, self.max_processes, self.max_disk} != {None} and not self.isolates:
            return "--max-memory, --max-processes and --max-disk need --sandbox or --twin."
        return "--scope-path needs --gate." if self.scope_paths and not self.gate else ""

    def _problem_with_attempts(self) -> str:
        attempts, models = self.attempts, self.attempt_models
        if not isinstance(attempts, int) or not 1 <= attempts <= MAX_TASK_ATTEMPTS:
            return f"--attempts must be from 1 to {MAX_TASK_ATTEMPTS}."
        if not all(models):
            return "--attempt-model needs a model's name."
        if len(models) >= attempts:
            return (
                "The first attempt uses --model, and each --attempt-model one more, "
                f"so --attempts must be at least {len(models) + 1}."
            )
        if attempts == 1 and self.parallel_attempts:
            return "--parallel-attempts needs --attempts 2 or more."
        if attempts == 1:
            return ""
        if not self.isolates:
            return "--attempts needs --sandbox or --twin. Without one, failed edits would stay."
        if not self.has_checks:
            return "--attempts needs --check or --gate, to tell which attempt passed."
        if self.parallel_attempts and self.isolation == "landlock":
            return "--parallel-attempts needs namespaces: under landlock, work is done in place."
        if self.parallel_attempts and self.gate:
            return "--parallel-attempts does not work with --gate, which keeps one receipt a task."
        return ""


def _protects_nothing(pattern: str) -> bool:
    has_dots = {".", ".."}.intersection(pattern.removeprefix("!").split("/"))
    return bool(has_dots) or not pattern.strip(" /") or pattern[0] in "# " or "\n" in pattern


def _lines(env: Mapping[str, str], name: str) -> list[str]:
    # As one script, several checks would pass whenever the last of them does.
    return [line.strip() for line in env.get(PREFIX + name, "").split("\n") if line.strip()]


def _given_or_variable(
    given: int | str | None, env: Mapping[str, str], name: str
) -> int | str | None:
    return (env.get(PREFIX + name, "").strip() or None) if given is None else given


def _switch(env: Mapping[str, str], name: str) -> bool:
    """A misspelt value must not mean a run without its sandbox."""
    word = env.get(PREFIX + name, "").strip()
    if (value := parse_bool(word or False)) is None:
        raise _wrong(name, word, "1 or 0")
    return value


def _number(given: int | None, env: Mapping[str, str], name: str, default: int) -> int:
    if given is not None:
        return given
    text = env.get(PREFIX + name, "").strip() or str(default)
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise _wrong(name, text, "a whole number")
    return int(text)


def _wrong(name: str, text: str, expected: str) -> AgentError:
    message = f"{PREFIX}{name} is {text[:100]!r}, but must be {expected}."
    return AgentError("config_invalid_type", message, "Correct it, or unset it.")
