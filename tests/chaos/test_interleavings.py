"""Random, concurrent use of a real daemon, which crashes now and then. invariants.py has what must hold."""

import asyncio
import random
from collections import Counter

import pytest

from tests.chaos.invariants import check_all
from tests.chaos.world import AGENT_SETUP, LIVE_KEYS, User, World

TRANSPORTS = ["socket", "socket", "websocket", "stdio"]
# Tight enough that runtimes are evicted, both for being idle and to make room.
RUNTIME = {"idle_ttl": 0.3, "background_ttl": 0.3, "max_runtimes": 4, "cancel_grace": 0.3, "kill_grace": 0.2}
CRASHES = [1, 1, 2, 2, 0, 0]  # in each round; only in every other do the agents wait for the next daemon


async def play_round(world, seed, steps, crashes):
    rng, founder = random.Random(seed), await world.connect()
    for number in range(LIVE_KEYS - 1):
        world.add_key(await founder.create(f"round-{seed}-{number}"))

    async def act_and_crash(user):
        for _ in range(crashes):
            await user.act(rng.randrange(steps // crashes))
            await world.crash_daemon()

    users = [User(world, f"{seed}-{number}", transport) for number, transport in enumerate(TRANSPORTS)]
    await asyncio.gather(act_and_crash(User(world, f"{seed}-crasher", "socket")), *(user.act(steps) for user in users))


@pytest.mark.parametrize(
    ("seed", "rounds", "steps"),
    [(0, 2, 30), *(pytest.param(seed, 6, 60, marks=pytest.mark.long) for seed in range(1, 7))],
)
async def test_no_interleaving_loses_an_answer_an_ending_an_update_or_a_process(daemon, seed, rounds, steps):
    agents = {"scripted": daemon.agent(AGENT_SETUP, warm=seed % 2 == 0)}
    outcomes, interrupted = Counter(), set()
    for number, crashes in enumerate(CRASHES[:rounds]):
        adopts = number % 2 == 0
        daemon.configure(runtime=RUNTIME | ({} if adopts else {"adopt_grace": 0}), agents=agents)
        world = World(daemon, first_number=number * 10_000)
        await world.start_daemon()
        await play_round(world, f"{seed}-{number}", steps, crashes)
        outcomes += await check_all(world)
        # A crash can fall between the commit of one prompt and the note that it was written.
        assert not adopts or len(world.interrupted - interrupted) <= crashes
        interrupted |= world.interrupted
        for client in world.clients:
            await client.close()
        await world.stop_daemon()
    print(dict(outcomes))
    assert all(outcomes[each] for each in ("done", "cancelled", "results owed")), (
        "the run was too tame to show anything"
    )
