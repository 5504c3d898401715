"""Becoming the installed version. Our own files have been replaced by now, so nothing here may import lazily."""

import asyncio
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from subprocess import DEVNULL, PIPE

import msgspec
import structlog

from gatewayd.daemon.bequest import Bequest, exec_with
from gatewayd.daemon.options import ServeOptions
from gatewayd.daemon.process import notify_systemd
from gatewayd.daemon.signals import Signals
from gatewayd.errors import GatewayError, Refused
from gatewayd.gateway import Gateway
from gatewayd.tasks import explain

CHECK_SECONDS = 30

_CAUSE_CHARACTERS = 2000

log = structlog.get_logger()


class Restarter:
    def __init__(
        self, gateway: Gateway, options: ServeOptions, signals: Signals, bequest: Callable[[], Bequest]
    ) -> None:
        self._gateway = gateway
        self._command = options.command()
        self._signals = signals
        self._bequest = bequest

    async def run(self) -> None:
        restarts = self._gateway.restarts
        while await restarts.wanted.wait():
            try:
                await self._restart()
            except asyncio.CancelledError:
                restarts.fail(_stopping())
                raise
            except Exception as error:
                restarts.fail(failure := explain(error))
                log.error("gateway.restart_failed", error=failure.message)

    async def _restart(self) -> None:
        self._refuse_if_stopping()
        await self._check()
        self._refuse_if_stopping()
        log.info("gateway.restarting")
        self._gateway.restarts.accept()
        for _ in range(2):  # for the answers to be made, and written
            await asyncio.sleep(0)
        handed_over = await self._gateway.hand_over()
        with self._signals.held_back():
            self._refuse_if_stopping()
            notify_systemd(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
            try:
                exec_with(self._command, self._bequest(), handed_over)
            except OSError as error:
                raise _cannot_start(f"{self._command[0]}: {error.strerror}.") from None
            finally:
                notify_systemd("READY=1")

    def _refuse_if_stopping(self) -> None:
        """The next daemon would know nothing of the stop."""
        if self._signals.stop_has_come or not self._gateway.scheduler.accepting:
            raise _stopping()

    async def _check(self) -> None:
        try:
            check = await asyncio.create_subprocess_exec(
                *self._command, "--check-restart", stdin=PIPE, stdout=DEVNULL, stderr=PIPE, start_new_session=True
            )
        except OSError as error:
            raise _cannot_start(f"{self._command[0]}: {error.strerror}.") from None
        try:
            async with asyncio.timeout(CHECK_SECONDS):
                _, complaint = await check.communicate(msgspec.json.encode(self._bequest()))
        except TimeoutError:
            raise _cannot_start(f"Its check did not end within {CHECK_SECONDS} s.") from None
        finally:
            if check.returncode is None:  # not yet waited for, so the group is still its own
                with suppress(ProcessLookupError):
                    os.killpg(check.pid, signal.SIGKILL)
        if check.returncode:
            raise _cannot_start(_cause(complaint) or f"Its check ended with status {check.returncode}.")


def _cause(stderr: bytes) -> str:
    """Our own message, or else the last line, which is where Python names an exception."""
    text = "\n" + stderr.decode(errors="replace").strip()
    return text.rpartition("\ngatewayd: " if "\ngatewayd: " in text else "\n")[2][:_CAUSE_CHARACTERS]


def _cannot_start(cause: str) -> GatewayError:
    return GatewayError("cannot_start", f"The installed version cannot start, so the running daemon serves on. {cause}")


def _stopping() -> Refused:
    return Refused("stopping", "gatewayd is stopping. Its next start runs the installed version.")
