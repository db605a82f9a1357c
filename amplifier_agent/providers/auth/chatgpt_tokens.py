"""The file that holds a ChatGPT login. Microsoft's amplifier-agent keeps the same one."""

import base64
import json
import os
import time
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from datetime import datetime, timezone

from amplifier_agent.core.files import locked, make_private_folder, sync_folder, write_atomic
from amplifier_agent.core.jsonio import Json, load_file, loads
from amplifier_agent.core.paths import expand_user

_DEFAULT_PATH = "~/.amplifier/openai-chatgpt-oauth.json"
_ACCOUNT_CLAIM = "https://api.openai.com/auth"
_MARGIN_SECONDS = 60
_LOCK_SECONDS = 60


class TokenFile:
    def __init__(self, path: str, env: Mapping[str, str]) -> None:
        self.path = os.path.realpath(expand_user(path or _DEFAULT_PATH, env))

    def read(self) -> Json:
        """Empty where there is no usable login."""
        with suppress(OSError, ValueError, AttributeError):
            tokens = {k: v for k, v in load_file(self.path).items() if v is not None}
            if (token := tokens.get("access_token")) and isinstance(token, str):
                return tokens
        return {}

    def secrets(self) -> list[str]:
        return [str(value) for name, value in self.read().items() if name.endswith("_token")]

    def locked(self) -> AbstractContextManager[None]:
        make_private_folder(os.path.dirname(self.path))
        return locked(f"{self.path}.lock", _LOCK_SECONDS)

    def save(self, grant: Json, earlier: Json) -> Json:
        """Store what the token endpoint granted. What it left out stays as it was."""
        tokens = {**earlier, "auth_mode": "oauth", "access_token": str(grant["access_token"])}
        tokens |= {name: grant[name] for name in ("refresh_token", "id_token") if grant.get(name)}
        tokens["account_id"] = account_of(tokens)
        tokens["plan_type"] = _about_account(tokens, "chatgpt_plan_type") or earlier.get(
            "plan_type"
        )
        now = time.time()
        end = _claims(tokens["access_token"]).get("exp") or now + (grant.get("expires_in") or 3600)
        tokens["expires_at"] = datetime.fromtimestamp(end, timezone.utc).isoformat()
        write_atomic(self.path, f"{json.dumps(tokens, indent=2)}\n".encode())
        sync_folder(os.path.dirname(self.path))
        return tokens


def has_expired(tokens: Json) -> bool:
    """A token with no readable date is used until the server refuses it."""
    with suppress(KeyError, ValueError, AttributeError):
        end = datetime.fromisoformat(tokens["expires_at"].replace("Z", "+00:00"))
        end = end if end.tzinfo else end.replace(tzinfo=timezone.utc)
        return end.timestamp() - _MARGIN_SECONDS < time.time()
    return False


def account_of(tokens: Json) -> str:
    return _about_account(tokens, "chatgpt_account_id") or str(tokens.get("account_id") or "")


def _about_account(tokens: Json, name: str) -> str:
    for kind in ("access_token", "id_token"):
        with suppress(LookupError, TypeError):
            return str(_claims(tokens[kind])[_ACCOUNT_CLAIM][name])
    return ""


def _claims(token: object) -> Json:
    with suppress(ValueError, IndexError, TypeError):
        return dict(loads(base64.urlsafe_b64decode(str(token).split(".")[1] + "==")))
    return {}
