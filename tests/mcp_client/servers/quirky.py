"""A stdio server with the habits that its one argument, a JSON object, asks for.

It appends its process id, then each message that it gets, to the file `record`.
"""

import json
import os
import signal
import subprocess
import sys
import time

habits = json.loads(sys.argv[1])
STATELESS = "2026-07-28"
version = habits.get("version", "2025-06-18")
tools = habits.get("tools", [{"name": "act", "inputSchema": {"type": "object"}}])
tools += [{"name": f"t{number}"} for number in range(habits.get("more_tools", 0))]
lists = {"tools": tools, "resources": habits.get("resources"), "prompts": habits.get("prompts")}
capabilities = {name: {} for name, items in lists.items() if items}


def record(entry):
    with open(habits["record"], "a") as file:
        file.write(json.dumps(entry) + "\n")


def send(**message):
    if habits.get("chatty"):
        print('INFO sending\n{"level": "info", "id": 1, "result": "fine"}\n\n[1, 2]')
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/message", "params": {}}))
    message = {"jsonrpc": "2.0", **message}
    line = json.dumps([message] if habits.get("batch") else message, ensure_ascii=False)
    print(line, end=habits.get("newline", "\n"), flush=True)


def meet(name, others):
    """Returns only if the others are running at the same time."""
    open(name, "w").close()
    while not all(map(os.path.exists, others)):
        time.sleep(0.01)


def call(params):
    wish = params["arguments"]
    if "die" in wish:
        if wish["die"] == "leaving a child":
            record({"pid": subprocess.Popen(["sleep", "600"]).pid})
        print("fatal: out of cheese", file=sys.stderr, flush=True)
        os._exit(3)
    if "hang" in wish:
        return None
    if "meet" in wish:
        meet(*wish["meet"])
    if "ask" in wish:
        send(id="mine", method=wish["ask"])
        return {"content": [{"type": "text", "text": sys.stdin.readline()}]}
    if "rounds" in wish and len(params.get("requestState", "")) < wish["rounds"]:
        return {
            "resultType": "input_required",
            "requestState": params.get("requestState", "") + ".",
        }
    if "nan" in wish:
        return {"structuredContent": float("nan")}
    if "result" in wish:
        return wish["result"]
    text = json.dumps([params["name"], wish], ensure_ascii=False)
    if "size" in wish:
        text = "x" * wish["size"]
    if "env" in wish:
        text = json.dumps([os.environ.get(name) for name in wish["env"]])
    if "where" in wish:
        text = json.dumps([os.getcwd(), os.getpgrp()])
    return {"content": [{"type": "text", "text": text}]}


def page(kind, cursor):
    start, size = int(cursor or cursor == ""), habits.get("page", 10_000)
    more = start + size < len(lists[kind])
    cursor = habits.get("cursor", str(start + size) if more else None)
    if "empty_cursor" in habits:
        cursor = None if start else ""
    return {kind: lists[kind][start : start + size], "nextCursor": cursor}


def answer(method, params):
    if method == "server/discover" and version == STATELESS:
        return {"supportedVersions": [version], "capabilities": capabilities}
    if method == "server/discover" and habits.get("probe") == "crash":
        sys.exit(1)
    if method == "server/discover" and habits.get("probe") == "ignore":
        return None
    if method == "initialize" and version != STATELESS:
        extra = {"instructions": habits.get("instructions")}
        return {"protocolVersion": version, "capabilities": capabilities, **extra}
    if method.removesuffix("/list") in capabilities:
        return page(method.removesuffix("/list"), params.get("cursor"))
    if method == "tools/call":
        return call(params)
    if method == "resources/read":
        return {"contents": [{"uri": params["uri"], "text": f"inside {params['uri']}"}]}
    raise LookupError


record({"pid": os.getpid()})
if habits.get("stubborn"):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    record({"pid": subprocess.Popen(["sleep", "600"], start_new_session=True).pid})
if "meet" in habits:
    meet(*habits["meet"])
if "say" in habits:
    print(os.path.expandvars(habits["say"]) * habits.get("times", 1), file=sys.stderr, flush=True)
if "exit" in habits:
    sys.exit(habits["exit"])
time.sleep(habits.get("delay", 0))
for line in sys.stdin:
    record(request := json.loads(line))
    try:
        if "id" in request and (result := answer(request["method"], request["params"])) is not None:
            send(id=request["id"], result=result)
    except LookupError:
        send(id=request["id"], error={"code": -32601, "message": "Method not found"})
record({"ended": True})
time.sleep(600 if habits.get("stubborn") else 0)
