"""One side of a JSON-RPC 2.0 conversation: requests both ways, cancellation, and strict order.

Each message is handled in its own turn of the event loop. So whatever a message starts or wakes has run before the
next is looked at: a cancel finds the prompt before it, and a turn has ended before the updates that follow it.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Protocol

from gatewayd.codec import check_shape, decode, encode
from gatewayd.errors import Disconnected, GatewayError, Refused, RemoteError, RequestCancelled
from gatewayd.rpc.channel import Channel
from gatewayd.shapes import Json, RequestId, dig
from gatewayd.tasks import explain
from gatewayd.unread import leading_ids

CANCEL_REQUEST = "$/cancel_request"
_LINGER_SECONDS = 5
_MAX_UNREAD_BYTES = 8 * 1024 * 1024  # past this much of our output, the other side's requests wait until it reads


@dataclass(slots=True)
class Request:
    id: RequestId
    method: str
    params: Any
    after_response: Callable[[], object] | None = None  # set by a handler whose result must be seen first


@dataclass(slots=True)
class Batch:
    """Its answers go out in one array, once the last is there."""

    unfinished: int = 1  # its requests, and the reading of it
    answers: list[bytes] = field(default_factory=list)
    afterwards: list[Callable[[], object]] = field(default_factory=list)


class Handler(Protocol):
    async def request(self, request: Request) -> Any: ...
    def notification(self, method: str, params: Any) -> None: ...


def notification(method: str, params: Any) -> bytes:
    return encode(_with_params({"jsonrpc": "2.0", "method": method}, params))


def error_response(request_id: RequestId, error: GatewayError) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "error": error.to_wire()})


def _with_params(message: Json, params: Any) -> Json:
    if params is not None:
        message["params"] = params
    return message


class Peer:
    handler: Handler
    cancel_method = CANCEL_REQUEST
    takes_batches = False  # of all that is spoken here, only MCP 2025-03-26 has them

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        channel.receiver = self
        self.next_request_id = 0
        self.max_in_flight: Callable[[], int] = lambda: 1024
        self.failure: GatewayError | None = None  # set once no answer can come any more
        self.closed = False
        self.on_close: list[Callable[[], object]] = []
        self._loop = asyncio.get_running_loop()
        self._inbox: deque[bytes] = deque()
        self._pumping = False
        self._input_ended = False
        self._linger: asyncio.TimerHandle | None = None
        self._asked: dict[RequestId, asyncio.Future[Any]] = {}
        self._answering: dict[asyncio.Task[None], RequestId] = {}

    @property
    def busy(self) -> bool:
        return bool(self._asked or self._answering)

    async def request(self, method: str, params: Any) -> Any:
        """Ask and wait. Cancelling the wait withdraws the request."""
        return await self.start_request(method, params)

    def start_request(self, method: str, params: Any) -> asyncio.Future[Any]:
        """Send it now. Cancelling the future withdraws it."""
        if self.failure:
            raise self.failure
        request_id = self.next_request_id
        self.next_request_id += 1
        self.send(encode(_with_params({"jsonrpc": "2.0", "id": request_id, "method": method}, params)))
        return self.await_answer(request_id)

    def await_answer(self, request_id: int) -> asyncio.Future[Any]:
        answer = self._asked[request_id] = self._loop.create_future()
        answer.add_done_callback(lambda _: self._withdraw(request_id))
        return answer

    def notify(self, method: str, params: Any) -> None:
        self.send(notification(method, params))

    def send(self, message: bytes) -> None:
        self.channel.send((message,))

    def close(self, error: GatewayError | None = None) -> None:
        if self.closed:
            return
        self.closed = True
        self._inbox.clear()
        self._fail_requests(error or Disconnected())
        if self._linger:
            self._linger.cancel()
        for task in self._answering:
            task.cancel()
        self.channel.close()
        while self.on_close:
            self.on_close.pop()()

    def receive(self, messages: list[bytes]) -> None:
        if self.closed:
            return
        if self._inbox:
            self.channel.set_reading(False)
        self._inbox.extend(messages)
        if not self._pumping:
            self._pump()

    def reject(self, error: GatewayError, message_start: bytes) -> None:
        """Answer a message that cannot be read; under its id if that can be seen, so that its sender stops waiting."""
        request_id, answer_id = leading_ids(message_start) if isinstance(error, Refused) else (None, None)
        self._settle(answer_id, {"error": error.to_wire()})
        self._refuse(request_id, error)

    def _withdraw(self, request_id: RequestId) -> None:
        if self._asked.pop(request_id, None):
            self.notify(CANCEL_REQUEST, {"requestId": request_id})

    def _refuse(self, request_id: RequestId, error: GatewayError) -> None:
        self.send(error_response(request_id, error))

    def _reply(self, answer: bytes, batch: Batch | None, afterwards: Callable[[], object] | None = None) -> None:
        if batch:
            batch.answers.append(answer)
            batch.afterwards += [afterwards] if afterwards else []
            return
        self.send(answer)
        if afterwards:
            afterwards()

    def input_ended(self) -> None:
        self._input_ended = True
        if not self._pumping:
            self._pump()

    def _take_batch(self) -> None:
        """A subclass may take messages off the front of the inbox in bulk."""

    def _must_wait(self) -> bool:
        return not self.channel.writable and self.unread_bytes() > _MAX_UNREAD_BYTES

    def _input_finished(self) -> None:
        self._fail_requests(Disconnected())
        if self.channel.lost or not self._answering:
            self.close()
        elif not self._linger:
            self._linger = self._loop.call_later(_LINGER_SECONDS, self.close)

    def _pump(self) -> None:
        self._pumping = False
        self._take_batch()
        if self._inbox and self._must_wait():
            self._pumping = True
            self._loop.call_later(0.05, self._pump)
        elif self._inbox:
            self._pumping = True
            try:
                self._dispatch(self._inbox.popleft())
            finally:
                self._loop.call_soon(self._pump)
        elif self._input_ended:
            self._input_finished()
        else:
            self.channel.set_reading(True)

    def unread_bytes(self) -> int:
        writer = self.channel.writer
        return 0 if writer.is_closing() else writer.get_write_buffer_size()

    def _dispatch(self, data: bytes) -> None:
        if not data or data.isspace():
            return
        try:
            check_shape(data)
            message = decode(data)
            if self.takes_batches and isinstance(message, list):
                self._route_batch(message)
            else:
                self._route(message)
        except GatewayError as error:
            self.reject(error, data)

    def _route_batch(self, messages: list[Any]) -> None:
        limit = self.max_in_flight()
        if not 0 < len(messages) <= limit:
            raise Refused("invalid_request", f"A batch must hold from 1 to {limit} messages.")
        batch = Batch()
        for message in messages:
            try:
                self._route(message, batch)
            except GatewayError as error:
                batch.answers.append(error_response(None, error))
        self._count_down(batch)

    def _count_down(self, batch: Batch) -> None:
        batch.unfinished -= 1
        if batch.answers and not batch.unfinished and not self.closed:
            self.send(b"[%b]" % b",".join(batch.answers))
            for afterwards in batch.afterwards:
                afterwards()

    def _route(self, message: Any, batch: Batch | None = None) -> None:
        if not isinstance(message, dict):
            raise Refused("invalid_request", "A message must be one JSON object; batches are not part of ACP.")
        request_id, method = message.get("id"), message.get("method")
        if request_id is not None and type(request_id) not in (int, str):
            raise Refused("invalid_request", "A message's `id` must be an integer or a string.")
        if method is None and ("result" in message or "error" in message):
            self._settle(request_id, message)
        elif not isinstance(method, str) or message.get("jsonrpc") != "2.0":
            error = Refused("invalid_request", 'A request needs "jsonrpc": "2.0" and a `method` that is a string.')
            if batch:
                batch.answers.append(error_response(request_id, error))
            else:
                self._refuse(request_id, error)
        elif "id" in message:
            self._accept(Request(request_id, method, message.get("params")), batch)
        elif method == self.cancel_method and batch:  # a request of the same batch has to begin first
            self._loop.call_soon(self._cancel, dig(message, "params", "requestId"))
        elif method == self.cancel_method:
            self._cancel(dig(message, "params", "requestId"))
        else:
            try:
                self.handler.notification(method, message.get("params"))
            except Exception as error:
                explain(error)  # a notification has no answer to carry it

    def _settle(self, request_id: RequestId, response: Json) -> None:
        answer = self._asked.pop(request_id, None)
        if answer is None or answer.done():
            return
        if response.get("error") is not None:
            answer.set_exception(self._error_from(response["error"]))
        else:
            answer.set_result(response.get("result"))

    def _error_from(self, error: object) -> RemoteError:
        return RemoteError(error)

    def _accept(self, request: Request, batch: Batch | None) -> None:
        if len(self._answering) < (limit := self.max_in_flight()):
            self._answering[self._loop.create_task(self._answer(request, batch))] = request.id
            if batch:
                batch.unfinished += 1
        else:
            error = Refused("too_many_requests", f"{limit} requests are in flight; wait for an answer.")
            self._reply(error_response(request.id, error), batch)

    def _cancel(self, request_id: object) -> None:
        for task, answering in self._answering.items():
            if answering == request_id and not task.cancelling():
                task.cancel()

    async def _answer(self, request: Request, batch: Batch | None) -> None:
        try:
            result = await self.handler.request(request)
            self._reply(encode({"jsonrpc": "2.0", "id": request.id, "result": result}), batch, request.after_response)
        except asyncio.CancelledError:
            if self.cancel_method == CANCEL_REQUEST:  # ACP wants an answer; MCP forbids one
                self._reply(error_response(request.id, RequestCancelled()), batch)
        except Exception as error:
            self._reply(error_response(request.id, explain(error)), batch)
        finally:
            if task := asyncio.current_task():
                del self._answering[task]
            if batch:
                self._count_down(batch)
            if self._linger and not self._answering:
                self.close()

    def _fail_requests(self, error: GatewayError) -> None:
        self.failure = self.failure or error
        while self._asked:
            _, answer = self._asked.popitem()
            if not answer.done():
                answer.set_exception(error)
