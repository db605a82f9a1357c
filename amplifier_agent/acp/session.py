"""One session of the editor's. Its `AgentSession` opens with the first prompt."""

import os
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from amplifier_agent.acp.connection import EditorConnection
from amplifier_agent.acp.files import editor_tools
from amplifier_agent.acp.options import SessionOptions, SpecSource
from amplifier_agent.acp.permissions import EditorApprover
from amplifier_agent.acp.requests import mcp_servers, read_prompt
from amplifier_agent.acp.updates import SessionUpdates
from amplifier_agent.app import load_settings, open_session
from amplifier_agent.bundle.manifest import built_in_text
from amplifier_agent.bundle.skills import Skills
from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError, Cancelled, describe_os_error
from amplifier_agent.core.events import LogEntry, ToolCompleted
from amplifier_agent.core.frozen import replace
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.jsonrpc import Deferred
from amplifier_agent.core.messages import Message, Text
from amplifier_agent.core.text import one_line
from amplifier_agent.engine.loop import ReplyRefused, ReplyTooLong
from amplifier_agent.engine.session import AgentSession
from amplifier_agent.engine.skills import as_skill_call
from amplifier_agent.mcp.files import mcp_files
from amplifier_agent.store.journal import TurnJournals, Writer
from amplifier_agent.store.session import SessionChoice
from amplifier_agent.store.workspaces import find_session

# Editors drop the commands of a session whose response they have yet to handle, and a busy one
# takes long over it. So they are sent twice, and again with the first prompt.
_COMMANDS_DELAY_SECONDS = (0.1, 2)
_RESPONSE_SECONDS = 5
_GO_ON = "The work is kept. To continue, send another message."
_COMMANDS = {
    "compact": ("Summarise the conversation to make room.", ""),
    "init": ("Draft an AGENTS.md.", ""),
    "model": ("Show the model, or change to one that is not in the list.", "[PROVIDER/]NAME"),
}


class EditorSession:
    """Raises `AgentError` if no turn could run. Its prompts run one at a time, in order."""

    def __init__(
        self, editor: EditorConnection, source: SpecSource, store: SessionChoice, params: Json
    ) -> None:
        assert store.id
        self.store = store
        self.options = SessionOptions(source, params["cwd"])
        self.updates = SessionUpdates(editor, store.id, params["cwd"])
        self.updates.context_window = self.options.context_window
        self._env = source.env
        self._servers = mcp_servers(params)
        self._approver = EditorApprover(self.updates)
        self._session: AgentSession | None = None
        self._applied = self.options.spec  # Whose model and mode `_session` has.
        self._worker = ThreadPoolExecutor(1)
        self._prompts: set[CancelToken] = set()  # One for each prompt that is yet to be answered.
        self._has_sent_commands = False
        self._sending_commands = threading.Lock()
        self._saving = threading.Lock()
        self._has_asked_for_trust = False

    def send_commands_soon(self) -> None:
        for seconds in _COMMANDS_DELAY_SECONDS:
            timer = threading.Timer(seconds, self._send_commands, [False])
            timer.daemon = True
            timer.start()

    def set_option(self, option: str, value: str) -> None:
        """A turn that is running keeps the value that it started with."""
        self.options.set(option, value)
        self._save_options()
        if option == "mode":
            self._send_mode()
            if self._prompts and self.options.spec.mode != self._applied.mode:
                self.updates.notice("warning", "The new mode applies from your next prompt.")
        else:
            self._send_options()

    def prompt(self, blocks: list[Json]) -> Deferred:
        """The next prompt's updates wait for this one's response, if it gets one."""
        cancel, responded = CancelToken(), threading.Event()
        self._prompts.add(cancel)
        future = self._worker.submit(self._answer, blocks, cancel)
        self._worker.submit(responded.wait, _RESPONSE_SECONDS)

        def wait(request: CancelToken) -> Json:
            self.updates.editor.after_response(responded.set)
            with suppress(Cancelled), request.on_cancel(cancel.cancel):
                future.exception()
            if request.cancelled:
                cancel.cancel()
            return {"stopReason": future.result()}

        return Deferred(wait)

    def cancel(self) -> None:
        for token in list(self._prompts):
            token.cancel()

    def close(self) -> None:
        """Safe to call again, from any thread."""
        self._has_sent_commands = True
        self.cancel()
        self._worker.shutdown()
        if self._session:
            self._session.close()

    def _answer(self, blocks: list[Json], cancel: CancelToken) -> str:
        """The stop reason."""
        try:
            self._send_commands(is_last=True)
            with self.updates.prompting():
                cancel.check()
                spec = self.options.spec
                prompt = read_prompt(
                    blocks, spec.cwd, self._env, lambda text: self.updates.notice("warning", text)
                )
                self._handle(prompt, cancel)
            cancel.check()
            return "end_turn"
        except Cancelled:
            return "cancelled"
        except Exception as error:
            if cancel.cancelled:
                return "cancelled"
            if not isinstance(error, AgentError) or not (reason := _stop_reason(error)):
                raise
            self.updates.say(f"\n\n{error.message}\n")
            return reason
        finally:
            self._prompts.discard(cancel)

    def _handle(self, prompt: Message, cancel: CancelToken) -> None:
        first, *attached = prompt.parts
        assert isinstance(first, Text)
        text = first.text
        match text.split(maxsplit=1):
            case ["/compact"]:
                if not self._opened(cancel).compact(cancel):
                    self.updates.say("The conversation is too short to gain from a summary.")
            case ["/model", *name]:
                if name:
                    self.set_option("model", name[0].replace(" ", "/", 1))
                self.updates.say(f"The model is {self.options.model}.")
            case [name] if self._is_unknown_command(name):
                listed = ", ".join(f"/{command}" for command in _COMMANDS)
                self.updates.say(f"There is no command {name} here. Use {listed}, or a skill.")
            case words:
                session = self._opened(cancel)
                if self.store.start == "new" and not session.has_messages:
                    self.updates.send("session_info_update", title=one_line(text, 100) or None)
                if words == ["/init"]:
                    text = built_in_text("prompts/init.md")
                text = as_skill_call(text, self.options.spec, self._env) or text
                self._run(session, Message("user", (Text(text), *attached)), cancel)

    def _is_unknown_command(self, word: str) -> bool:
        """Such as the terminal's /undo, which a model could claim to have done."""
        if not re.fullmatch(r"/[\w:-]+", word) or word[1:] in _COMMANDS or os.path.exists(word):
            return False
        return not as_skill_call(word, self.options.spec, self._env)

    def _run(self, session: AgentSession, prompt: Message, cancel: CancelToken) -> None:
        result = session.run(prompt, cancel)
        self._save_options()
        if isinstance(result.error, ReplyRefused):
            # Editors take a refused prompt out of the thread, unless it led to a call.
            history = session.history
            if [message.role for message in history.messages[-2:]] == ["user", "assistant"]:
                session.replace_history(history.order[:-2])
        if result.error and result.error.code == "checks_failed":
            from amplifier_agent.checks.commands import RESUME

            remedy = (result.error.remediation or "").replace(RESUME, _GO_ON)
            raise AgentError(result.error.code, result.error.message, remedy)
        if result.error or result.interrupted:
            raise result.error or Cancelled

    def _opened(self, cancel: CancelToken) -> AgentSession:
        """With the model and the mode that the user has picked."""
        if not self._session:
            self._ask_for_trust(cancel)
            self._session = self._open(cancel)
        runtime, wanted = self._session.runtime, self.options.spec
        if wanted.config.provider != self._applied.config.provider:
            runtime.set_provider(wanted.config.provider)
            self._applied = replace(self._applied, config=wanted.config)
        if wanted.mode != self._applied.mode:
            runtime.set_mode(wanted.mode)
        self._applied = wanted
        self.updates.context_window = runtime.model.context_window
        return self._session

    def _open(self, cancel: CancelToken) -> AgentSession:
        spec = self._applied = self.options.spec
        mcp, editor = dict(spec.config.mcp), self.updates.editor
        if self._servers:
            own = mcp.get("servers")
            mcp["servers"] = (own if isinstance(own, dict) else {}) | self._servers
        isolates = spec.checks.with_variables(self._env).isolates
        has_files = editor.supports("fs", "readTextFile") or editor.supports("fs", "writeTextFile")
        return open_session(
            replace(spec, config=spec.config._replace(mcp=mcp), store=self.store, live_output=True),
            self._env,
            TurnJournals(Writer().name, self._env, self._listen),
            approver=self._approver,
            hooks=[self.updates],
            tools=list(editor_tools(self.updates)) if has_files and not isolates else [],
            confirm_patch=self._approver.confirm_patch,
            cancel=cancel,
        )

    def _listen(self, entry: LogEntry) -> None:
        """The model may leave a mode or enter one. A later choice by the user prevails."""
        self.updates(entry)
        if self._session and isinstance(entry.event, ToolCompleted):
            mode, earlier = self._session.runtime.mode_name, self._applied.mode
            self._applied = replace(self._applied, mode=mode)
            if mode != earlier == self.options.spec.mode:
                self.options.follow_mode(mode)
                self._send_mode()

    def _ask_for_trust(self, cancel: CancelToken) -> None:
        spec = self.options.spec
        settings = load_settings(spec.settings, spec.cwd, self._env)
        if settings and not self._has_asked_for_trust:
            settings.skip_named(mcp_files(spec.config.mcp, spec.cwd, self._env))
            if settings.untrusted and self._approver.confirm_trust(settings, cancel):
                settings.trust(settings.untrusted)
                self.options.use_settings_model()
                self._send_options()
        self._has_asked_for_trust = True

    def _save_options(self) -> None:
        """Once there is a stored conversation to keep them with."""
        try:
            if folder := find_session(self.store.workspace, self.updates.session_id, self._env):
                with self._saving:
                    self.options.save(folder)
        except OSError as error:
            self.updates.notice(
                "warning", f"The options were not stored. {describe_os_error(error)}"
            )

    def _send_mode(self) -> None:
        """Editors show it in one of two ways."""
        mode = self.options.modes()["currentModeId"]
        self.updates.send("current_mode_update", currentModeId=mode)
        self._send_options()

    def _send_options(self) -> None:
        self.updates.send("config_option_update", configOptions=self.options.config_options())

    def _send_commands(self, is_last: bool) -> None:
        """Never after a prompt's response."""
        with self._sending_commands:
            if self._has_sent_commands:
                return
            self._has_sent_commands, spec = is_last, self.options.spec
            skills = Skills(spec.config, spec.cwd, self._env, lambda warning: None)
            commands = {s.name: (s.description, "arguments") for s in skills} | _COMMANDS
            listed = [
                {"name": name, "description": text} | ({"input": {"hint": hint}} if hint else {})
                for name, (text, hint) in commands.items()
            ]
            self.updates.send("available_commands_update", availableCommands=listed)


def _stop_reason(error: AgentError) -> str:
    """Empty for a failure that is answered with an error, such as checks that do not pass."""
    if isinstance(error, ReplyRefused | ReplyTooLong):
        return "refusal" if isinstance(error, ReplyRefused) else "max_tokens"
    return "max_turn_requests" if error.code == "limit_reached" else ""
