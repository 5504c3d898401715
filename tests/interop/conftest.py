import pytest

from tests.interop.agents import AGENTS, agent_command, mock_model
from tests.interop.model_script import REQUESTS


@pytest.fixture(scope="session")
def model_port():
    with mock_model() as port:
        yield port


@pytest.fixture
def model_requests():
    """What the model is sent during this test, the oldest first."""
    REQUESTS.clear()
    return REQUESTS


@pytest.fixture
def real_agents(daemon, model_port):
    """Each real agent's config, with a home of its own. No spare, which would double the processes to start."""
    commands = {name: agent_command(name, daemon.root / name, model_port) for name in AGENTS}
    return {name: {"command": argv, "env": env, "warm": False} for name, (argv, env) in commands.items()}
