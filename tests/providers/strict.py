"""What each family of servers refuses in a history, in the words that it uses.

A rule function takes a request's body and yields its objections. A signature is valid if it is one
that this family's scripted replies carry.
"""

import json
import re
from itertools import pairwise
from typing import NamedTuple

from tests.providers import dialects
from tests.providers.hosts import document
from tests.support.model import fails, says, thinks

MAX_IMAGE_CHARACTERS = 1000


def unanswered_calls(api, body):
    waiting, seen = [], set()
    for kind, *fields in [*dialects.history(api, body), ("user",)]:
        if kind == "call":
            if fields[0] in seen:
                yield "tool call ids must be unique"
            seen.add(fields[0])
            waiting.append(fields[0])
        elif kind == "result" and fields[0] in waiting:
            waiting.remove(fields[0])
        elif kind == "result" or (kind == "user" and waiting):
            yield "every tool call needs exactly one result, directly after it"


def anthropic(body):
    yield from unanswered_calls("messages", body)
    messages = body["messages"]
    if (messages[0]["role"], messages[-1]["role"]) != ("user", "user"):
        yield "the conversation must start and end with a user message"
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    for m, message in enumerate(messages):
        kinds = [block["type"] for block in message["content"]]
        if not kinds or kinds[-1] == "thinking":
            yield f"messages.{m}: the content must not be empty or end in a thinking block"
        if kinds != sorted(kinds, key=lambda kind: kind != "tool_result"):
            yield f"messages.{m}: `tool_result` blocks must come first"
        for b, block in enumerate(message["content"]):
            yield from _anthropic_block(block, f"messages.{m}.content.{b}")


def _anthropic_block(block, path):
    match block["type"]:
        case "text" if not block["text"].strip():
            yield "messages: text content blocks must contain non-whitespace text"
        case "thinking" if block["signature"] != dialects.SIGNATURE:
            yield f"{path}: Invalid `signature` in `thinking` block"
        case "tool_use" if not re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]):
            yield f"{path}.tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
        case "image" if len(block["source"]["data"]) > MAX_IMAGE_CHARACTERS:
            yield f"{path}.image.source.base64.data: image dimensions exceed max allowed size"
        case "tool_result":
            for n, inner in enumerate(block["content"]):
                if block.get("is_error") and inner["type"] != "text":
                    yield f"{path}.tool_result: all content must be type `text` if `is_error`"
                yield from _anthropic_block(inner, f"{path}.tool_result.content.{n}")


def openai(body):
    yield from unanswered_calls("responses", body)
    for item, following in pairwise([*body["input"], {"type": "end"}]):
        if len(item.get("call_id", "")) > 64:
            yield "Invalid 'call_id': string too long"
        if item["type"] == "reasoning":
            if item["encrypted_content"] != dialects.SIGNATURE:
                yield "The encrypted content could not be verified."
            if following.get("role") == "user" or following["type"] == "end":
                yield "Item of type 'reasoning' was provided without its required following item."
    if _has_large_image(body):
        yield "The image data you provided does not represent a valid image."


def gemini(body):
    contents = body["contents"]
    if (contents[0]["role"], contents[-1]["role"]) != ("user", "user"):
        yield "Please ensure that multiturn requests start and end with a user turn."
    for before, content in pairwise([{"role": "model", "parts": []}, *contents]):
        parts = content["parts"]
        calls = [part for part in parts if "functionCall" in part]
        asked = sum("functionCall" in part for part in before["parts"])
        if not parts:
            yield "contents.parts must not be empty."
        if calls and before["role"] != "user":
            yield "Please ensure that function call turn comes immediately after a user turn."
        answered = sum("functionResponse" in part for part in parts)
        if answered != asked or (asked and len(parts) != asked):
            yield "Please ensure that the number of function response parts is equal to the calls."
        if calls and "thoughtSignature" not in calls[0]:
            yield "Function call is missing a thought_signature in functionCall parts."
        valid = (dialects.SIGNATURE, "skip_thought_signature_validator")
        if any(part.get("thoughtSignature", valid[0]) not in valid for part in parts):
            yield "Corrupted thought signature."
    if _has_large_image(body):
        yield "Unable to process input image."


def mistral(body):
    yield from unanswered_calls("chat", body)
    messages = body["messages"]
    for n, (before, message) in enumerate(pairwise(messages), 1):
        if "reasoning_content" in message:
            yield f"body.messages.{n}.assistant.reasoning_content: Extra inputs are not permitted"
        if (before["role"], message["role"]) == ("tool", "user"):
            yield "Unexpected role 'user' after role 'tool'"
        for call in message.get("tool_calls", ()):
            if not re.fullmatch(r"[a-zA-Z0-9]{9}", call["id"]):
                yield f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9"
        if not (message["content"] or message.get("tool_calls")):
            yield "Assistant message must have either content or tool_calls, but not none."
    if messages[-1]["role"] == "assistant":
        yield "Expected last role User or Tool for serving but got assistant"
    if dialects.history("chat", body).count(("image",)) > 2:
        yield "Total number of images exceeds the maximum allowed of 2."


def deepseek(body):
    yield from unanswered_calls("chat", body)
    if ("image",) in dialects.history("chat", body):
        yield "Failed to deserialize messages: unknown variant `image_url`, expected `text`"
    for before, message in pairwise(body["messages"]):
        if before["role"] == message["role"] != "tool":
            yield "The model does not support successive user or assistant messages."
        if message["role"] == "assistant" and not message.get("reasoning_content"):
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."


def openrouter(body):
    """With Claude behind it."""
    yield from unanswered_calls("chat", body)
    if not 2 <= json.dumps(body).count('"cache_control"') <= 4:
        yield "A maximum of 4 blocks with cache_control may be provided"
    for message in body["messages"]:
        if any(d["data"] != dialects.SIGNATURE for d in message.get("reasoning_details", ())):
            yield "messages.1.content.0: Invalid `signature` in `thinking` block"
    if _has_large_image(body):
        # The path is into the request as the gateway translated it.
        yield "messages.99.content.1.image.source.base64: image exceeds 5 MB maximum"


def _has_large_image(body):
    return re.search(rf"[A-Za-z0-9+/]{{{MAX_IMAGE_CHARACTERS + 1}}}", json.dumps(body))


def wrapped_by_openrouter(status, message, kind="invalid_request_error"):
    raw = json.dumps({"type": "error", "error": {"type": kind, "message": message}})
    error = {"message": "Provider returned error", "code": status, "metadata": {"raw": raw}}
    return document({"error": error}, status)


class Family(NamedTuple):
    provider: str
    model: str
    rules: object
    refuse: object = fails

    def step(self, reply=None):
        """A step for `Host` that refuses what this family would, and otherwise gives `reply`."""

        def answer(request):
            objection = next(self.rules(request.body), None)
            return (
                self.refuse(400, objection) if objection else reply or thinks("Hm.") + says("Ok.")
            )

        return answer


FAMILIES = {
    "anthropic": Family("anthropic", "claude-sonnet-5-5", anthropic),
    "openai": Family("openai", "gpt-6.2-sol", openai),
    "gemini": Family("gemini", "gemini-3.8-flash", gemini),
    "mistral": Family("chat-completions", "mistral-large-latest", mistral),
    "deepseek": Family("chat-completions", "deepseek-reasoner", deepseek),
    "openrouter": Family(
        "chat-completions", "anthropic/claude-sonnet-5.5", openrouter, wrapped_by_openrouter
    ),
}
