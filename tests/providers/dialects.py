"""A scripted reply in the words of each API, and what each API's request says."""

import itertools
import json

from tests.support import model as scripted

# Every reply reports this much: 100 tokens in, 30 of them from the cache, and 7 out.
INPUT, CACHED, OUTPUT = 100, 30, 7
SIGNATURE = "c2lnbmVk"
_numbers = itertools.count(1)


def sse(*events):
    """With characters beyond ASCII unescaped, as most servers send them."""
    return [b"data: %s\n\n" % (e if isinstance(e, bytes) else as_bytes(e)) for e in events]


def as_bytes(document):
    return json.dumps(document, ensure_ascii=False).encode(errors="backslashreplace")


def halves(text):
    return filter(None, (text[: len(text) // 2], text[len(text) // 2 :]))


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def messages(reply):
    blocks = [{**b, "signature": SIGNATURE} if "signature" in b else b for b in reply.blocks]
    usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED}
    usage |= {"output_tokens": OUTPUT, **(reply.usage or {})}
    return list(scripted.events(reply._replace(blocks=blocks), usage))


def chat(reply):
    events = []
    for index, block in enumerate(reply.blocks):
        if block["type"] == "tool_use":
            start = {"id": f"call_{next(_numbers)}", "function": {"name": block["name"]}}
            pieces = [{"function": {"arguments": h}} for h in halves(json.dumps(block["input"]))]
            events += [chunk(tool_calls=[{"index": index, **f}]) for f in (start, *pieces)]
        elif block["type"] == "text":
            events += [chunk(content=half) for half in halves(block["text"])]
        else:
            events += [chunk(reasoning_content=half) for half in halves(block["thinking"])]
            events.append(chunk(reasoning_details=[{"type": "reasoning.text", "data": SIGNATURE}]))
    finish = {"max_tokens": "length", "refusal": "content_filter"}.get(reply.stop, "stop")
    usage = {"prompt_tokens": INPUT, "completion_tokens": OUTPUT}
    usage["prompt_tokens_details"] = {"cached_tokens": CACHED}
    return sse(*events, chunk(finish), {"choices": [], "usage": usage}, b"[DONE]")


def responses(reply):
    """The last event has no output, as ChatGPT's has none."""
    events = [{"type": "response.created", "response": {"id": "resp_1", "output": []}}]
    for index, block in enumerate(reply.blocks):
        number = next(_numbers)
        if block["type"] == "tool_use":
            kind, text = "function_call_arguments", json.dumps(block["input"])
            item = {"type": "function_call", "call_id": f"call_{number}", "name": block["name"]}
            rest = {"arguments": text}
        elif block["type"] == "text":
            kind, text = "output_text", block["text"]
            item = {"type": "message", "role": "assistant", "phase": "commentary"}
            rest = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
        else:
            kind, text = "reasoning_summary_text", block["thinking"]
            item = {"type": "reasoning", "encrypted_content": SIGNATURE}
            rest = {"summary": [{"type": "summary_text", "text": text}]}
        item["id"] = f"item_{number}"
        steps = [{"type": "response.output_item.added", "item": item}]
        steps += [{"type": f"response.{kind}.delta", "delta": half} for half in halves(text)]
        steps += [{"type": "response.output_item.done", "item": item | rest}]
        events += [step | {"output_index": index} for step in steps]
    usage = {"input_tokens": INPUT, "output_tokens": OUTPUT}
    usage["input_tokens_details"] = {"cached_tokens": CACHED}
    reason = {"max_tokens": "max_output_tokens", "refusal": "content_filter"}.get(reply.stop)
    response = {"output": [], "usage": usage, "incomplete_details": reason and {"reason": reason}}
    last = {"type": "response.incomplete" if reason else "response.completed", "response": response}
    return sse(*events, last)


def gemini(reply):
    parts = []
    for block in reply.blocks:
        if block["type"] == "tool_use":
            parts.append({"functionCall": {"name": block["name"], "args": block["input"]}})
        else:
            thought = block["type"] == "thinking"
            parts += [{"text": half, "thought": thought} for half in halves(block[block["type"]])]
    calls = [part for part in parts if "functionCall" in part]
    last = {"text": ""}
    (calls[0] if calls else last)["thoughtSignature"] = SIGNATURE
    events = [{"candidates": [{"content": {"role": "model", "parts": [p]}}]} for p in parts]
    finish = {"max_tokens": "MAX_TOKENS", "refusal": "SAFETY"}.get(reply.stop, "STOP")
    usage = {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED}
    usage |= {"candidatesTokenCount": OUTPUT - 2, "thoughtsTokenCount": 2}
    end = {"content": {"parts": [] if calls else [last]}, "finishReason": finish}
    return sse(*events, {"candidates": [end], "usageMetadata": usage})


def ollama(reply):
    said = []
    for block in reply.blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": block["input"]}
            said.append({"tool_calls": [{"function": function}]})
        else:
            field = "content" if block["type"] == "text" else "thinking"
            said += [{field: half} for half in halves(block[block["type"]])]
    events = [{"message": {"role": "assistant", **fields}, "done": False} for fields in said]
    last = {"message": {"role": "assistant", "content": ""}, "done": True}
    last |= {"prompt_eval_count": INPUT, "eval_count": OUTPUT}
    last["done_reason"] = "length" if reply.stop == "max_tokens" else "stop"
    return [as_bytes(event) + b"\n" for event in (*events, last)]


STREAMS = {speak.__name__: speak for speak in (messages, chat, responses, gemini, ollama)}
ERROR_EVENTS = {
    "messages": lambda kind, words: sse(
        {"type": "error", "error": {"type": kind, "message": words}}
    ),
    "chat": lambda kind, words: sse({"error": {"type": kind, "message": words}}),
    "responses": lambda kind, words: sse(
        {"type": "response.failed", "response": {"error": {"code": kind, "message": words}}}
    ),
    "gemini": lambda kind, words: sse({"error": {"status": kind.upper(), "message": words}}),
    "ollama": lambda kind, words: [as_bytes({"error": words}) + b"\n"],
}


def history(api, body):
    """A request as a list of ("user" or "assistant", text), ("call", id, name, arguments),
    ("result", id, text) and ("image",)."""
    read = {"messages": _of_messages, "responses": _of_responses, "gemini": _of_gemini}
    return list(read.get(api, _of_chat)(body))


def _of_content(role, content):
    for block in [{"text": content}] if isinstance(content, str) else content or ():
        if "image" in block.get("type", "") or "inlineData" in block:
            yield ("image",)
        elif "text" in block and not block.get("thought"):
            yield (role, block["text"])


def _result(call_id, content):
    pieces = list(_of_content("text", content))
    yield ("result", call_id, "".join(piece[1] for piece in pieces if piece[0] == "text"))
    yield from (piece for piece in pieces if piece == ("image",))


def _of_messages(body):
    for message in body["messages"]:
        for block in message["content"]:
            if block["type"] == "tool_use":
                yield ("call", block["id"], block["name"], block["input"])
            elif block["type"] == "tool_result":
                yield from _result(block["tool_use_id"], block["content"])
            else:
                yield from _of_content(message["role"], [block])


def _of_chat(body):
    for message in body["messages"][1:]:
        if message["role"] == "tool":
            yield from _result(message["tool_call_id"], message["content"])
        else:
            yield from _of_content(message["role"], message.get("content"))
        yield from (("image",) for _ in message.get("images", ()))
        for call in message.get("tool_calls", ()):
            name, given = call["function"]["name"], call["function"]["arguments"]
            yield ("call", call["id"], name, json.loads(given) if isinstance(given, str) else given)


def _of_responses(body):
    for item in body["input"]:
        if item["type"] == "function_call":
            yield ("call", item["call_id"], item["name"], json.loads(item["arguments"]))
        elif item["type"] == "function_call_output":
            yield from _result(item["call_id"], item["output"])
        elif item["type"] == "message" and item["role"] != "developer":
            yield from _of_content(item["role"], item["content"])


def _of_gemini(body):
    for content in body["contents"]:
        for part in content["parts"]:
            if call := part.get("functionCall"):
                yield ("call", call["id"], call["name"], call["args"])
            elif answer := part.get("functionResponse"):
                (text,) = answer["response"].values()
                yield from _result(answer["id"], [{"text": text}, *answer.get("parts", ())])
            else:
                yield from _of_content(content["role"].replace("model", "assistant"), [part])
