"""Google's generateContent API."""

import re
from urllib.parse import quote

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.events import TextDelta, ThinkingDelta
from amplifier_agent.core.jsonio import Json
from amplifier_agent.core.messages import Image, Message, Part, Text, Thinking, ToolCall, Usage
from amplifier_agent.providers.adapter import (
    ApiAdapter,
    ModelInfo,
    Prompt,
    encode_groups,
    token_count,
    tool_call,
    without_none,
)
from amplifier_agent.providers.catalog import find_model
from amplifier_agent.providers.client import HttpRequest, OnDelta, ReplyReader, Stop
from amplifier_agent.providers.errors import ProviderError, error_from_event, unfinished_reply
from amplifier_agent.providers.options import invalid

# An effort as a level for Gemini 3 and later, and as a budget of tokens for Gemini 2.5.
_EFFORTS = {
    "none": ("MINIMAL", 0),
    "minimal": ("MINIMAL", 512),
    "low": ("LOW", 4096),
    "medium": ("MEDIUM", 12_288),
    "high": ("HIGH", 24_576),
    "xhigh": ("HIGH", 24_576),
    "max": ("HIGH", 24_576),
}
_STOPS: dict[str, Stop] = {"STOP": "done", "MAX_TOKENS": "length", "CONTINUATION": "length"}
_REFUSAL = re.compile("SAFETY|RECITATION|BLOCKLIST|PROHIBITED|SPII|LANGUAGE|ESCALATION|PUP_|ARMOR")
_SIGNATURE = "thoughtSignature"
_UNSIGNED = "skip_thought_signature_validator"  # Google's placeholder for other models' calls.


class GeminiAdapter(ApiAdapter):
    default_window = 1_000_000

    def configure(self) -> None:
        options = self.options
        self._model = self.endpoint.model.removeprefix("models/")
        self._is_old = bool(re.match(r"gemini-[12]\b", self._model))
        self._known = find_model("gemini", self._model)
        self.default_window = self._known.window or self.default_window
        self._effort = options.text("reasoning_effort", "effort").lower()
        temperature = options.number("temperature")
        self.settings = without_none(
            maxOutputTokens=self.output_limit(
                self._known.output, "max_output_tokens", "max_tokens"
            ),
            # Below their own default, later models are known to loop.
            temperature=0.7 if temperature is None and self._is_old else temperature,
            thinkingConfig=self._thinking(),
        )

    def _thinking(self) -> Json:
        if not self._effort:
            return {"includeThoughts": True}
        if self._effort not in _EFFORTS:
            raise invalid("effort", f"one of {', '.join(_EFFORTS)}")
        level, budget = _EFFORTS[self._effort]
        if self._is_old:
            return {"includeThoughts": bool(budget), "thinkingBudget": budget}
        if self._effort in ("xhigh", "max") and self._known.xhigh:
            level = "XHIGH"
        return {"includeThoughts": True, "thinkingLevel": level}

    @property
    def root(self) -> str:
        return f"{self.endpoint.base_url.removesuffix('/v1beta')}/v1beta"

    def headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.endpoint.key}

    def build_request(self, prompt: Prompt) -> HttpRequest:
        body: Json = {"generationConfig": dict(self.settings)}
        body["systemInstruction"] = {"parts": [{"text": prompt.system}]}
        if prompt.tools:
            declarations = [
                {"name": name, "description": description, "parametersJsonSchema": parameters}
                for name, description, parameters in prompt.tools
            ]
            body["tools"] = [{"functionDeclarations": declarations}]
        body["contents"] = encode_groups(prompt, self._content)
        method = "streamGenerateContent?alt=sse" if self.streaming else "generateContent"
        return HttpRequest(
            f"{self.root}/models/{quote(self._model, '')}:{method}", self.headers(), body
        )

    def _content(self, group: list[Message]) -> Json:
        if group[0].role == "assistant":
            return {"role": "model", "parts": self._reply(group[0])}
        return {"role": "user", "parts": self._inputs(group)}

    def _reply(self, message: Message) -> list[Json]:
        parts: list[Json] = []
        for part in message.parts:
            if isinstance(part, Image):
                continue
            signed = part.vendor or {}
            if isinstance(part, ToolCall):
                call = {"id": part.id, "name": part.name, "args": part.arguments}
                parts.append({"functionCall": call, **signed})
            elif isinstance(part, Text) and (part.text or signed):
                parts.append({"text": part.text, **signed})
            elif signed:
                parts.append({"text": part.text, "thought": True, **signed})
        # Of parallel calls, the first alone is signed.
        first_call = next((part for part in parts if "functionCall" in part), None)
        if first_call and not self._is_old:
            first_call.setdefault(_SIGNATURE, _UNSIGNED)
        return parts

    def _inputs(self, group: list[Message]) -> list[Json]:
        responses: list[Json] = []
        others: list[Json] = []
        for message in group:
            images = [
                {"inlineData": {"mimeType": i.media_type, "data": i.data}} for i in message.images
            ]
            if message.role == "user":
                others += [{"text": message.text}, *images] if message.text else images
                continue
            outcome = {"error" if message.is_error else "output": message.text}
            response: Json = {"id": message.call_id, "name": message.tool_name, "response": outcome}
            if self._is_old:  # Its results cannot hold images.
                others += images
            elif images:
                response["parts"] = images
            responses.append({"functionResponse": response})
        return responses + others

    def reader(self, on_delta: OnDelta) -> ReplyReader:
        return _GeminiReader(on_delta)

    def adapt(self, failure: ProviderError) -> bool:
        if not (failure.is_bad_request and failure.mentions("thinking")):
            return False
        if self._effort in ("none", "minimal"):  # Many models cannot think so little.
            self._effort = "low"
            self.settings["thinkingConfig"] = self._thinking()
            return True
        return not self._effort and bool(self.settings.pop("thinkingConfig", None))

    def models(self, cancel: CancelToken) -> list[ModelInfo]:
        entries = self.fetch_pages(
            cancel,
            "models",
            {"pageSize": 1000},
            "pageToken",
            lambda page: page.get("nextPageToken"),
        )
        return [
            ModelInfo(
                name := entry["name"].removeprefix("models/"),
                entry.get("displayName") or name,
                token_count(entry, "inputTokenLimit") or None,
                token_count(entry, "outputTokenLimit") or None,
                ("tools", "streaming", "vision", *(["thinking"] if entry.get("thinking") else [])),
            )
            for entry in entries
            if "generateContent" in entry.get("supportedGenerationMethods", ["generateContent"])
        ]


class _TextBlock:
    """Text of one kind that arrives in pieces. A signature ends it."""

    def __init__(self, kind: type[Text] | type[Thinking]) -> None:
        self.kind = kind
        self.pieces: list[str] = []
        self.vendor: Json | None = None


class _GeminiReader(ReplyReader):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._parts: list[_TextBlock | ToolCall] = []

    def feed(self, event: Json) -> None:
        if event.get("error"):
            raise error_from_event(event)
        if token_count(usage := event.get("usageMetadata"), "promptTokenCount"):
            self.usage = Usage(
                token_count(usage, "promptTokenCount"),
                token_count(usage, "candidatesTokenCount")
                + token_count(usage, "thoughtsTokenCount"),
                token_count(usage, "cachedContentTokenCount"),
            )
        if reason := (event.get("promptFeedback") or {}).get("blockReason"):
            self.stop, self.refusal = "refused", str(reason)
        for candidate in (event.get("candidates") or ())[:1]:
            for part in (candidate.get("content") or {}).get("parts") or ():
                self._add(part)
            if reason := candidate.get("finishReason"):
                self._stopped(reason)
        self.ended = bool(self.stop and usage)

    def _add(self, part: Json) -> None:
        vendor = {_SIGNATURE: part[_SIGNATURE]} if part.get(_SIGNATURE) else None
        if call := part.get("functionCall"):
            self._parts.append(
                tool_call(call.get("id"), call.get("name"), call.get("args"), vendor)
            )
            return
        kind = Thinking if part.get("thought") else Text
        if text := part.get("text") or "":
            self.on_delta(ThinkingDelta(text) if kind is Thinking else TextDelta(text))
        elif not vendor:
            return
        last = self._parts[-1] if self._parts else None
        if not isinstance(last, _TextBlock) or last.kind is not kind or last.vendor:
            self._parts.append(last := _TextBlock(kind))
        last.pieces.append(text)
        last.vendor = vendor

    def _stopped(self, reason: str) -> None:
        if reason in _STOPS:
            self.stop = _STOPS[reason]
        elif _REFUSAL.search(reason):
            self.stop, self.refusal = "refused", reason
        else:  # A malformed call, for one. The next try usually succeeds.
            raise unfinished_reply(reason)

    def parts(self) -> list[Part]:
        return [
            part.kind("".join(part.pieces), part.vendor) if isinstance(part, _TextBlock) else part
            for part in self._parts
        ]


ADAPTER = GeminiAdapter
