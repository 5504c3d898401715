import pytest

from tests.forks.rig import FORKS


@pytest.fixture
async def client(daemon):
    await daemon.start(FORKS, agents={"other": daemon.agent(FORKS, permissions="approve-all")})
    return await daemon.connect()
