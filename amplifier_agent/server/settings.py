"""What a server is started with."""

from dataclasses import dataclass, field

VARIABLE_PREFIX = "AMPLIFIER_AGENT_HTTP_"
KEY_VARIABLE = f"{VARIABLE_PREFIX}API_KEY"

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 9099
DEFAULT_KEY = "local-dev-secret"
DEFAULT_MODEL_ID = "amplifier"
DEFAULT_LOG_LEVEL = "info"
LOG_LEVELS = ("debug", "info", "warning", "error", "critical")


@dataclass(frozen=True)
class ServerSettings:
    """The fields are named as in the state file."""

    host: str
    port: int
    api_key: str = field(repr=False)
    workspace: str
    host_config_path: str | None
    cwd: str
    model_id: str
    log_level: str

    @property
    def url(self) -> str:
        """Where a client on this machine finds the server."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"http://[{host}]:{self.port}/v1" if ":" in host else f"http://{host}:{self.port}/v1"
