import pytest

from tests.worktrees.rig import Shop


@pytest.fixture
def shop(daemon):
    """A repository with one commit. Call `await shop.start(...)`."""
    return Shop(daemon).init()
