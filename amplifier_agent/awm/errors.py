"""The failures that an `awm.v1` envelope reports."""

from amplifier_agent.core.errors import AgentError

INVALID_PAYLOAD = "INVALID_PAYLOAD"
INVALID_INPUT = "INVALID_INPUT"
NOT_FOUND = "NOT_FOUND"
INTERNAL_ERROR = "INTERNAL_ERROR"


class AwmError(AgentError):
    """Its message also says what to do, since the envelope has no field for a remedy."""

    @property
    def source(self) -> str:
        """Whether the request failed validation, or failed while it ran."""
        acted = self.code in (INVALID_INPUT, NOT_FOUND, INTERNAL_ERROR)
        return "backend" if acted else "validation"
