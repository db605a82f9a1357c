"""What the user picks in the editor: the mode, the model and the effort."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from amplifier_agent.app import SessionSpec, refuse_attempts
from amplifier_agent.bundle.manifest import manifest
from amplifier_agent.bundle.modes import find_mode, list_modes
from amplifier_agent.core.config import EFFORTS, PROVIDER_NAMES, ProviderChoice
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.files import write_atomic
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.core.network import Network
from amplifier_agent.providers.auth.credentials import all_credentials
from amplifier_agent.providers.endpoint import resolve_endpoint
from amplifier_agent.providers.listing import list_models
from amplifier_agent.providers.model import Model
from amplifier_agent.store.metadata import read_object

NO_MODE, DEFAULT_EFFORT = "none", "default"
OPTIONS_FILE, FORMAT = "editor-options.json", 1
_LISTING_SECONDS = 2


class SpecSource(NamedTuple):
    """What the command line and the user's files decide. Both functions raise `AgentError`."""

    env: Mapping[str, str]
    spec_for: Callable[[str], SessionSpec]  # A new session's, given its folder.
    # Given a provider's name, and a model or nothing for its default.
    provider_for: Callable[[SessionSpec, str, str], ProviderChoice]


class SessionOptions:
    """`spec` has the choices so far. A setter that raises `AgentError` has changed nothing."""

    def __init__(self, source: SpecSource, cwd: str) -> None:
        self._source, self._env = source, source.env
        self.spec = source.spec_for(cwd)
        refuse_attempts(self.spec.checks.with_variables(self._env))
        self._chosen: dict[str, str] = {}  # The options that were set during the session.
        self._models = self._known_models()
        self._use(self.spec.config.provider)
        self._set_mode(self.spec.mode or NO_MODE)
        self._modes = {NO_MODE: ("Default mode", "All tools are available.")} | {
            mode["name"]: (mode["name"].capitalize(), mode["description"])
            for mode in list_modes(cwd, self._env, lambda warning: None)
        }

    def set(self, option: str, value: str) -> None:
        setters = {"mode": self._set_mode, "model": self._set_model, "effort": self._set_effort}
        if option not in setters:
            remedy = f"The options are: {', '.join(setters)}."
            raise AgentError("argv_command", f"There is no option {option!r}.", remedy)
        setters[option](value)
        self._chosen[option] = self.model if option == "model" else value

    def save(self, folder: str) -> None:
        """Editors start the agent anew at will, and expect a session to be as they left it."""
        if self._chosen:
            record = {"format": FORMAT, "options": self._chosen.copy()}
            write_atomic(f"{folder}/{OPTIONS_FILE}", dumps(record).encode())

    def restore(self, folder: str, warn: Callable[[str], None]) -> None:
        record = read_object(f"{folder}/{OPTIONS_FILE}")
        stored = record.get("options") if record.get("format") == FORMAT else None
        for option, value in stored.items() if isinstance(stored, dict) else ():
            try:
                self.set(option, str(value))
            except AgentError as error:
                warn(f"The session's {option} was not restored. {error.message}")

    def follow_mode(self, name: str | None) -> None:
        """The model has entered this one."""
        self.spec, self._chosen["mode"] = replace(self.spec, mode=name), name or NO_MODE

    def use_settings_model(self) -> None:
        """After settings were trusted, which may name one."""
        if "model" not in self._chosen:
            self._use(self._source.spec_for(self.spec.cwd).config.provider)

    def modes(self) -> Json:
        modes = [{"id": k, "name": name, "description": d} for k, (name, d) in self._modes.items()]
        return {"currentModeId": self.spec.mode or NO_MODE, "availableModes": modes}

    def config_options(self) -> list[Json]:
        effort = self.spec.config.provider.config.get("reasoning_effort") or DEFAULT_EFFORT
        efforts = {level: f"{level.capitalize()} effort" for level in (DEFAULT_EFFORT, *EFFORTS)}
        efforts["none"] = "No thinking"
        modes = {key: name for key, (name, _) in self._modes.items()}
        return [
            _select("mode", "mode", self.spec.mode or NO_MODE, modes),
            _select("model", "model", self.model, {model: model for model in self._models}),
            _select("effort", "thought_level", str(effort), efforts),
        ]

    def _set_mode(self, name: str) -> None:
        mode = None
        if name != NO_MODE:
            mode = find_mode(name, self.spec.cwd, self._env, lambda warning: None).name
        self.spec = replace(self.spec, mode=mode)

    def _set_model(self, value: str) -> None:
        """As PROVIDER/NAME, or either of them alone."""
        provider, _, model = value.partition("/")
        if (provider := provider.lower()) not in PROVIDER_NAMES:
            provider, model = self.spec.config.provider.module, value
        self._use(self._source.provider_for(self.spec, provider, model))

    def _set_effort(self, level: str) -> None:
        if level not in (DEFAULT_EFFORT, *EFFORTS):
            levels = f"The levels are: {', '.join(EFFORTS)}."
            raise AgentError("argv_command", f"There is no effort level {level!r}.", levels)
        self._use(self.spec.config.provider, level)

    def _use(self, choice: ProviderChoice, effort: str | None = None) -> None:
        if effort := effort or self._chosen.get("effort"):  # It outlasts a change of model.
            others = {k: v for k, v in choice.config.items() if k != "reasoning_effort"}
            level = None if effort == DEFAULT_EFFORT else effort
            choice = choice._replace(config=others).with_settings(reasoning_effort=level)
        with Network(self._env) as network:
            model = Model(resolve_endpoint(choice, self._env), network, self._env, False)
        self.model, self.context_window = model.endpoint.origin, model.context_window
        self._models.setdefault(self.model)
        self.spec = replace(self.spec, config=self.spec.config._replace(provider=choice))

    def _known_models(self) -> dict[str, None]:
        """The usual models of each provider that is set up. A self-hosted server is asked."""
        current, names = self.spec.config.provider, list[str]()
        for access in all_credentials(self._env):
            vendor, is_current = access.vendor, access.vendor.name == current.module
            if is_current and vendor.needs == "url":
                models = [
                    m.id for m in list_models([current], self._env, _LISTING_SECONDS)[0].models
                ]
            elif is_current or access.is_set_up:
                models = [
                    vendor.default_model,
                    *manifest()["routing"].get(vendor.name, {}).values(),
                ]
            else:
                continue
            names += (f"{vendor.name}/{model}" for model in models)
        return dict.fromkeys(names)


def _select(option: str, category: str, current: str, names: Mapping[str, str]) -> Json:
    choices = {**names, current: names.get(current, current)}
    return {
        "id": option,
        "name": option.capitalize(),
        "category": category,
        "type": "select",
        "currentValue": current,
        "options": [{"value": value, "name": name} for value, name in choices.items()],
    }
