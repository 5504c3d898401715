"""A relay whose client is on stdin and stdout."""

import os
import threading

from gatewayd.client.link import LineReader, Link
from gatewayd.client.relay import Relay
from gatewayd.client.stdio import warn, write_out
from gatewayd.errors import MAX_MESSAGE_BYTES


class StdioRelay(Relay):
    def run(self, link: Link | None, last_answers_seconds: float) -> None:
        """Ends the process."""
        os.set_blocking(0, True)
        threading.excepthook = _exit_on_bug
        self.begin(link)
        stdin, exchange = LineReader(0, MAX_MESSAGE_BYTES), self._exchange
        while lines := stdin.read():
            for line in lines[:-1].split(b"\n"):
                self.from_client(line)
        if stdin.unfinished:
            self.from_client(bytes(stdin.unfinished))
        with self._state:
            self._state.wait_for(
                lambda: not exchange.awaits_answers and (exchange.is_up or not self._link), last_answers_seconds
            )
        self._flush()
        self._writing.acquire(timeout=1)
        os._exit(0)

    def _deliver(self, lines: bytes) -> None:
        write_out(lines)

    def _warn(self, text: str) -> None:
        warn(text)


def _exit_on_bug(failure: threading.ExceptHookArgs) -> None:
    """A client notices an exit, and would wait for ever on a relay that had lost a thread."""
    threading.__excepthook__(failure)
    os._exit(1)
