"""A command on a real pty, read through a terminal emulator."""

import asyncio
import fcntl
import os
import struct
import termios
import time

import pyte

from tests.support.waiting import PATIENCE

ENTER, CTRL_C, CTRL_D = "\r", "\x03", "\x04"
# Retitles the window, writes to the clipboard, clears the screen (7-bit and 8-bit), and overwrites its own line.
HOSTILE = "\x1b]0;owned\x07\x1b]52;c;b3duZWQ=\x07\x1b[2J\x9b2J\rX\u202e"


def assert_harmless(text, bells=0):
    assert text.count("\a") == bells
    for sequence in ("\x1b]", "\x1b[2J", "\x9b", "\rX", "\u202e"):
        assert sequence not in text


class Terminal:
    def __init__(self, columns):
        self.raw = b""
        self._text = None  # rendering is slow, and `shows` polls
        self.screen = pyte.Screen(columns, 100)
        self._stream = pyte.ByteStream(self.screen)
        self._master, self._slave = os.openpty()
        self.screen.write_process_input = self.type  # the answer to "where is the cursor?"
        fcntl.ioctl(self._slave, termios.TIOCSWINSZ, struct.pack("4H", 100, columns, 0, 0))
        os.set_blocking(self._master, False)
        asyncio.get_running_loop().add_reader(self._master, self._read)

    async def start(self, daemon, *words):
        self.process = await daemon.spawn(
            *words,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            env={"TERM": "xterm-256color"},
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        return self

    def _read(self):
        try:
            while data := os.read(self._master, 65536):
                self.raw += data
                self._stream.feed(data)
                self._text = None
        except BlockingIOError:
            pass

    @property
    def lines(self):
        return self.text.split("\n")

    @property
    def text(self):
        if self._text is None:
            self._text = "\n".join(line.rstrip() for line in self.screen.display).rstrip()
        return self._text

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._slave)[3] & termios.ECHO)

    def type(self, keys):
        os.write(self._master, keys.encode())

    async def shows(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.text:
            assert time.monotonic() < deadline, f"{text!r} is not on the screen:\n{self.text}"
            await asyncio.sleep(0.02)

    async def exit_status(self):
        status = await asyncio.wait_for(self.process.wait(), PATIENCE)
        self._read()
        return status

    def close(self):
        asyncio.get_running_loop().remove_reader(self._master)
        os.close(self._master)
        os.close(self._slave)
