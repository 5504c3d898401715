"""Plain HTTP requests, certificates, and a proxy whose links can be cut. All on loopback."""

import asyncio
import contextlib
import subprocess

import psutil

UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}
ACCEPTED = 101


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def http_request(address, path, headers):
    """A header whose value is None is left out."""
    lines = (f"{name}: {value}\r\n" for name, value in {"Host": address, **headers}.items() if value is not None)
    return f"GET {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode()


async def open_tcp(address):
    host, port = address.split(":")
    return await asyncio.open_connection(host, port)


async def http_status(address, path, headers):
    reader, writer = await open_tcp(address)
    with contextlib.closing(writer):
        writer.write(http_request(address, path, headers))
        return int((await reader.readline()).split()[1])


async def handshake(address, headers, query=""):
    """The HTTP status of an attempt to open the WebSocket."""
    return await http_status(address, f"/acp{query}", UPGRADE | headers)


async def new_token(client, name, role="operator"):
    return (await client.call("tokens.create", name=name, role=role))["token"]


def started_nothing(daemon):
    return not (daemon.agent_received() or psutil.Process(daemon.process.pid).children())


def make_certificate(directory, name="gateway"):
    """A self-signed one for 127.0.0.1, as the `web` section of a config."""
    certificate, key = str(directory / f"{name}.crt"), str(directory / f"{name}.key")
    words = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -addext"
    subprocess.run(
        [*words.split(), "subjectAltName=IP:127.0.0.1", "-subj", f"/CN={name}", "-out", certificate, "-keyout", key],
        check=True,
        capture_output=True,
    )
    return {"tls_cert": certificate, "tls_key": key}


class Proxy:
    def __init__(self, target):
        self.links = self.refused = 0
        self.down = False  # while set, new links are cut at once
        self.to_gateway, self.to_client = asyncio.Event(), asyncio.Event()  # clear one to hold up that direction
        self.go_on()
        self._target = target
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.go_on()

    def go_silent(self):
        """A black hole: nothing passes, and nobody is told."""
        self.to_gateway.clear()
        self.to_client.clear()

    def go_on(self):
        self.to_gateway.set()
        self.to_client.set()

    def cut(self):
        """Whatever is on its way is lost."""
        while self._writers:
            self._writers.pop().transport.abort()

    async def _relay(self, reader, writer):
        if self.down:
            self.refused += 1
            writer.transport.abort()
            return
        self.links += 1
        far_reader, far_writer = await open_tcp(self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(_copy(reader, far_writer, self.to_gateway), _copy(far_reader, writer, self.to_client))


async def _copy(reader, writer, is_open):
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        while True:
            data = await reader.read(1000)  # small, so that a cut falls inside a frame
            await is_open.wait()
            if not data or writer.is_closing():
                return
            writer.write(data)
            await writer.drain()
            await asyncio.sleep(0)
