"""A scripted model on loopback. It speaks the Messages wire, and is as strict as the real one."""

import itertools
import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

KEY = "sk-test-0123456789abcdef"
_call_numbers = itertools.count(1)


class Reply(NamedTuple):
    """`a + b` is one reply with the blocks of both."""

    blocks: tuple = ()
    stop: str | None = None
    usage: dict | None = None

    def __add__(self, other):
        return Reply(self.blocks + other.blocks, other.stop or self.stop, other.usage or self.usage)


class Raw(NamedTuple):
    """A response as given. `body` is bytes, or an iterable of pieces that are sent one by one."""

    body: object
    status: int = 200
    headers: dict | None = None


def says(text, stop=None, usage=None):
    return Reply(({"type": "text", "text": text},), stop, usage)


def thinks(text):
    return Reply(({"type": "thinking", "thinking": text, "signature": "signed"},))


def calls(name, /, **arguments):
    return Reply(({"type": "tool_use", "name": name, "input": arguments},))


def fails(status, message="scripted failure", kind="api_error", headers=None):
    body = json.dumps({"type": "error", "error": {"type": kind, "message": message}}).encode()
    return Raw(body, status, {"content-type": "application/json", **(headers or {})})


class Request:
    def __init__(self, path, headers, raw):
        self.path, self.headers, self.raw = path, headers, raw
        self.body = json.loads(raw) if raw else {}

    @property
    def system(self):
        return _text(self.body.get("system", ""))

    @property
    def tools(self):
        return [tool["name"] for tool in self.body.get("tools", ())]

    def blocks(self, kind, role=None):
        messages = [m for m in self.body["messages"] if role in (None, m["role"])]
        return [block for m in messages for block in _blocks(m["content"]) if block["type"] == kind]

    @property
    def user_texts(self):
        return [block["text"] for block in self.blocks("text", "user")]

    @property
    def results(self):
        return [_text(block["content"]) for block in self.blocks("tool_result")]

    @property
    def cacheable_blocks(self):
        """The tools, the system prompt and the messages as JSON, in a prompt cache's order."""
        blocks = self._in_cache_order()
        return [json.dumps({k: v for k, v in b.items() if k != "cache_control"}) for b in blocks]

    @property
    def cache_breakpoints(self):
        return [n for n, block in enumerate(self._in_cache_order()) if "cache_control" in block]

    def _in_cache_order(self):
        blocks = [*self.body.get("tools", ()), *_blocks(self.body.get("system", ""))]
        for message in self.body["messages"]:
            blocks += ({"role": message["role"], **block} for block in _blocks(message["content"]))
        return blocks

    @property
    def tokens(self):
        return len(self.raw) // 4


class ScriptedModel:
    """A step is a `Reply`, a `Raw`, or a function from the `Request` to one of them."""

    def __init__(self):
        self.requests = []
        self.connections = 0
        self.problems = []
        self.token_limit = None  # If set, tokens are counted and longer prompts are refused.
        self.models = ["claude-sonnet-5-5"]
        self.closing = threading.Event()
        self._steps = []
        self._always = None
        self._lock = threading.Lock()
        self.server = _Server(("127.0.0.1", 0), _Handler)
        self.server.model = self
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        self.env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": self.url}

    def __enter__(self):
        threading.Thread(target=self.server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.server.shutdown()
        self.server.server_close()

    def script(self, *steps):
        self._steps += steps

    def always(self, step):
        """For every request that the script does not cover."""
        self._always = step

    def hang(self, request):
        """A step that never answers."""
        self.closing.wait()
        return fails(500)

    def answer(self, request):
        if request.path.endswith("/v1/messages") and (problem := _problem(request)):
            self.problems.append(problem)
            return fails(400, problem, "invalid_request_error")
        if self.token_limit and request.tokens > self.token_limit:
            words = f"prompt is too long: {request.tokens} tokens > {self.token_limit} maximum"
            return fails(400, words, "invalid_request_error")
        with self._lock:
            self.requests.append(request)
            step = self._steps.pop(0) if self._steps else self._always
        step = step(request) if callable(step) else step
        if isinstance(step, Reply):
            usage = {"input_tokens": request.tokens if self.token_limit else 10, "output_tokens": 5}
            return Raw(b"".join(events(step, usage | (step.usage or {}))))
        return step or fails(400, "the script has ended", "invalid_request_error")


def events(reply, usage):
    """A reply as server-sent events."""

    def event(kind, **fields):
        return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()

    start = {"id": "msg_1", "role": "assistant", "content": [], "usage": usage}
    yield event("message_start", message=start)
    for index, block in enumerate(reply.blocks):
        empty, deltas = _pieces(block)
        yield event("content_block_start", index=index, content_block=empty)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        yield event("content_block_stop", index=index)
    has_calls = any(block["type"] == "tool_use" for block in reply.blocks)
    stop = reply.stop or ("tool_use" if has_calls else "end_turn")
    spent = {"output_tokens": usage["output_tokens"]}
    yield event("message_delta", delta={"stop_reason": stop}, usage=spent)
    yield event("message_stop")


def _pieces(block):
    def halves(kind, field, text):
        middle = len(text) // 2
        return [{"type": kind, field: half} for half in (text[:middle], text[middle:]) if half]

    if block["type"] == "tool_use":
        empty = {"id": f"toolu_{next(_call_numbers)}", **block, "input": {}}
        return empty, halves("input_json_delta", "partial_json", json.dumps(block["input"]))
    kind = block["type"]
    deltas = halves(f"{kind}_delta", kind, block[kind])
    if kind == "thinking":
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return {"type": kind, kind: ""}, deltas


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(content):
    return "".join(block["text"] for block in _blocks(content) if block["type"] == "text")


def _problem(request):
    """What Anthropic's API would refuse in this history."""
    messages = request.body["messages"]
    if not messages or messages[0]["role"] != "user" or messages[-1]["role"] != "user":
        return "the history must start and end with the user"
    asked, seen = [], set()
    for message in messages:
        blocks = _blocks(message["content"])
        if not blocks or any(b["type"] == "text" and not b["text"].strip() for b in blocks):
            return "empty content"
        answered = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(answered) != sorted(asked):
            return f"the calls {asked} have the results {answered}"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if seen & set(asked) or len(set(asked)) < len(asked):
            return "call ids must be unique"
        seen.update(asked)
    return None


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        with suppress(ConnectionError):  # Tests kill their clients.
            raise


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.model.connections += 1

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        listed = [{"id": name, "display_name": name} for name in self.server.model.models]
        body = json.dumps({"data": listed, "has_more": False}).encode()
        self._send(Raw(body, headers={"content-type": "application/json"}))

    def do_POST(self):
        length = int(self.headers["content-length"])
        if len(raw := self.rfile.read(length)) == length:
            self._send(self.server.model.answer(Request(self.path, self.headers, raw)))

    def _send(self, raw):
        self.send_response(raw.status)
        for name, value in {"content-type": "text/event-stream", **(raw.headers or {})}.items():
            self.send_header(name, value)
        if isinstance(raw.body, bytes):
            self.send_header("content-length", str(len(raw.body)))
            self.end_headers()
            self.wfile.write(raw.body)
            return
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for piece in filter(None, raw.body):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")
