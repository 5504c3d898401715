"""`gatewayd serve` as a fork of a process that has already imported it: imports are most of what a start costs."""

import asyncio
import multiprocessing
import os
import signal
import sys

from tests.support.waiting import until

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "gatewayd.__main__",
        "gatewayd.daemon.main",
        "gatewayd.daemon.serve",
        "gatewayd_acpx.backend",
    ]
)


def _run(arguments, cwd, env, stdout, log_file, patch):
    from gatewayd.__main__ import main

    os.setsid()
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    os.dup2(stdout.fileno(), 1)
    stdout.close()
    with open(log_file, "ab") as log:
        os.dup2(log.fileno(), 2)
    sys.stdout, sys.stderr = (open(descriptor, "w", buffering=1, closefd=False) for descriptor in (1, 2))  # noqa: SIM115
    sys.argv = ["gatewayd", *arguments]
    exec(patch, {})
    main()


class ForkedProcess:
    """As much of `asyncio.subprocess.Process` as the tests use."""

    @classmethod
    async def start(cls, arguments, cwd, env, log_file, patch=""):
        """`patch` is Python that runs first, but after the imports."""
        self, words = cls(), list(map(str, arguments))
        reader, writer = _CONTEXT.Pipe(duplex=False)
        with writer:
            self._process = _CONTEXT.Process(target=_run, args=(words, cwd, env, writer, log_file, patch))
            self._process.start()
        self.pid = self._process.pid
        self.stdout = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(self.stdout)
        self._transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, reader)
        return self

    @property
    def returncode(self):
        return self._process.exitcode

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError(self.pid)
        os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        await until(lambda: self.returncode is not None)
        return self.returncode
