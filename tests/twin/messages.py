"""Reading HTTP messages from bytes, as the twin's proxy does from a socket."""

import io
from types import SimpleNamespace

import h11

from amplifier_agent.twin.proxy.connection import HttpConnection


def _connection(data, role):
    return HttpConnection(SimpleNamespace(recv=io.BytesIO(data).read, sendall=len), role)


def _body(connection):
    return b"".join(getattr(event, "data", b"") for event in connection.read_body())


def read_request(data):
    client = _connection(data, h11.SERVER)
    return client.read_request(), _body(client)


def read_response(data, method="GET"):
    server = _connection(data, h11.CLIENT)
    server.send(h11.Request(method=method, target="/", headers=[("Host", "a")]))
    return server.read_response(), _body(server)
