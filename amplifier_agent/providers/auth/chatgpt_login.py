"""Logging in to ChatGPT with a device code, and refreshing its tokens."""

import time
from collections.abc import Callable, Mapping
from typing import Any

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.network import Network, run_detached
from amplifier_agent.core.secrets import redact
from amplifier_agent.providers.auth.chatgpt_tokens import TokenFile, has_expired
from amplifier_agent.providers.client import fetch_json
from amplifier_agent.providers.errors import ProviderError

ISSUER_VARIABLE = "AMPLIFIER_AGENT_CHATGPT_LOGIN_URL"
LOG_IN_AGAIN = "Run `amplifier-agent auth login openai-chatgpt`."

_CLIENT_ID = "app_EMoamEEZ73f0CkXaXp7hrann"  # Public: OpenAI's for command-line logins.
_DEVICE_CODE_SECONDS = 15 * 60


class ChatGptLogin:
    """Its methods raise `ProviderError` where trying again may help."""

    def __init__(self, network: Network, env: Mapping[str, str], token_file: str = "") -> None:
        self.file = TokenFile(token_file, env)
        self.issuer = (env.get(ISSUER_VARIABLE) or "https://auth.openai.com").rstrip("/")
        self._network = network

    def begin(self, notify: Callable[[str], None], cancel: CancelToken) -> Json:
        """Have the user approve a code in a browser, and store the tokens."""
        device = self._post(
            "/api/accounts/deviceauth/usercode", cancel, json={"client_id": _CLIENT_ID}
        )
        notify(f"To log in, open {self.issuer}/codex/device and enter {device['user_code']}")
        approval = self._await_approval(device, cancel)
        grant = self._grant(
            cancel,
            grant_type="authorization_code",
            code=approval["authorization_code"],
            code_verifier=approval["code_verifier"],
            redirect_uri=f"{self.issuer}/deviceauth/callback",
        )
        return run_detached(lambda: self._store(grant), cancel)

    def refresh(self, stale: str, cancel: CancelToken) -> Json:
        """Tokens in place of the access token `stale`.

        A refresh token works once, so whoever gets the lock second takes the first one's result.
        For the same reason, a refresh that was started is finished and stored even if cancelled.
        """
        return run_detached(lambda: self._refresh(stale), cancel)

    def _store(self, grant: Json) -> Json:
        with self.file.locked():
            return self.file.save(grant, {})

    def _refresh(self, stale: str) -> Json:
        with self.file.locked():
            tokens = self.file.read()
            if tokens and tokens["access_token"] != stale and not has_expired(tokens):
                return tokens
            if not (refresh_token := str(tokens.get("refresh_token", ""))):
                raise _refresh_failed("it has no refresh token")
            try:
                grant = self._grant(
                    CancelToken(), grant_type="refresh_token", refresh_token=refresh_token
                )
            except ProviderError as failure:
                failure.message = redact(failure.message, [refresh_token], shortest=1)
                raise failure if failure.retryable else _refresh_failed(failure.message) from None
            return self.file.save(grant, tokens)

    def _await_approval(self, device: Json, cancel: CancelToken) -> Any:
        question = {name: device[name] for name in ("device_auth_id", "user_code")}
        interval = min(max(float(device.get("interval") or 5), 0.1), 60)
        deadline = time.monotonic() + _DEVICE_CODE_SECONDS
        while time.monotonic() < deadline:
            cancel.sleep(interval)
            try:
                return self._post("/api/accounts/deviceauth/token", cancel, json=question)
            except ProviderError as failure:
                if failure.status not in (403, 404) and not failure.retryable:
                    raise
        raise AgentError("provider_auth_failed", "The code was not entered in time.", LOG_IN_AGAIN)

    def _grant(self, cancel: CancelToken, **form: str) -> Any:
        return self._post("/oauth/token", cancel, form={**form, "client_id": _CLIENT_ID})

    def _post(self, path: str, cancel: CancelToken, **content: Any) -> Any:
        return fetch_json(self._network, self.issuer + path, {}, cancel, **content)


def _refresh_failed(reason: str) -> AgentError:
    message = f"The ChatGPT login cannot be renewed: {reason[:1000]}"
    return AgentError("provider_auth_failed", message, LOG_IN_AGAIN)
