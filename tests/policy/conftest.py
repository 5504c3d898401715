import pytest
import uvloop
from structlog.testing import capture_logs

from tests.policy.rig import Clock, ClockedGateway


def pytest_asyncio_loop_factories():
    return {"uvloop": uvloop.new_event_loop}  # as in the daemon


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def rig(daemon):
    """Call `client = await rig.start(...)`. Afterwards it must have logged no error."""
    rig = ClockedGateway(daemon.root / "clocked")
    with capture_logs() as events:
        yield rig
        await rig.close()
    assert not [event for event in events if event["log_level"] == "error"]
