"""A web server for twins to talk to. As a program it is a mock service, at $PORT."""

import base64
import hashlib
import json
import os
import ssl
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

BLOCK = bytes(range(256)) * 4096


class Handler(SimpleHTTPRequestHandler):
    """Serves files, a few special paths, and otherwise a description of the request."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_GET(self):
        if self.headers["Upgrade"]:
            self._shout_back()
        elif self.path.endswith("/large"):
            self._in_chunks([BLOCK] * 100)
        elif self.path.endswith("/drip"):
            self._in_chunks(self._drip())
        elif self.path.endswith("/cut"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 100\r\n\r\nshort")
            self.close_connection = True
        elif self.path.endswith("/garbage"):
            self.wfile.write(b"220 not a web server\r\n\r\n")
        elif self.path.startswith("/files/"):
            super().do_GET()
        else:
            self.do_POST()

    def do_POST(self):
        digest = hashlib.sha256()
        for piece in self._body():
            digest.update(piece)
        seen = {
            "path": self.path,
            "host": self.headers["Host"],
            "login": self.headers["Authorization"],
            "sha256": digest.hexdigest(),
            "greeting": os.environ.get("GREETING"),
            "url": f"ws://localhost:{self.server.server_port}/link?ticket=1",
        }
        self._in_chunks([json.dumps(seen).encode() + b"\n"])

    do_PUT = do_POST

    def _body(self):
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        else:
            yield self.rfile.read(int(self.headers["Content-Length"] or 0))

    def _in_chunks(self, pieces):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
        for piece in pieces:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))
        self.wfile.write(b"0\r\n\r\n")

    def _drip(self):
        yield b"first\n"
        self.server.go_on.wait(60)
        yield b"second\n"

    def _shout_back(self):
        """A WebSocket that answers each short text in capitals."""
        key = self.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
        accept = base64.b64encode(hashlib.sha1(key.encode()).digest())
        head = b"HTTP/1.1 101 Switching\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
        self.wfile.write(head + b"Sec-WebSocket-Accept: %b\r\n\r\n\x81\x05hello" % accept)
        while start := self.rfile.read(6):
            masked = self.rfile.read(start[1] & 0x7F)
            text = bytes(byte ^ start[2 + n % 4] for n, byte in enumerate(masked))
            self.wfile.write(bytes([0x81, len(text)]) + text.upper())
        self.close_connection = True


def make_identity(folder, name):
    key, certificate = folder / f"{name}.key", folder / f"{name}.crt"
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj"
    words = [*words.split(), f"/CN={name}", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*words, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def publish(folder):
    """Make a folder a repository, which a server of its parent offers as /files/NAME.git."""
    script = """git init -qb main && git add . && git -c user.name=t -c user.email=t@t commit -qm t
        git clone -q --bare . "$1" && git -C "$1" update-server-info"""
    subprocess.run(
        ["sh", "-ec", script, "sh", f"../files/{folder.name}.git"], cwd=folder, check=True
    )


@contextmanager
def serving(folder, address="127.0.0.1", tls=None):
    with ThreadingHTTPServer((address, 0), partial(Handler, directory=folder)) as server:
        server.go_on, server.url = threading.Event(), f"http://{address}:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
