"""HTTP error responses, in OpenAI's format."""

from collections.abc import Mapping

from amplifier_agent.core.jsonio import Json

RETRY_AFTER = {"Retry-After": "1"}


class HttpError(Exception):
    def __init__(
        self, status: int, code: str, message: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = headers or {}

    @property
    def body(self) -> Json:
        kind = "server_error" if self.status >= 500 else "invalid_request_error"
        body = {"error": {"message": str(self), "type": kind, "code": self.code}}
        # Clients of Microsoft's server look for these under `detail`.
        is_about_modes = self.code in ("unknown_mode", "modes_unavailable")
        return {**body, "detail": body} if is_about_modes else body


def invalid(message: str) -> HttpError:
    return HttpError(400, "invalid_request", message)


def shutting_down() -> HttpError:
    return HttpError(503, "shutting_down", "The server is shutting down.", RETRY_AFTER)
