"""An editor gets the same from each real agent through gatewayd as directly, but for the table in docs/acp.md."""

import asyncio
import json
import warnings

import pytest

from tests.interop.agents import AGENTS
from tests.interop.differential.comparing import differences
from tests.interop.differential.editors import EDITORS
from tests.interop.differential.known import RULES, documented, set_aside
from tests.interop.differential.normalising import normalised
from tests.interop.differential.play import Play
from tests.interop.differential.routes import routes_to
from tests.interop.differential.script import perform

PAIRS = [(agent, editor) for agent in AGENTS for editor in EDITORS]


@pytest.fixture(scope="module")
def rows_seen():
    """By agent and editor, for those that have been played."""
    return {}


async def played(daemon, agent, editor, directory, *, bare):
    """The normalised record, and the capabilities that no step tried. The record is also left in `directory`."""
    async with routes_to(agent, daemon) as routes:
        play = Play(routes, editor, bare=bare)
        record, untried = await perform(play)
    record = normalised(record, agent, play.threads, str(daemon.root), routes.server.url)
    (directory / f"{agent}-{editor}-{'bare' if bare else 'through'}.json").write_text(json.dumps(record))
    return record, untried


async def side_by_side(make_daemon, agent, editor, directory, *, both_bare=False):
    async with asyncio.TaskGroup() as group:
        plays = [
            group.create_task(played(make_daemon(), agent, editor, directory, bare=bare)) for bare in (True, both_bare)
        ]
    (bare, _), (other, untried) = (play.result() for play in plays)
    return bare, other, untried


def report(lines):
    return "\n".join([f"{len(lines)} differences, each as PATH: BARE -> THROUGH GATEWAYD", *lines[:40]])


@pytest.mark.parametrize(("agent", "editor"), PAIRS)
async def test_only_what_is_documented_differs(make_daemon, rows_seen, tmp_path, agent, editor):
    """An agent's own races can set two plays apart, so a difference is gatewayd's only if it shows twice."""
    for is_the_second in (False, True):
        bare, through, untried = await side_by_side(make_daemon, agent, editor, tmp_path)
        rows_seen[agent, editor] = set_aside(bare, through)
        if not (lines := differences(bare, through)):
            break
        if is_the_second:
            pytest.fail(report(lines), pytrace=False)
        warnings.warn(report(lines), stacklevel=1)
    assert not untried, "gatewayd advertises these, and the script has no step for them"


async def test_two_direct_plays_do_not_differ(make_daemon, tmp_path):
    """Or a difference would say nothing about gatewayd."""
    one, other, _ = await side_by_side(make_daemon, "claude", "jetbrains", tmp_path, both_bare=True)
    assert differences(one, other) == []


@pytest.mark.timeout(1200)  # by itself, it has to play them all
async def test_each_documented_difference_occurs(make_daemon, rows_seen, tmp_path):
    assert set(documented()) == set(RULES)
    for pair in PAIRS:
        if pair not in rows_seen:
            bare, through, _ = await side_by_side(make_daemon, *pair, tmp_path)
            rows_seen[pair] = set_aside(bare, through)
    assert set(documented()) - set().union(*rows_seen.values()) == set()
