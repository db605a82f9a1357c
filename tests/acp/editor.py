"""The editor's end of `acp`. Every raw line of the agent's is checked when the editor closes."""

import itertools
import json
import os
import queue
import subprocess
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path

import jsonschema
import pytest

from tests.support.program import EXECUTABLE, ROOT

TOOLS = ROOT / ".build/tools/acp"
FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
_RECORDING = 'log=$1; shift; tee "$log.in" | "$@" | tee "$log.out"'


class Refused(Exception):
    def __init__(self, code, message, data=None):
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


def installed(name):
    if not (TOOLS / ".complete").exists():
        pytest.skip("the protocol's SDK and schema are not installed; see .ci/setup/acp.sh")
    return TOOLS / name


class Editor:
    """Single-threaded: it answers the agent while it waits for a response."""

    def __init__(self, program, flags, capabilities, through_sdk):
        self.program, self.capabilities = program, capabilities
        self.received = []
        self.choices = []  # For permission requests: an option's kind, a response, or None to wait.
        self.buffers = {}  # Texts that differ from the disk, by path.
        self.save = lambda path, text: Path(path).write_bytes(text.encode())
        self._ids = itertools.count()
        self._sent, self.lines, self._inbox = [], [], queue.SimpleQueue()
        self._log = through_sdk and program.folder / f"log-{os.urandom(4).hex()}"
        argv = [EXECUTABLE, "acp", *flags]
        if through_sdk:
            sdk = installed("python/bin/python"), Path(__file__).with_name("sdk_client.py")
            argv = [*sdk, "sh", "-c", _RECORDING, "sh", self._log, *argv]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.child = subprocess.Popen(argv, env=program.env, cwd=program.home, **pipes)
        self.reading = threading.Event()
        self.reading.set()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        self.agent = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def _read(self):
        with suppress(ValueError):  # A test closed the pipe.
            while self.reading.wait() and (line := self.child.stdout.readline()):
                self.lines.append(line)
                self._inbox.put(line)
        self._inbox.put(b"")

    def write(self, data):
        self.child.stdin.write(data)
        self.child.stdin.flush()

    def send(self, **message):
        self._sent.append(message)
        self.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def start(self, method, **params):
        self.send(id=(request_id := next(self._ids)), method=method, params=params)
        return request_id

    def until(self, condition):
        while not (value := condition()):
            line = self._inbox.get(timeout=120)
            assert line, "the agent has gone"
            self.received.append(message := json.loads(line))
            if "method" in message and "id" in message and (response := self._answer(message)):
                self.send(id=message["id"], **response)
        return value

    def _answer(self, request):
        params = request["params"]
        if request["method"] == "session/request_permission":
            if not isinstance(choice := self.choices.pop(0), str):
                return choice
            (chosen,) = [option for option in params["options"] if option["kind"] == choice]
            return {"result": {"outcome": {"outcome": "selected", "optionId": chosen["optionId"]}}}
        try:
            if request["method"] == "fs/write_text_file":
                self.save(params["path"], params["content"])
                return {"result": {}}
            text = self.buffers.get(params["path"]) or Path(params["path"]).read_text("utf-8-sig")
            return {"result": {"content": text}}
        except OSError as error:
            code = -32002 if isinstance(error, FileNotFoundError) else -32603
            return {"error": {"code": code, "message": str(error)}}

    def result(self, request_id):
        def responses():
            return [m for m in self.received if "method" not in m and m["id"] == request_id]

        if "error" in (response := self.until(responses)[-1]):
            raise Refused(**response["error"])
        return response["result"]

    def call(self, method, **params):
        return self.result(self.start(method, **params))

    def error(self, method, **params):
        with pytest.raises(Refused) as raised:
            self.call(method, **params)
        return raised.value

    def new(self, cwd=None, servers=()):
        self.opened = self.call("session/new", **self.place(cwd, servers))
        self.session = self.opened["sessionId"]
        return self.session

    def place(self, cwd=None, servers=()):
        return {"cwd": str(cwd or self.program.project), "mcpServers": list(servers)}

    def ask(self, *blocks, session=None):
        """Send a prompt, and return its request's id."""
        prompt = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
        return self.start("session/prompt", sessionId=session or self.session, prompt=prompt)

    def prompt(self, *blocks, session=None):
        return self.result(self.ask(*blocks, session=session))["stopReason"]

    def cancel(self, session=None):
        self.send(method="session/cancel", params={"sessionId": session or self.session})

    def requests(self, method):
        return [message["params"] for message in self.received if message.get("method") == method]

    @property
    def questions(self):
        return self.requests("session/request_permission")

    def updates(self, *kinds, session=None):
        own = (p for p in self.requests("session/update") if session in (None, p["sessionId"]))
        return [p["update"] for p in own if p["update"]["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk", session=None):
        return "".join(u["content"].get("text", "") for u in self.updates(kind, session=session))

    @property
    def calls(self):
        """Each tool call as its updates have left it."""
        merged = {}
        for update in self.updates("tool_call", "tool_call_update"):
            merged.setdefault(update["toolCallId"], {}).update(update)
        return list(merged.values())

    def close(self, is_cut_off=False):
        """The exit status. With `is_cut_off`, the last line may be incomplete."""
        self.reading.set()
        with suppress(OSError):
            self.child.stdin.close()
        status = self.child.wait(120)
        self._reader.join(120)
        if is_cut_off and not self.lines[-1].endswith(b"\n"):
            self.lines.pop()
        sent, lines = self._sent, self.lines
        if self._log:
            sent = list(map(json.loads, Path(f"{self._log}.in").read_bytes().splitlines()))
            lines = Path(f"{self._log}.out").read_bytes().splitlines(keepends=True)
            # The SDK drops an update that it cannot read. It stops listening when it is closed.
            late = sum(b'"available_commands_update"' in line for line in lines)
            assert len(lines) - late <= len(self.lines) <= len(lines)
        audit(sent, lines, self.capabilities)
        return status


def shown(call):
    return "\n".join(item["content"]["text"] for item in call["content"] if "content" in item)


def diffs(call):
    items = (item for item in call["content"] if item["type"] == "diff")
    return [(Path(item["path"]).name, item.get("oldText"), item["newText"]) for item in items]


@cache
def _definitions():
    path = installed("node_modules/official-sdk/schema/v1/schema.json")
    return json.loads(path.read_bytes())["$defs"]


@cache
def validator(method, is_response):
    """For the message's own definition, since the schema's root accepts bad updates."""
    names = ["Error"]
    if method:
        own = (name for name, body in _definitions().items() if body.get("x-method") == method)
        names = [name for name in own if name.endswith("Response") == is_response]
    (name,) = names
    return jsonschema.Draft202012Validator({"$defs": _definitions(), "$ref": f"#/$defs/{name}"})


def audit(sent, lines, capabilities):
    """The schema, and the rules of the protocol that it cannot express."""
    methods = {m["id"]: m["method"] for m in sent if "id" in m and "method" in m}
    statuses = {}
    for line in lines:
        message = json.loads(line.decode())
        json.dumps(message, ensure_ascii=False).encode()  # Strict parsers refuse a lone surrogate.
        assert message["jsonrpc"] == "2.0" and len(line.decode().splitlines()) == 1
        if "error" in message:
            validator(None, True).validate(message["error"])
        elif "result" in message:
            validator(methods.pop(message["id"]), True).validate(message["result"])
        else:
            validator(message["method"], False).validate(params := message["params"])
            call = params.get("update") or params.get("toolCall") or {}
            kind, key = call.get("sessionUpdate"), (params.get("sessionId"), call.get("toolCallId"))
            if kind == "tool_call":
                assert key not in statuses
            elif key[1]:
                assert statuses[key] in ("pending", "in_progress")
            statuses[key] = call.get("status", statuses.get(key))
            if needed := {"notice": "notices", "compaction_update": "compaction"}.get(kind):
                assert needed in capabilities["session"]
