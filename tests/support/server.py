"""A running `serve chat-completions`, and plain ways to talk to it."""

import http.client
import json
import socket
import subprocess
from typing import NamedTuple

from tests.support.program import wait_for

KEY = "serve-key-0123456789"
CHAT = "/v1/chat/completions"


class Response(NamedTuple):
    status: int
    headers: object
    text: str

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def refusal(self):
        return self.status, self.json["error"]["code"]

    @property
    def content(self):
        return self.json["choices"][0]["message"]["content"]

    @property
    def events(self):
        return self.text.removesuffix("\n\n").split("\n\n")

    @property
    def chunks(self):
        return [json.loads(e[6:]) for e in self.events if e.startswith("data: {")]

    @property
    def streamed_content(self):
        return "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in self.chunks)


class Server:
    """Starts on a free port. With `key=None` it has the default key."""

    def __init__(self, program, *flags, key=KEY, config=None, env=None, **options):
        self.program = program
        self.key = key or "local-dev-secret"
        self.state_path = program.agent_home / "state" / "serve.json"
        self._log_path = program.folder / "serve.stderr"
        if config is not None:
            path = program.write(program.folder / "config.json", json.dumps(config))
            flags = (*flags, "--config", path)
        env = {"AMPLIFIER_AGENT_HTTP_API_KEY": key, "AMPLIFIER_AGENT_HTTP_PORT": 0, **(env or {})}
        with open(self._log_path, "w") as log:
            argv = ("serve", "chat-completions", *flags)
            self.process = program.start(*argv, env=env, stderr=log, **options)
        wait_for(lambda: "Workspace:" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        self.url = self.log.partition(" serves ")[2].split()[0]
        self.port = int(self.url.removesuffix("/v1").rpartition(":")[2])

    @property
    def log(self):
        return self._log_path.read_text()

    @property
    def state(self):
        return json.loads(self.state_path.read_text())

    def close(self):
        self.process.terminate()
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise
        assert "Traceback" not in self.log, self.log

    def send(self, method, path, body=None, headers=None):
        """The connection, its response unread. In `headers`, None leaves one out."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=90)
        given = {"Authorization": f"Bearer {self.key}", **(headers or {})}
        body = json.dumps(body) if isinstance(body, dict | list) else body
        connection.request(method, path, body, {k: v for k, v in given.items() if v is not None})
        return connection

    def request(self, *arguments, **options):
        return finish(self.send(*arguments, **options))

    def get(self, path, headers=None):
        return self.request("GET", path, headers=headers)

    def begin_chat(self, *messages, headers=None, **fields):
        return self.send("POST", CHAT, chat_body(*messages, **fields), headers)

    def chat(self, *messages, **options):
        return finish(self.begin_chat(*messages, **options))

    def connect(self, data=b""):
        sock = socket.create_connection(("127.0.0.1", self.port), timeout=90)
        sock.sendall(data)
        return sock

    def head(self, *lines, version="HTTP/1.1"):
        """The start of a chat request, as bytes."""
        start = [f"POST {CHAT} {version}", "Host: localhost", f"Authorization: Bearer {self.key}"]
        return "\r\n".join([*start, *lines, "", ""]).encode()


def said(text, role="assistant", **more):
    return {"role": role, "content": text, **more}


def chat_body(*messages, **fields):
    """A string among `messages` is the user's."""
    listed = [{"role": "user", "content": m} if isinstance(m, str) else m for m in messages]
    usual = {"model": "amplifier", "messages": listed or [{"role": "user", "content": "Do it."}]}
    return usual | fields


def finish(connection):
    """Read the response from an `HTTPConnection` or a socket, and close that."""
    try:
        if isinstance(connection, socket.socket):
            response = http.client.HTTPResponse(connection)
            response.begin()
        else:
            response = connection.getresponse()
        return Response(response.status, response.headers, response.read().decode())
    finally:
        connection.close()
