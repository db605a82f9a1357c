"""A provider's settings. Hosts often write numbers and booleans as strings."""

from collections.abc import Mapping
from typing import Any

from amplifier_agent.core.booleans import parse_bool
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json, loads


class ProviderOptions:
    """Where several keys are asked for, the first one that is set wins."""

    def __init__(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        self.given = {key: value for key, value in given.items() if value not in (None, "")}
        self._defaults = defaults

    def with_defaults(self, **defaults: Any) -> "ProviderOptions":
        return ProviderOptions(self.given, {**self._defaults, **defaults})

    def _find(self, keys: tuple[str, ...]) -> tuple[str, Any]:
        for layer in (self.given, self._defaults):
            for key in keys:
                if key in layer:
                    return key, layer[key]
        return keys[0], None

    def value(self, *keys: str) -> Any:
        return self._find(keys)[1]

    def text(self, *keys: str) -> str:
        key, value = self._find(keys)
        if isinstance(value, dict | list):
            raise invalid(key, "a string")
        return "" if value is None else str(value).strip()

    def flag(self, key: str, default: bool = False) -> bool:
        if not (word := self.text(key)):
            return default
        if (value := parse_bool(word)) is None:
            raise invalid(key, "true or false")
        return value

    def number(self, *keys: str) -> float | None:
        key, value = self._find(keys)
        if value is None:
            return None
        try:
            if 0 <= (number := float(value)) < 1e15:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
        raise invalid(key, "a number that is not negative")

    def integer(self, *keys: str) -> int | None:
        number = self.number(*keys)
        return None if number is None else int(number)

    def words(self, key: str) -> list[str]:
        value = self.value(key) or []
        items = value if isinstance(value, list) else str(value).split(",")
        return [str(item).strip() for item in items]

    def mapping(self, key: str) -> Json:
        value = self.value(key) or {}
        try:
            value = loads(value) if isinstance(value, str) else value
        except ValueError:
            value = None
        if not isinstance(value, dict):
            raise invalid(key, "an object")
        return value


def invalid(key: str, expected: str) -> AgentError:
    return AgentError(
        "provider_init_failed",
        f"provider.config.{key} must be {expected}.",
        "Correct it in the host config, or remove it to get the default.",
    )
