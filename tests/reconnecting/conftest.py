import pytest

from tests.access.support import Proxy
from tests.reconnecting.rig import remote


@pytest.fixture
async def proxy(daemon, client):
    async with Proxy(await daemon.address()) as proxy:
        yield proxy


@pytest.fixture
async def editor(daemon, proxy):
    editor = await daemon.bridge(env=remote(daemon, proxy))
    await editor.initialize()
    return editor


@pytest.fixture
async def session(editor):
    return await editor.new_session(sessionKey="main")
