"""A JSON-RPC client that records all it receives, on any of the three transports."""

import asyncio
import contextlib
import itertools
import json

from websockets.exceptions import ConnectionClosed

from tests.support.waiting import until


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.error = error
        self.code, self.message = error["code"], error["message"]
        self.reason = error["data"].get("reason") if isinstance(error.get("data"), dict) else None


async def refusal(call):
    """The RpcError that an awaitable must raise."""
    try:
        result = await call
    except RpcError as error:
        return error
    raise AssertionError(f"expected an error, got {result!r}")


def is_notice(update):
    return "gatewayd" in (update.get("_meta") or {})


def announces_only_follow(update):
    """Every session of an agent with no commands begins so. It is in a client's `log`, and not in `received`."""
    commands = update.get("availableCommands") if isinstance(update, dict) else None
    return isinstance(commands, list) and [isinstance(each, dict) and each.get("name") for each in commands] == [
        "follow"
    ]


class Reading(asyncio.Event):
    """A stream would go on filling its buffer, so its transport is paused too. A WebSocket pauses its own."""

    def __init__(self, transport):
        super().__init__()
        self._transport = transport

    def set(self):
        if self._transport and not self._transport.is_closing():
            self._transport.resume_reading()
        super().set()

    def clear(self):
        if self._transport:
            self._transport.pause_reading()
        super().clear()


class Client:
    def __init__(self, receive, write, close, cwd, transport=None):
        self.received = []
        self.sent = []
        self.log = []  # (whether it was sent, message), for both in one order
        self.handlers = {}  # method -> function from params to result; other requests wait for `answer`
        self.reading = Reading(transport)  # clear it to stop reading
        self.reading.set()
        self.process = None  # the bridge, on stdio
        self.cwd = str(cwd)
        self.write = write  # async; one message's bytes, without its newline
        self._close = close
        self._ids = itertools.count()
        self._pending = {}
        self._reader = asyncio.create_task(self._read(receive))

    @classmethod
    def on_streams(cls, reader, writer, cwd):
        async def receive():
            line = await reader.readline()
            return line if line.endswith(b"\n") else None

        async def write(data):
            writer.write(data + b"\n")
            await writer.drain()

        async def close():
            writer.transport.abort()

        return cls(receive, write, close, cwd, reader._transport)

    @classmethod
    def on_websocket(cls, websocket, cwd):
        return cls(websocket.recv, lambda data: websocket.send(data, text=True), websocket.close, cwd)

    async def _read(self, receive):
        with contextlib.suppress(ConnectionError, ConnectionClosed):
            while await self.reading.wait() and (data := await receive()):
                message = json.loads(data)
                self.log.append((False, message))
                if message.get("method") == "session/update" and announces_only_follow(message["params"]["update"]):
                    continue
                self.received.append(message)
                if "method" not in message:
                    if (future := self._pending.pop(message["id"], None)) and not future.done():
                        future.set_result(message)
                elif "id" in message and message["method"] in self.handlers:
                    await self.answer(message, self.handlers[message["method"]](message["params"]))
        for future in self._pending.values():
            if not future.done():
                future.set_result({"error": {"code": 0, "message": "closed", "data": {"reason": "test_client_closed"}}})

    @property
    def closed(self):
        return self._reader.done()

    async def close(self):
        self.reading.set()
        with contextlib.suppress(Exception):
            await self._close()
        if self.process is None:
            await asyncio.wait([self._reader], timeout=5)
        self._reader.cancel()

    async def send(self, **message):
        self.sent.append(message)
        self.log.append((True, message))
        await self.write(json.dumps({"jsonrpc": "2.0", **message}).encode())

    async def start(self, method, **params):
        """Send a request; await what this returns to get the result. Its `id` is the request's."""
        request_id = next(self._ids)
        future = self._pending[request_id] = asyncio.get_running_loop().create_future()
        await self.send(id=request_id, method=method, params=params)
        return Pending(request_id, future)

    async def call(self, method, **params):
        return await (await self.start(method, **params))

    async def notify(self, method, **params):
        await self.send(method=method, params=params)

    async def answer(self, request, result):
        await self.send(id=request["id"], result=result)

    def messages(self, method):
        return [message for message in self.received if message.get("method") == method]

    async def message(self, method, nth=0):
        await until(lambda: len(self.messages(method)) > nth)
        return self.messages(method)[nth]

    def updates(self, kind=None):
        """From `session/update` and `sessions.update` alike."""
        found = (
            m["params"]["update"] for m in self.received if m.get("method") in ("session/update", "sessions.update")
        )
        return [update for update in found if kind in (None, update.get("sessionUpdate"))]

    def text(self):
        """What the agent said, without gatewayd's notices."""
        chunks = self.updates("agent_message_chunk")
        return "".join(chunk["content"].get("text", "") for chunk in chunks if not is_notice(chunk))

    def notices(self):
        return [update["_meta"]["gatewayd"]["notice"] for update in self.updates() if is_notice(update)]

    # ACP

    async def initialize(self, **capabilities):
        return await self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)

    async def new_session(self, **meta):
        return (await self.call("session/new", cwd=self.cwd, mcpServers=[], _meta=meta))["sessionId"]

    async def load(self, session_id):
        return await self.call("session/load", sessionId=session_id, cwd=self.cwd, mcpServers=[])

    async def start_prompt(self, session_id, text):
        return await self.start("session/prompt", sessionId=session_id, prompt=[{"type": "text", "text": text}])

    async def prompt(self, session_id, text):
        """The stop reason."""
        return (await (await self.start_prompt(session_id, text)))["stopReason"]

    async def choose(self, request, option_id):
        await self.answer(request, {"outcome": {"outcome": "selected", "optionId": option_id}})

    # sessions.*

    async def create(self, key=None, **params):
        return (await self.call("sessions.create", cwd=self.cwd, key=key, **params))["key"]

    async def send_to(self, key, message, **params):
        """The run's id."""
        return (await self.call("sessions.send", key=key, message=message, **params))["runId"]

    async def wait(self, run_id, **params):
        return await self.call("sessions.wait", runId=run_id, **params)

    async def turn(self, key, message):
        """The text of a turn that must succeed."""
        outcome = await self.wait(await self.send_to(key, message))
        assert outcome["status"] == "done", outcome
        return outcome["text"]

    async def status(self, key):
        return await self.call("sessions.status", key=key)

    async def history(self, key, **params):
        page = await self.call("sessions.get", key=key, **params)
        return [(message["role"], message["text"]) for message in page["messages"]]


class Pending:
    def __init__(self, request_id, future):
        self.id = request_id
        self.done = future.done
        self._future = future

    def __await__(self):
        response = yield from self._future.__await__()
        if "error" in response:
            raise RpcError(response["error"])
        return response["result"]
