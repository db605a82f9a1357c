"""Classifies the errors that providers return, and says which are worth a retry."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import dumps, loads

# Raised by code that reads JSON of an unexpected shape.
PARSE_ERRORS = (ValueError, LookupError, TypeError, AttributeError, OverflowError)

_OVERFLOW = (
    "prompt is too long",
    "exceed context limit",
    "context_length_exceeded",
    "context_window_exceeded",
    "context length",
    "context window",
    "context size",
    "input token count",
    "exceeds the limit of",
    "request_too_large",
    "prompt too long",
    "input is too long",
    "maximum prompt length",
    "maximum allowed input length",
    "prompt exceeds max length",
    "exceeded model token limit",
    "range of input length",
    "reduce the length of the messages",
)
_QUOTA_EXHAUSTED = (
    "insufficient_quota",
    "usage_limit_reached",
    "usage limit",
    "spend limit",
    "credit balance",
    "insufficient credits",
    "exceeded your current quota",
)
# A signature is valid only for one account and for the history before it, which compaction changes.
_REFUSED_SIGNATURE = (
    "signature",
    "different conversation",
    "cannot be modified",
    "invalid_encrypted_content",
    "could not be verified",
    "type 'reasoning'",
)
_CONTENT_FILTER = (
    "content management",
    "content filter",
    "content_filter",
    "content policy",
    "content_policy",
    "flagged",
    "request blocked",
)
# Some vendors refuse a key with a 400.
_REFUSED_KEY = ("api key not valid", "api key expired", "personal access tokens are not supported")
# The status that an error inside a 200 stream would have had on its own.
_STATUS_OF_KIND = {
    "invalid": 400,
    "context_length": 400,
    "policy": 400,
    "mismatch": 400,
    "image": 400,
    "authentication": 401,
    "api_key": 401,
    "permission": 403,
    "not_found": 404,
    "rate_limit": 429,
    "quota": 429,
    "overloaded": 529,
}

_STATED_WAIT = r"(?:try again|retry) (?:in|after) ((?:[\d.]+ ?[a-z]+ ?)+)"
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|milli|s|m|h)"
_UNIT_SECONDS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3600}


class ContextOverflowError(AgentError):
    """The prompt does not fit the model's window."""

    def __init__(self, message: str) -> None:
        remedy = "Send a shorter prompt, or use a model with a larger context window."
        super().__init__("provider_error", message, remedy)


class ProviderError(Exception):
    """One attempt failed. `status` is 0 where no HTTP status says why."""

    def __init__(
        self, status: int, message: str, kind: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.headers = headers or {}
        self._searchable = f"{kind} {message}".lower()

    def mentions(self, *phrases: str) -> bool:
        return any(phrase in self._searchable for phrase in phrases)

    @property
    def overflow(self) -> bool:
        return self.status == 413 or (self.status != 429 and self.mentions(*_OVERFLOW))

    @property
    def is_bad_request(self) -> bool:
        """The server objects to something in the request, other than its length."""
        return self.status in (400, 422) and not self.overflow

    @property
    def refuses_signatures(self) -> bool:
        if self.status == 401:  # Copilot's way. Any other signature there is a token's.
            return self.mentions("does not belong to this connection")
        return self.status in (400, 422) and self.mentions(*_REFUSED_SIGNATURE)

    @property
    def refuses_images(self) -> bool:
        """Local servers say so with a 500. The space keeps "provisioned" out."""
        if self.status in (0, 429) or self.status > 500:
            return False
        too_long = self.overflow and self.mentions("token", "context")
        return self.mentions("image", "multimodal", " vision", "base64") and not too_long

    @property
    def refuses_content(self) -> bool:
        return self.status in (400, 403) and self.mentions(*_CONTENT_FILTER)

    @property
    def refuses_key(self) -> bool:
        denied = self.status in (401, 403) and not self._is_cdn_challenge
        return denied or self.mentions(*_REFUSED_KEY)

    @property
    def quota_exhausted(self) -> bool:
        return self.status == 402 or (self.mentions(*_QUOTA_EXHAUSTED) and self.retry_after is None)

    @property
    def _is_cdn_challenge(self) -> bool:
        """A CDN answered with a page for browsers."""
        return self.status == 403 and "html" in self.headers.get("content-type", "")

    @property
    def retryable(self) -> bool:
        if self.overflow or self.mentions("insufficient_quota", "usage_limit_reached"):
            return False
        if advice := self.headers.get("x-should-retry"):
            return advice == "true"
        starting = self.status == 404 and self.mentions("starting", "warming up")
        transient = self.status in (0, 408, 409, 425, 429) or self.status >= 500
        return (transient or starting or self._is_cdn_challenge) and not self.quota_exhausted

    @property
    def retry_after(self) -> float | None:
        """The seconds that the server asked us to wait."""
        for name, scale in (("retry-after-ms", 1000), ("retry-after", 1)):
            with suppress(KeyError, ValueError):
                if (seconds := float(self.headers[name]) / scale) >= 0:
                    return seconds
        if date := self.headers.get("retry-after"):
            from email.utils import parsedate_to_datetime

            with suppress(ValueError, OverflowError):
                return max(parsedate_to_datetime(date).timestamp() - time.time(), 0)
        stated = re.search(_STATED_WAIT, self._searchable[:2000])
        if stated and (amounts := re.findall(_DURATION, stated[1])):
            return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in amounts)
        return None

    def as_error(self, who: str, key_advice: str) -> AgentError:
        if not self.status:
            remedy = "Check that the server is running, and its address, proxy and certificate."
            if self.mentions("sent nothing"):
                remedy = "For a slow model, raise provider.config.timeout."
            elif self.mentions("verify the server"):
                remedy = "If a private authority signed it, name its certificate in SSL_CERT_FILE."
            return AgentError("provider_unreachable", f"{who}: {self.message}", remedy)
        message = f"{who} answered {self.status}: {self.message}"
        if self.overflow:
            return ContextOverflowError(message)
        if self.quota_exhausted:
            return AgentError("provider_rate_limited", message, "Check the account's quota.")
        if self.status == 429:
            return AgentError("provider_rate_limited", message, "Wait, then try again.")
        if self.refuses_content:
            return AgentError(
                "provider_error", message, "Reword the request, or use another model."
            )
        if self.refuses_key:
            return AgentError("provider_auth_failed", message, key_advice)
        if self.status >= 500 or self._is_cdn_challenge:
            return AgentError("provider_error", message, "Try again later.")
        remedy = "Check the provider's address, the model's name and provider.config."
        return AgentError("provider_error", message, remedy)


def error_from_response(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    try:
        document = loads(body)
    except ValueError:
        document = body.decode(errors="replace")
    message, kind = _describe(document)
    if status >= 500 and _wrapped_error(document):  # The gateway's status hides the vendor's.
        status = _implied_status(_describe(_wrapped_error(document))[1], status)
    return ProviderError(status, message, kind, {**headers, **_retry_advice(document)})


def error_from_event(event: Any) -> ProviderError:
    """An error inside a stream, with the HTTP status that it corresponds to."""
    message, kind = _describe(event)
    status = _implied_status(kind, 500)
    if wrapped := _wrapped_error(event):
        status = _implied_status(_describe(wrapped)[1], status)
    return ProviderError(status, message, kind, _retry_advice(event))


def unfinished_reply(reason: object) -> ProviderError:
    """For a stop reason that is not known to mean a complete reply."""
    if reason in ("model_context_window_exceeded", "model_length"):
        return ProviderError(400, "the reply ran into the end of the context window")
    return ProviderError(500, f"the reply ended with {str(reason)[:100]}")


def _implied_status(kind: str, default: int) -> int:
    stated = next((int(w) for w in kind.split() if re.fullmatch(r"[45]\d\d", w)), None)
    implied = [status for word, status in _STATUS_OF_KIND.items() if word in kind.lower()]
    return stated or max(implied, default=default)


@contextmanager
def parsing(what: str) -> Iterator[None]:
    """Report JSON of an unexpected shape as the server's error, not as a bug here."""
    try:
        yield
    except PARSE_ERRORS:
        raise ProviderError(502, f"{what} that we cannot read") from None


def _retry_advice(document: Any) -> dict[str, str]:
    """Google puts the wait in the body, and gives one even when the daily quota is exhausted."""
    with suppress(LookupError, TypeError, AttributeError):
        details = (document[0] if isinstance(document, list) else document)["error"]["details"]
        if "PerDay" in dumps(details):
            return {"x-should-retry": "false"}
        for detail in details:
            if "retryDelay" in detail:
                return {"retry-after": detail["retryDelay"].removesuffix("s")}
    return {}


def _describe(document: Any) -> tuple[str, str]:
    """The message and the codes of an error, in any vendor's shape."""
    error = document[0] if isinstance(document, list) and document else document
    if isinstance(error, dict):
        error = error.get("error") or error.get("detail") or error
    if not isinstance(error, dict):
        return " ".join(str(error).split()) or "(no message)", ""
    codes = ("type", "code", "status", "param")
    kind = " ".join(str(error[key]) for key in codes if error.get(key))
    message = str(error.get("message") or dumps(error))
    if wrapped := _wrapped_error(document):
        cause, cause_kind = _describe(wrapped)
        return f"{message}: {cause}", f"{kind} {cause_kind}"
    return message, kind


def _wrapped_error(document: Any) -> Any:
    """OpenRouter says only "Provider returned error", and passes the vendor's own on as text."""
    with suppress(LookupError, TypeError):
        raw = document["error"]["metadata"]["raw"]
        with suppress(ValueError, TypeError):
            return loads(raw)
        return raw
    return None
