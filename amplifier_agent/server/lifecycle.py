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
from amplifier_agent.server.catalog import Catalog
from amplifier_agent.server.listener import Listener
from amplifier_agent.server.log import log, start_logging
from amplifier_agent.server.reasoning import Reasoning
from amplifier_agent.server.routes import Routes
from amplifier_agent.server.settings import KEY_VARIABLE, Settings
from amplifier_agent.server.state import State, StateFile
from amplifier_agent.server.turns import Turns

_GRACE_SECONDS = 4  # `serve stop` waits five.


def serve(settings: Settings, show_key: bool) -> None:
    """Returns after SIGTERM or SIGHUP, which are a server's ordinary end."""
    raise_on_signals()
    start_logging(settings.log_level)
    with suppress(Terminated):
        env = _environment_without(settings.api_key)
        config = load_config(settings.host_config_path, {})
        with Listener(settings) as listener:
            settings = replace(settings, port=listener.port)
            site = AppState(settings, config, env, Catalog(config, env), Turns(), Reasoning())
            _listen(listener, site, show_key)


def _listen(listener: Listener, site: AppState, show_key: bool) -> None:
    # The command line puts collections off, which suits only a short life.
    gc.freeze()
    gc.set_threshold(2000)
    listener.RequestHandlerClass = partial(Routes, site)
    listener.server_activate()
    with _recorded(site):
        try:
            print(printable(_banner(site, show_key)), file=sys.stderr, flush=True)
            listener.serve_forever()
        finally:
            listener.server_close()
            site.turns.close(_GRACE_SECONDS)


def _environment_without(key: str) -> dict[str, str]:
    """Commands get this. A short key may equal some other value by chance."""
    return {
        name: value
        for name, value in os.environ.items()
        if name != KEY_VARIABLE and not (len(key) >= 12 and key in value)
    }


@contextmanager
def _recorded(site: AppState) -> Iterator[None]:
    file, state = StateFile(site.env), State.of_this_process(site.settings, site.catalog.summary)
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


def _banner(site: AppState, show_key: bool) -> str:
    settings = site.settings
    rows = {
        "API key": settings.api_key if show_key else REDACTED,
        "Model id": settings.model_id,
        "Models": ", ".join(f"{count} of {name}" for name, count in site.catalog.summary.items()),
        "Directory": settings.cwd,
        "Workspace": settings.workspace,
    }
    title = f"amplifier-agent {__version__} is bound to {settings.host} and serves {settings.url}"
    return "\n".join([title, *(f"  {name + ':':<11}{value}" for name, value in rows.items())])
