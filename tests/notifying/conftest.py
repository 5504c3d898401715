import asyncio
import json
import re

import pytest


class Receiver:
    """An HTTP service on loopback, for Apprise's `json://`."""

    def __init__(self):
        self.bodies = []
        self.status = 200
        self.url = None

    async def serve(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.bodies.append(json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))))
        writer.write(b"HTTP/1.1 %d X\r\nContent-Length: 0\r\nConnection: close\r\n\r\n" % self.status)
        writer.close()


@pytest.fixture
async def receiver():
    receiver = Receiver()
    async with await asyncio.start_server(receiver.serve, "127.0.0.1", 0) as server:
        receiver.url = f"json://127.0.0.1:{server.sockets[0].getsockname()[1]}/hush-hush-topic"
        yield receiver
