import gc
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.daemon import Daemon

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
# A shell's background job ignores SIGINT, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "unforked: `daemon.start` runs the real command, with its own command line")


def pytest_collection_finish():
    gc.freeze()  # or every full collection would scan all that was imported


def may_fork(test):
    """The quick suite does; see tests/support/forking.py."""
    marked = any(map(test.get_closest_marker, ("unforked", "long")))
    return not marked and test.path.parent.name not in ("interop", "browser")


@pytest.fixture
async def make_daemon(request):
    """Daemons that are not started yet. Afterwards each is stopped, and must have left no process and no traceback."""
    root = Path(tempfile.mkdtemp(prefix="gwd-")).resolve()  # pytest's own paths are too long for a socket address
    daemons = []

    def make():
        daemons.append(Daemon(root / str(len(daemons)), may_fork(request.node)))
        return daemons[-1]

    yield make
    failures = []
    for daemon in daemons:
        try:
            await daemon.close()
        except Exception as failure:
            failures.append(failure)
    shutil.rmtree(root)
    if failures:
        raise failures[0]


@pytest.fixture
def daemon(make_daemon):
    """Call `await daemon.start(...)`."""
    return make_daemon()


@pytest.fixture
async def client(daemon):
    """On the socket of a daemon that was started with the default test config."""
    await daemon.start()
    return await daemon.connect()
