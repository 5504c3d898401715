"""The client in front of every relay. While the clock runs it only reads and scans bytes, so it is never the limit."""

import base64
import itertools
import json
import os
import re
import select
import socket
import struct
import subprocess
import time

from websockets.frames import Frame, Opcode

READ_BYTES = 120 * 1024
SILENCE_SECONDS = 60
NUMBER = re.compile(rb"#(\d+)#")

# Used again and again: to fault in fresh memory for 60 MB takes a client as long as a relay needs for half of it.
_received = bytearray(b" " * 64 * 2**20)


class Wire:
    """`inputs` are the descriptors to read: the first carries updates and the last carries answers."""

    def __init__(self, *inputs):
        self.inputs = inputs
        self.session_id = None
        self._ids = itertools.count(1)

    def request(self, method, **params):
        return self.frame(
            json.dumps({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}).encode()
        )

    def prompt(self, text):
        return self.request("session/prompt", sessionId=self.session_id, prompt=[{"type": "text", "text": text}])

    def exchange(self, request, until=b'"result"'):
        """Send, and return what the answer's descriptor has given once `until` is among it."""
        return self.timed_exchange(request, until)[1]

    def timed_exchange(self, request, until):
        started, size, reads, tail, answers = time.perf_counter(), 0, 0, b"", self.inputs[-1]
        self.write(request)
        while True:
            ready = select.select(self.inputs, [], [], SILENCE_SECONDS)[0]
            assert ready, f"no answer; the last bytes were {tail!r}"
            for descriptor in ready:
                if size + READ_BYTES > len(_received):
                    _received.extend(bytes(len(_received)))
                began = size
                size += os.readv(descriptor, [memoryview(_received)[size : size + READ_BYTES]])
                assert size > began, f"the connection closed after {tail!r}"
                reads += 1
                if descriptor == answers:
                    tail = tail[-512:] + _received[max(began, size - 1024) : size]
                    if until in tail or (reads < 8 and _received.find(until, began, size) >= 0):
                        return time.perf_counter() - started, bytes(memoryview(_received)[:size])
                    assert b'"error":{' not in tail, tail

    def drain(self, seconds):
        pieces = []
        while ready := select.select(self.inputs, [], [], seconds)[0]:
            pieces.append(os.read(ready[0], READ_BYTES))
            assert pieces[-1], "the connection closed"
        return b"".join(pieces)

    def initialize(self):
        self.exchange(self.request("initialize", protocolVersion=1, clientCapabilities={}), b"protocolVersion")
        return self

    def new_session(self, cwd):
        answer = self.exchange(self.request("session/new", cwd=str(cwd), mcpServers=[]))
        self.session_id = re.findall(rb'"sessionId": ?"([^"]+)"', answer)[-1].decode()
        return self

    def turn(self, text):
        """(seconds, the bytes received)"""
        return self.timed_exchange(self.prompt(text), b"stopReason")

    def frame(self, message):
        return message + b"\n"


class Stdio(Wire):
    def __init__(self, command, **options):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, bufsize=0, **options
        )
        self.write = self.process.stdin.write
        super().__init__(self.process.stdout.fileno())

    def close(self):
        self.process.stdin.close()
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


class Socket(Wire):
    def __init__(self, *sockets):
        self._sockets = sockets
        self.write = sockets[-1].sendall
        super().__init__(*(each.fileno() for each in sockets))

    def close(self):
        for each in self._sockets:
            each.close()


def tcp(port, request=None):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    if request:
        connection.sendall(f"GET {request[0]} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n".encode())
        connection.sendall("".join(f"{header}\r\n" for header in (*request[1:], "")).encode())
        head = b""
        while not head.endswith(b"\r\n\r\n"):
            head += connection.recv(1) or b"\r\n\r\n"
        assert head[9:12] in (b"101", b"200"), head
    return connection


class WebSocket(Socket):
    def __init__(self, port, path, *headers):
        key = base64.b64encode(os.urandom(16)).decode()
        upgrade = (
            "Upgrade: websocket",
            "Connection: Upgrade",
            f"Sec-WebSocket-Key: {key}",
            "Sec-WebSocket-Version: 13",
        )
        super().__init__(tcp(port, (path, *upgrade, *headers)))

    def frame(self, message):
        return Frame(Opcode.TEXT, message).serialize(mask=True)


class PostAndEvents(Socket):
    """sandbox-agent's transport: requests are POSTs, and updates are server-sent events."""

    def __init__(self, port):
        self._port, self._path = port, f"/v1/acp/{os.urandom(8).hex()}"
        super().__init__(tcp(port))

    def initialize(self):
        super().initialize()  # the stream exists only after a first message
        Socket.__init__(self, tcp(self._port, (self._path, "Accept: text/event-stream")), *self._sockets)
        return self

    def frame(self, message):
        head = f"POST {self._path}?agent=mock HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
        return f"{head}Content-Length: {len(message)}\r\n\r\n".encode() + message


def numbers(received):
    return list(map(int, NUMBER.findall(received)))
