"""The one JSON object that tells a host how its turn went."""

from uuid import uuid4

from amplifier_agent import __version__
from amplifier_agent.core.clock import Stopwatch, timestamp
from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.jsonio import Json, dumps
from amplifier_agent.engine.turn import TurnResult
from amplifier_agent.protocol.events import protocol_turn_id
from amplifier_agent.protocol.version import protocol_version


class Envelope:
    def __init__(self) -> None:
        self.correlation_id = str(uuid4())
        self.started_at = timestamp()
        self._watch = Stopwatch()

    def for_refusal(self, error: AgentError) -> str:
        """For a turn that never started."""
        return self._text("", "", "", error, {"tokensIn": 0, "tokensOut": 0, "activeMode": None})

    def for_result(self, result: TurnResult) -> str:
        usage = result.usage
        facts = {
            "tokensIn": usage.input,
            "tokensOut": usage.output,
            "cacheReadTokens": usage.cache_read,
            "cacheWriteTokens": usage.cache_write,
            "costUsd": usage.cost_text,
            "activeMode": result.mode,
        }
        return self._text(result.session_id, protocol_turn_id(1), result.reply, result.error, facts)

    def _text(
        self, session_id: str, turn_id: str, reply: str, error: AgentError | None, facts: Json
    ) -> str:
        metadata = {
            **facts,
            "durationMs": self._watch.milliseconds,
            "bundleDigest": "",
            "engineVersion": __version__,
            "protocolVersion": protocol_version(),
            "correlationId": self.correlation_id,
        }
        return dumps(
            {
                "protocolVersion": protocol_version(),
                "sessionId": session_id,
                "turnId": turn_id,
                "reply": reply,
                "error": error and self._error(error),
                "metadata": metadata,
            }
        )

    def _error(self, error: AgentError) -> Json:
        fields = {
            "code": error.code,
            "classification": error.classification,
            "severity": "error",
            "correlationId": self.correlation_id,
            "message": error.message,
        }
        return {**fields, "remediation": error.remediation} if error.remediation else fields
