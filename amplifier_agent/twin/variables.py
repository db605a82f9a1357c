"""The `${NAME}` references of a profile, and the secrets among their values."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.secrets import REDACTED, redact
from amplifier_agent.twin.records import EVERY_PORT

Variables = Mapping[str, str]

_REFERENCE = re.compile(r"\$\{([^${}\s]+)\}")
# As a host: not inside a longer name, and not as a folder in a path.
_LOOPBACK = re.compile(r"(?<![\w.-])(?<![^/]/)(?<!^/)(localhost|127\.0\.0\.1)(?![\w-]|\.\w)")
_SECRET_NAME = re.compile("TOKEN|KEY|SECRET|PASS|CREDENTIAL|AUTH", re.IGNORECASE)
_LOGIN = re.compile(r"(?<=://)[^/\s@]+(?=@)")
_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443, "wss": 443}


def substitute(text: str, variables: Variables) -> str:
    """One pass. An unknown name stays, for a shell to expand."""
    return _REFERENCE.sub(lambda found: variables.get(found[1], found[0]), text)


def references(text: str) -> list[str]:
    return _REFERENCE.findall(text)


def with_host_address(variables: Variables, host_address: str) -> dict[str, str]:
    return {name: _LOOPBACK.sub(host_address, value) for name, value in variables.items()}


def host_ports(texts: Iterable[str], variables: Variables) -> set[int]:
    """The ports of the host's loopback that the variables bring into these texts."""
    marked = with_host_address(variables, "\0")
    ports = set()
    for text in texts:
        pattern = r"(?:\b(https?|wss?)://(?:[^/\s@\0]{1,999}@)?)?\0(:\d{0,5})?"
        for scheme, port in re.findall(pattern, substitute(text, marked)):
            usual = EVERY_PORT if port else _DEFAULT_PORTS.get(scheme, EVERY_PORT)
            ports.add(int(port[1:]) if port[1:] else usual)
    return ports


def find_secrets(variables: Variables) -> list[str]:
    """Values whose name suggests a secret, and long ones that are neither a URL nor a path."""
    return [
        value
        for name, value in variables.items()
        if _SECRET_NAME.search(name) or (len(value) >= 16 and "/" not in value)
    ]


def redact_secrets(text: str, secrets: Sequence[str]) -> str:
    """`text` without the secrets, and without the credentials in any URL."""
    return _LOGIN.sub(REDACTED, redact(text, sorted(secrets, key=len, reverse=True), shortest=4))


@contextmanager
def redacting_errors(secrets: Sequence[str]) -> Iterator[None]:
    """Redact the secrets from any error. The list may grow inside the block."""
    try:
        yield
    except (AgentError, OSError) as error:
        failure = AgentError.wrap(error)
        remedy = failure.remediation and redact_secrets(failure.remediation, secrets)
        raise AgentError(failure.code, redact_secrets(failure.message, secrets), remedy) from None
