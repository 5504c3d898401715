"""Crashes and failures at exact points in a real daemon."""

import signal

import psutil

from tests.support.waiting import is_running, until

OUTLIVES_ITS_STDIN = "on_stdin_closed = lambda: time.sleep(300)"
TIDIES_OFTEN = """
from gatewayd.daemon import housekeeping
housekeeping._TIDY_SECONDS = 0.5
"""
NOTES_TERM_AND_STAYS = """
import signal
signal.signal(signal.SIGTERM, lambda *_: (HOME / f"term-{os.getpid()}").touch())
def on_stdin_closed():
    wait_for_file("exit")
    os._exit(0)
"""


async def start_patched(daemon, patch, **settings):
    """Never forked, so that `patch` runs before gatewayd's imports too."""
    await daemon.start(spawn_options={}, patch=patch, **settings)


async def crash_with_wrapper(daemon, wrapper):
    """The wrapper is stopped first, so that it has no moment in which to clean up."""
    wrapper.send_signal(signal.SIGSTOP)
    await until(lambda: wrapper.status() == psutil.STATUS_STOPPED)
    await daemon.crash()
    wrapper.kill()
    await until(lambda: not is_running(wrapper))
