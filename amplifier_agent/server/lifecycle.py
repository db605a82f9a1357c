"""A server from its start to the signal that ends it."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from amplifier_agent import __version__
from amplifier_agent.core.cancel import raise_on_signals
from amplifier_agent.core.config import load_config
from amplifier_agent.core.errors import AgentError, Terminated, describe_os_error
from amplifier_agent.core.secrets import REDACTED
from amplifier_agent.core.text import printable
from amplifier_agent.server.app_state import AppState
from amplifier_agent.server.catalog import ModelCatalog
from amplifier_agent.server.http_server import HttpServer
from amplifier_agent.server.log import log, start_logging
from amplifier_agent.server.reasoning import ReasoningCache
from amplifier_agent.server.routes import RequestHandler
from amplifier_agent.server.settings import KEY_VARIABLE, ServerSettings
from amplifier_agent.server.state import ServerState, StateFile
from amplifier_agent.server.turns import RunningTurns

_GRACE_SECONDS = 4  # `serve stop` waits five.


def serve(settings: ServerSettings, show_key: bool) -> None:
    """Returns after SIGTERM or SIGHUP, which are a server's ordinary end."""
    raise_on_signals()
    start_logging(settings.log_level)
    with suppress(Terminated):
        env = _environment_without(settings.api_key)
        config = load_config(settings.host_config_path, {})
        with HttpServer(settings) as server:
            settings = replace(settings, port=server.port)
            app = AppState(
                settings, config, env, ModelCatalog(config, env), RunningTurns(), ReasoningCache()
            )
            _serve_forever(server, app, show_key)


def _serve_forever(server: HttpServer, app: AppState, show_key: bool) -> None:
    # The command line defers garbage collection, which suits only a short-lived process.
    gc.freeze()
    gc.set_threshold(2000)
    server.RequestHandlerClass = partial(RequestHandler, app)
    server.server_activate()
    with _state_file(app):
        try:
            print(printable(_banner(app, show_key)), file=sys.stderr, flush=True)
            server.serve_forever()
        finally:
            server.server_close()
            app.turns.close(_GRACE_SECONDS)


def _environment_without(key: str) -> dict[str, str]:
    """The environment for commands. A short key may equal some other value by chance."""
    return {
        name: value
        for name, value in os.environ.items()
        if name != KEY_VARIABLE and not (len(key) >= 12 and key in value)
    }


@contextmanager
def _state_file(app: AppState) -> Iterator[None]:
    file, state = StateFile(app.env), ServerState.of_this_process(app.settings, app.catalog.summary)
    with suppress(AgentError, OSError):
        if (other := file.read()) and other.is_running():
            log.warning(f"`serve stop` will no longer find the server with pid {other.pid}.")
    try:
        try:
            file.write(state)
        except OSError as error:
            log.warning(f"`serve stop` will not find this server. {describe_os_error(error)}")
        yield
    finally:
        with suppress(OSError):
            file.remove(state)


def _banner(app: AppState, show_key: bool) -> str:
    settings = app.settings
    rows = {
        "API key": settings.api_key if show_key else REDACTED,
        "Model id": settings.model_id,
        "Models": ", ".join(f"{count} of {name}" for name, count in app.catalog.summary.items()),
        "Directory": settings.cwd,
        "Workspace": settings.workspace,
    }
    title = f"amplifier-agent {__version__} is bound to {settings.host} and serves {settings.url}"
    return "\n".join([title, *(f"  {name + ':':<11}{value}" for name, value in rows.items())])
