"""`provider.config.api_key_command`: a program that prints a short-lived key."""

import os
from collections.abc import Mapping

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.paths import expand_user
from amplifier_agent.core.secrets import redact
from amplifier_agent.providers.options import invalid

MAX_KEY_BYTES = 16 << 10
COMMAND_SECONDS = 60


class KeyCommand:
    """Shared by all the models of a session, so that it runs once for all of them."""

    def __init__(self, command: object, env: Mapping[str, str]) -> None:
        argv = ["/bin/sh", "-c", command] if isinstance(command, str) else command
        if not isinstance(argv, list) or not all(
            isinstance(a, str) and "\0" not in a for a in argv
        ):
            raise invalid("api_key_command", "a shell command, or a list of strings")
        self.keys: list[str] = []  # Every key so far: an old one may still be valid.
        self._argv = argv
        self._env = env

    def key(self, refused: str, cancel: CancelToken) -> str:
        """The current key. The command runs if there is none yet, or if it is `refused`."""
        if not self.keys or self.keys[-1] == refused:
            self.keys.append(self._run(cancel))
        return self.keys[-1]

    def _run(self, cancel: CancelToken) -> str:
        from amplifier_agent.core.commands import CommandError, error_summary, run_command

        # Never in the project, where the model could plant a file that the command would load.
        home = expand_user("~", self._env)
        try:
            result = run_command(
                self._argv,
                env=self._env,
                cwd=home if os.path.isabs(home) and os.path.isdir(home) else "/",
                timeout=COMMAND_SECONDS,
                cancel=cancel,
                check=False,
                limit=2 * MAX_KEY_BYTES,
            )
        except CommandError as error:
            raise _failed(f"failed: {redact(error.reason, self.keys)}") from None
        if result.status:  # A script under `set -x` prints its key on stderr too.
            reason = redact(result.stderr.text(), [*self.keys, *result.stdout.text().split()])
            raise _failed(f"failed: {error_summary(reason) or f'exit status {result.status}'}")
        key = result.stdout.text().removeprefix("\ufeff").strip()
        if len(key) > MAX_KEY_BYTES:
            raise _failed(f"printed more than the limit of {MAX_KEY_BYTES >> 10} KiB.")
        if not (key and key.isascii() and key.isprintable()):
            raise _failed("must print the key, and nothing else, on one line.")
        return key


def _failed(problem: str) -> AgentError:
    message = f"provider.config.api_key_command {problem}"
    return AgentError("provider_auth_failed", message, "Run the command yourself to see why.")
