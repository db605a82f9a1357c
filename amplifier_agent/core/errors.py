"""The errors that reach a caller."""

import errno

_EXIT_STATUS = {"protocol": 2, "engine": 1, "transport": 1, "approval": 3}
_PROTOCOL_PREFIXES = ("argv_", "config_", "protocol_", "approval_unconfigured")
_TRANSPORT_CODES = (
    "provider_unreachable",
    "provider_auth_failed",
    "provider_rate_limited",
    "provider_error",
)


class AgentError(Exception):
    """A failure with a stable `code`, a `message` and, where a user can fix it, a remedy."""

    def __init__(self, code: str, message: str, remediation: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.message = message
        self.remediation = remediation

    def __reduce__(self) -> tuple[object, ...]:
        """Keep it picklable for process pools, whatever arguments a subclass takes."""
        return type(self).__new__, (type(self), *self.args), vars(self)

    @property
    def classification(self) -> str:
        if self.code.startswith(_PROTOCOL_PREFIXES):
            return "protocol"
        if self.code.startswith("approval_"):
            return "approval"
        return "transport" if self.code in _TRANSPORT_CODES else "engine"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUS[self.classification]

    @staticmethod
    def wrap(error: BaseException) -> "AgentError":
        """Convert any exception to an `AgentError`."""
        if isinstance(error, AgentError):
            return error
        if isinstance(error, BlockingIOError) or "can't start new thread" in str(error):
            wrapped = AgentError(
                "runtime",
                f"Could not start a process or thread ({error}).",
                "A process limit was probably reached. Raise `ulimit -u` or the container's limit.",
            )
        elif isinstance(error, OSError):
            full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            remedy = "Free some disk space" if full else "Check the path and its permissions"
            wrapped = AgentError("runtime", describe_os_error(error), f"{remedy}, then try again.")
        else:
            wrapped = AgentError(
                "internal",
                f"Unexpected {type(error).__name__}: {error}",
                "This is a bug. Set AMPLIFIER_AGENT_TRACEBACK=1, run it again and report it.",
            )
        wrapped.__cause__ = error
        return wrapped


class Cancelled(BaseException):
    """The turn's cancel token was set. Not an `Exception`, so that tools do not catch it."""


class Terminated(KeyboardInterrupt):
    """A signal other than SIGINT asked the process to end."""

    def __init__(self, signal: int) -> None:
        super().__init__()
        self.signal = signal


def describe_os_error(error: OSError) -> str:
    reason = error.strerror or str(error)
    return f"{reason}: {error.filename}" if error.filename else reason
