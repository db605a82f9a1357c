"""The Harbor agent: installs this program in a task's environment and runs `code` there."""

import asyncio
import json
import shlex
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from harbor.agents.agent_auth_resolution import ModelConnectionSpec, ResolvedModelConnection
from harbor.agents.capabilities import AgentCapabilities
from harbor.agents.installed.base import BaseInstalledAgent
from harbor.agents.options import Cli, InstalledAgentOptions
from harbor.environments.base import BaseEnvironment
from harbor.models.agent.context import AgentContext
from harbor.models.model_api_format import ModelApiFormat

from amplifier_agent import __version__
from amplifier_agent.core.vendors import VENDORS
from amplifier_agent.integrations.harbor.environment import HarborEnvironment
from amplifier_agent.integrations.harbor.program import NAME, copy_program

_FOLDER = "/installed-agent"
_COMMAND = f"{_FOLDER}/{NAME}"
_CONNECTION = ModelConnectionSpec()
# Harbor's names for providers, where ours differ.
_PROVIDERS = {
    "azure": "azure-openai",
    "hosted_vllm": "vllm",
    "ollama_chat": "ollama",
    "openai-responses": "openai",
}
# Exit 3 says that checks of the user's own still fail. That is for the verifier to score.
_RUN = """
logs={logs}
rm -f "$logs/trajectory.json" "$logs/result.json"
sh -c 'echo $$ >"$0"; exec "$@"' "$logs/pid" {command} \\
    </dev/null >"$logs/stdout.txt" 2>"$logs/stderr.txt"
status=$?
rm -f "$logs/pid"
[ $status = 0 ] || [ $status = 3 ] || {{ tail -n 20 "$logs/stderr.txt" >&2; exit $status; }}
"""
_STOP = 'pid=$(cat {logs}/pid) && kill "$pid" && while kill -0 "$pid"; do sleep 0.1; done'
_STOP_SECONDS = 30


class HarborAgentOptions(InstalledAgentOptions):
    reasoning_effort: Annotated[str | None, Cli("--effort")] = None
    max_turns: Annotated[int | None, Cli("--max-turns")] = None
    max_cost: Annotated[float | None, Cli("--max-cost")] = None
    flags: str = ""


class HarborAgent(BaseInstalledAgent):
    capabilities = AgentCapabilities(
        atif=True,
        base_url=True,
        mcp_servers=True,
        native_web_tools=True,
        reasoning_effort=True,
        skills=True,
    )
    options_model = HarborAgentOptions
    MODEL_CONNECTION = _CONNECTION

    @staticmethod
    def name() -> str:
        return NAME

    @classmethod
    def check_model_credentials(
        cls, connection: ResolvedModelConnection, *, env: Mapping[str, str], **_: Any
    ) -> None:
        """Harbor calls this before it starts any trial."""
        _model_settings(connection, env.get)

    def get_version_command(self) -> str:
        return f"{_COMMAND} --version"

    def parse_version(self, stdout: str) -> str:
        return stdout.split()[-1]

    async def install(self, environment: BaseEnvironment) -> None:
        if self.version() not in (None, __version__):
            raise RuntimeError(f"Harbor has {NAME} {__version__}, and can install no other.")
        await self.ensure_system_dependencies(environment, ("python3", "bash"))
        with tempfile.TemporaryDirectory() as folder:
            await asyncio.to_thread(copy_program, Path(folder))
            await environment.upload_dir(folder, _FOLDER)
        # If the image's Python is too old, this fails and says so.
        start = f"chmod -R a+rX {_FOLDER} && chmod 755 {_COMMAND} && {_COMMAND} --version"
        await self.exec_as_root(environment, start)
        self._version = __version__

    async def run(
        self, instruction: str, environment: BaseEnvironment, context: AgentContext
    ) -> None:
        logs = self.environment_logs_dir
        flags, env = _model_settings(self.model_connection, self._get_env)
        if isinstance(environment, HarborEnvironment):
            for port in environment.closed_ports(" ".join(env.values())):
                self.logger.warning(
                    f"The model's address, localhost:{port}, is the twin's own. "
                    f"To reach this machine's, add `--ek host_ports={port}`."
                )
        flags += ["--trajectory", f"{logs}/trajectory.json", "--result", f"{logs}/result.json"]
        task = self.render_instruction(instruction)
        flags += ["--prompt-file", await self._upload(environment, "task.md", task)]
        if self.mcp_servers:
            servers = {server.name: _mcp_entry(server) for server in self.mcp_servers}
            text = json.dumps({"mcpServers": servers})
            env["AMPLIFIER_MCP_CONFIG"] = await self._upload(environment, "mcp.json", text)
        if self.skills_dir:
            env["AMPLIFIER_SKILLS_DIR"] = self.skills_dir
        if self.options.disable_web_search:
            flags += ["--deny", "WebSearch,WebFetch"]
        flags += [*shlex.split(self.build_cli_flags()), *shlex.split(self.options.flags)]
        words = {"logs": shlex.quote(str(logs)), "command": shlex.join([_COMMAND, "code", *flags])}
        try:
            await self.exec_as_agent(environment, _RUN.format(**words), env)
        except asyncio.CancelledError:
            # At Harbor's timeout a Docker command runs on: it would spend tokens, change files
            # under the verifier, and leave no trajectory.
            with suppress(RuntimeError):
                await environment.exec(_STOP.format(**words), timeout_sec=_STOP_SECONDS)
            raise

    async def _upload(self, environment: BaseEnvironment, name: str, text: str) -> str:
        path = f"{_FOLDER}/{name}"
        await self._upload_config_text(environment, content=text, remote_path=path, filename=name)
        return path

    def populate_context_post_run(self, context: AgentContext) -> None:
        try:
            trajectory = json.loads((self.logs_dir / "trajectory.json").read_bytes())
            totals, terminal = trajectory["final_metrics"], trajectory["extra"]["terminal"]
        except (OSError, ValueError, KeyError, TypeError):  # The run never started, or was killed.
            return
        context.n_input_tokens = totals.get("total_prompt_tokens")
        context.n_cache_tokens = totals.get("total_cached_tokens")
        context.n_output_tokens = totals.get("total_completion_tokens")
        context.cost_usd = totals.get("total_cost_usd")
        context.metadata = {"terminal": terminal}


def _model_settings(
    connection: ResolvedModelConnection, get_env: Callable[[str], str | None]
) -> tuple[list[str], dict[str, str]]:
    """The flags and variables of `code` for Harbor's `--model`."""
    provider, model = connection.provider, connection.model_id or ""
    if not provider:  # One of our own names, which Harbor does not know.
        provider, _, model = model.partition("/")
    vendor, url = VENDORS.get(_PROVIDERS.get(provider, provider)), connection.user_supplied_base_url
    usual_url = _CONNECTION.default_base_url(provider, ModelApiFormat.OPENAI_CHAT_COMPLETIONS)
    if not (model and (vendor or url or usual_url)):
        known = ", ".join(name for name in VENDORS if VENDORS[name].needs != "login")
        usage = "`--model PROVIDER/MODEL`"
        raise ValueError(f"{NAME} needs {usage}, with --base-url or one of: {known}.")
    if vendor and vendor.needs == "login":
        raise ValueError(f"{vendor.name} needs a login, which a task's environment does not have.")
    if vendor:
        names = [*vendor.secret_variables, *vendor.url_variables]
        names += vendor.setting_variables.values()
        env = {name: value for name in names if (value := get_env(name))}
    elif url or connection.api_key:
        # Another company, which must not be sent the key of the user's own server.
        vendor, env, url = VENDORS["chat-completions"], {}, url or usual_url
    else:
        raise ValueError(f"{NAME} needs {connection.api_key_candidate_names[0]}.")
    if url:
        env[vendor.url_variables[0]] = url
    if connection.api_key:
        env[vendor.key_variables[0]] = connection.api_key
    needed = vendor.url_variables if vendor.needs == "url" else vendor.key_variables
    if not any(name in env for name in needed):
        raise ValueError(f"{NAME} needs {needed[0]} for {provider}/{model}.")
    return ["--provider", vendor.name, "--model", model], env


def _mcp_entry(server: Any) -> dict[str, Any]:
    if server.transport == "stdio":
        return {"command": server.command, "args": server.args}
    return {"type": server.transport, "url": server.url}
