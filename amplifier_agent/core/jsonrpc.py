"""One end of a JSON-RPC 2.0 connection, on which both ends may send requests.

A server on standard input and output is:

    RpcPeer(line_writer(sys.stdout.buffer), {"ping": lambda params: {}}).serve(sys.stdin.buffer)
"""

import itertools
import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any, NamedTuple

from amplifier_agent.core.cancel import CancelToken
from amplifier_agent.core.errors import Cancelled
from amplifier_agent.core.jsonio import Json, dumps, loads

PARSE_ERROR, INVALID_REQUEST, METHOD_NOT_FOUND = -32700, -32600, -32601
INVALID_PARAMS, INTERNAL_ERROR, REQUEST_CANCELLED = -32602, -32603, -32800
MAX_MESSAGE_BYTES = 32 << 20

# Sends a message, or a batch of responses. It is called from any thread.
SendMessage = Callable[[Any], None]
# Takes the params of a request or a notification, and returns the result or a `Deferred`.
# Handlers run in the order of the messages, on the thread that receives them, so one that blocks
# or calls `request` must defer. An `RpcError` becomes the response; any other exception becomes
# an internal error.
RpcHandler = Callable[[Json], Any]


class RpcError(Exception):
    """An error response: one that was received, or one that a handler wants sent."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code, self.message, self.data = code, message, data


class Deferred(NamedTuple):
    """A result that `work` computes on its own thread, while further messages are handled.

    Its token is cancelled if the other end cancels the request, or the connection closes.
    """

    work: Callable[[CancelToken], Any]


class RpcPeer:
    """Safe from any thread."""

    def __init__(
        self,
        send: SendMessage,
        handlers: Mapping[str, RpcHandler],
        cancel_method: str = "",
        on_invalid: Callable[[bytes, RpcError], None] | None = None,
    ) -> None:
        """`cancel_method` is the notification whose `requestId` cancels a request, either way.

        Input that is not JSON-RPC gets an error response. With `on_invalid` the peer is lenient:
        such input goes there instead, and bytes that are not UTF-8 are replaced.
        """
        self.closed: Exception | None = None  # Why the connection ended.
        self._send = send
        self._handlers = {cancel_method: self._cancel_deferred, **handlers}
        self._cancel_method = cancel_method
        self._on_invalid = on_invalid
        self._ids = itertools.count(1)
        self._pending: dict[str, queue.SimpleQueue[Json | BaseException]] = {}
        self._deferred: dict[str, CancelToken] = {}
        self._workers: list[threading.Thread] = []

    def request(
        self,
        method: str,
        params: Json,
        cancel: CancelToken,
        timeout: float | None = None,
        send: SendMessage | None = None,
        cancellable: bool = True,
    ) -> Any:
        """The result. Raises `RpcError`, `TimeoutError`, `Cancelled`, or the reason for `close`.

        After a timeout or a cancel, the other end is told to stop if the request is `cancellable`.
        `send` replaces the peer's own for this request, as when it needs its own HTTP headers.
        """
        request_id = next(self._ids)
        outcomes = self._pending[str(request_id)] = queue.SimpleQueue()
        try:
            with cancel.on_cancel(lambda: outcomes.put(Cancelled())):
                if self.closed:
                    raise self.closed
                (send or self._send)(_message(id=request_id, method=method, params=params))
                outcome = outcomes.get(timeout=timeout)
        except queue.Empty:
            outcome = TimeoutError(f"{method} was not answered in time")
        finally:
            self._pending.pop(str(request_id), None)
        if isinstance(outcome, Cancelled | TimeoutError) and cancellable and self._cancel_method:
            with suppress(OSError):
                self.notify(self._cancel_method, {"requestId": request_id})
        if isinstance(outcome, BaseException):
            raise outcome
        if (error := outcome.get("error")) is not None:
            fields = error if isinstance(error, dict) else {}
            text = str(fields.get("message") or dumps(error))
            raise RpcError(fields.get("code", INTERNAL_ERROR), text, fields.get("data"))
        return outcome.get("result")

    def notify(self, method: str, params: Json | None = None) -> None:
        self._send(_message(method=method) | ({} if params is None else {"params": params}))

    def is_pending(self, request_id: object) -> bool:
        return str(request_id) in self._pending

    def settle(self, request_id: object, outcome: Json | Exception) -> None:
        """End one of our requests with a response or an error, if it is still pending."""
        if outcomes := self._pending.pop(str(request_id), None):
            outcomes.put(outcome)

    def close(self, reason: Exception) -> None:
        """Fail pending and later requests with `reason`, and cancel deferred work."""
        self.closed = self.closed or reason
        for request_id in list(self._pending):
            self.settle(request_id, self.closed)
        for token in list(self._deferred.values()):
            token.cancel()

    def serve(self, stream: IO[bytes], limit: int = MAX_MESSAGE_BYTES) -> None:
        """Handle messages until the input ends, then close and wait for deferred work."""
        try:
            self.read_lines(stream, limit)
        finally:
            self.close(ConnectionError("the other end closed the connection"))
            self.join()

    def join(self) -> None:
        """Wait until deferred work has been answered."""
        for worker in self._workers:
            worker.join()

    def read_lines(self, stream: IO[bytes], limit: int = MAX_MESSAGE_BYTES) -> None:
        """Handle one message a line. A line over `limit` bytes is invalid, and never held whole."""
        skipping = False
        while not self.closed and (line := stream.readline(limit + 1)):
            if skipping or len(line) > limit:
                if not skipping:
                    problem = f"The message is larger than the limit of {limit >> 20} MiB."
                    self._respond([self._invalid(line, RpcError(PARSE_ERROR, problem))], False)
                skipping = not line.endswith(b"\n")
            elif line.strip():
                self.receive(line)

    def receive(self, data: bytes) -> None:
        """Handle one message, or a batch."""
        try:
            document = loads(data.decode("utf-8-sig", "replace") if self._on_invalid else data)
        except ValueError as error:
            problem = RpcError(PARSE_ERROR, f"The message is not valid JSON: {error}")
            self._respond([self._invalid(data, problem)], False)
            return
        is_batch = isinstance(document, list) and bool(document)
        messages = document if is_batch else [document]
        if self._on_invalid and not all(map(_is_valid, messages)):
            self._on_invalid(data, RpcError(INVALID_REQUEST, "It is not a JSON-RPC message."))
            messages = filter(_is_valid, messages)
        responses = list(map(self._handle, messages))
        if any(map(callable, responses)):
            worker = threading.Thread(target=self._respond, args=(responses, is_batch), daemon=True)
            worker.start()
            self._workers = [*filter(threading.Thread.is_alive, self._workers), worker]
        else:
            self._respond(responses, is_batch)

    def _invalid(self, data: bytes, error: RpcError) -> Json | None:
        return self._on_invalid(data, error) if self._on_invalid else _error_response(None, error)

    def _handle(self, message: Any) -> Json | Callable[[], Json | None] | None:
        """The response, if one is due, or a function that computes it."""
        request_id = message.get("id") if isinstance(message, dict) else None
        if not _is_valid(message):
            if _is_response(message):  # Answering it could start an endless exchange of errors.
                return None
            problem = 'A request is an object with "jsonrpc": "2.0" and a method.'
            return _error_response(request_id, RpcError(INVALID_REQUEST, problem))
        if _is_response(message):
            self.settle(request_id, message)
            return None
        response = _response(message, lambda: self._call(message))
        if not isinstance(deferred := response.get("result"), Deferred):
            return response if "id" in message else None
        key = dumps(request_id) if "id" in message else f"notification {next(self._ids)}"
        token = self._deferred[key] = CancelToken()

        def finish() -> Json | None:
            response = _response(message, lambda: deferred.work(token))
            self._deferred.pop(key, None)
            return response if "id" in message else None

        return finish

    def _call(self, message: Json) -> Any:
        if not message["method"] or not (handler := self._handlers.get(message["method"])):
            raise RpcError(METHOD_NOT_FOUND, f"There is no method {message['method']}.")
        if not isinstance(params := message.get("params") or {}, dict):
            raise RpcError(INVALID_PARAMS, "params must be an object.")
        return handler(params)

    def _cancel_deferred(self, params: Json) -> None:
        if token := self._deferred.get(dumps(params.get("requestId"))):
            token.cancel()

    def _respond(self, responses: list[Any], is_batch: bool) -> None:
        finished = (response() if callable(response) else response for response in responses)
        if due := list(filter(None, finished)):
            try:
                self._send(due if is_batch else due[0])
            except OSError as error:
                self.close(error)


def line_writer(stream: IO[bytes]) -> SendMessage:
    """Writes each message as one whole line, whichever thread sends it."""
    lock = threading.Lock()

    def send(message: Any) -> None:
        line = f"{dumps(message)}\n".encode()
        with lock:
            stream.write(line)
            stream.flush()

    return send


def _message(**fields: Any) -> Json:
    return {"jsonrpc": "2.0", **fields}


def _is_response(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("method") is not None:
        return False
    return "result" in message or "error" in message


def _is_valid(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
        return False
    return isinstance(message.get("method"), str) or _is_response(message)


def _response(request: Json, compute: Callable[[], Any]) -> Json:
    try:
        return _message(id=request.get("id"), result=compute())
    except RpcError as error:
        failure = error
    except Cancelled:
        failure = RpcError(REQUEST_CANCELLED, "The request was cancelled.")
    except Exception as error:
        failure = RpcError(INTERNAL_ERROR, f"{type(error).__name__}: {error}")
    return _error_response(request.get("id"), failure)


def _error_response(request_id: Any, error: RpcError) -> Json:
    details = {} if error.data is None else {"data": error.data}
    return _message(id=request_id, error={"code": error.code, "message": error.message, **details})
