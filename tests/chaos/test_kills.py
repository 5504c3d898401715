"""A busy daemon is killed again and again, and the next adopts its agents. transcripts.py has what must hold."""

import asyncio
import math
import os
import random
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.chaos import transcripts
from tests.chaos.busy_agent import SETUP
from tests.chaos.crowd import Crowd
from tests.chaos.fuse import ADOPTION, OCCASIONS, fuse
from tests.chaos.invariants import read_journal, until_none
from tests.chaos.junk import check_log
from tests.chaos.world import agent_processes
from tests.sessions.rig import long
from tests.support.waiting import PATIENCE, is_running, until

AIMS = [*OCCASIONS, ADOPTION, ADOPTION]
KILLS = 1 + len(AIMS)  # in a run
LOSES_AGENTS = 0.1  # the share of kills that some agents do not survive


class Killer:
    """The seed fixes where each kill is aimed; what else the daemon is doing then is up to the machine."""

    def __init__(self, daemon, seed):
        self.daemon = daemon
        self.rng = random.Random(seed)
        self.killed_agents = set()

    async def kill(self):
        """The running daemon, then one for each aim. A last one is left running."""
        await self.daemon.stop(signal.SIGKILL)
        for number, occasion in enumerate(self.rng.sample(AIMS, len(AIMS))):
            await self._start_doomed(occasion)
            if self.rng.random() < LOSES_AGENTS or number == KILLS // 2:
                await self._kill_agents()
        await self.daemon.start()

    async def _start_doomed(self, occasion):
        daemon, rng = self.daemon, self.rng
        steps = rng.randrange(OCCASIONS[occasion])
        with suppress(AssertionError):  # it did not get as far as listening
            await daemon.start(patch=fuse(occasion, rng.choice([0, 0, 0.3, 1.2]), steps))
        print(occasion, steps, daemon.process.pid)  # shown on failure
        assert await daemon.process.wait() == -signal.SIGKILL, daemon.log()[-2000:]

    async def _kill_agents(self):
        rng = random.Random(self.rng.random())
        share = rng.choice([0.5, 1])
        doomed = [process for process in agent_processes(self.daemon) if rng.random() < share]
        for process in doomed:
            self.killed_agents.add(process.pid)
            with suppress(psutil.NoSuchProcess):
                process.kill()
        await until(lambda: not any(map(is_running, doomed)))


async def given_up_agents(daemon, auditor, killed):
    """Their pids. Of those that are alive, a daemon gives up only one whose prompt may be half written."""
    leases = (await auditor.call("leases.list", limit=1000))["leases"]
    pids = {lease["leaseId"]: lease.get("agentPid") for lease in leases}
    at_work = {prompt["pid"] for prompt in daemon.agent_received("session/prompt")} - killed
    assert [event for event in daemon.events("lease.not_adopted") if pids[event["lease_id"]] in at_work] == []
    cut_short = {event["session"] for event in daemon.events("run.ended") if event["status"] == "interrupted"}
    given_up = (lease for lease in leases if lease["closeReason"] in ("not-adopted", "startup-orphan"))
    return {lease.get("agentPid") for lease in given_up if lease["sessionKey"] in cut_short} - killed


async def close_all(daemon, auditor):
    """Return the sessions' keys, once no process, spool or wrapper's socket is left."""

    async def under_way():
        status = await auditor.call("gateway.status")
        return [status] * bool(status["activeRuns"] or status["queuedRuns"])

    async def left_behind():
        files = [*daemon.state_dir.glob("spool/*"), *daemon.state_dir.glob("*/*.sock")]
        wrappers = [each for each in psutil.process_iter(["cmdline"]) if is_wrapper(each.info["cmdline"] or [])]
        return (await auditor.call("leases.list", limit=0))["leases"] + agent_processes(daemon) + wrappers + files

    def is_wrapper(command):
        return any(word.startswith(f"{daemon.state_dir}/") and word.endswith(".py") for word in command)

    await until_none(under_way)
    keys = [row["key"] for row in (await auditor.call("sessions.list", limit=1000))["sessions"]]
    await asyncio.gather(*(auditor.call("sessions.close", key=key) for key in keys))
    await until_none(left_behind)
    return keys


def descriptors(daemon):
    """Its pipes and spool files, where /proc shows them."""
    names = []
    for link in Path(f"/proc/{daemon.process.pid}/fd").glob("*"):
        with suppress(FileNotFoundError):
            names.append(os.readlink(link))
    return [name for name in names if name.startswith("pipe:") or "/spool/" in name]


async def survive(daemon, seed, disturb, killed_agents):
    """A crowd works until `disturb` returns. Return how many turns ended in each way."""
    await daemon.start(SETUP, runtime={"max_runtimes": 50})
    crowd, own_pipes = Crowd(daemon, seed), len(descriptors(daemon))
    await crowd.arrive()
    async with asyncio.TaskGroup() as group:
        users = list(map(group.create_task, crowd.users()))
        bystanders = list(map(group.create_task, crowd.bystanders()))
        await until(lambda: len(crowd.told) > len(users))
        await disturb()
        crowd.is_leaving = True
        await asyncio.wait_for(asyncio.gather(*users), PATIENCE)
        for bystander in bystanders:
            bystander.cancel()

    auditor = await daemon.connect()
    journals = {key: await read_journal(daemon, key) for key in await close_all(daemon, auditor)}
    await until(lambda: len(descriptors(daemon)) <= own_pipes)
    await crowd.catch_up(journals)
    transcripts.check_viewers(crowd, journals)
    transcripts.check_output(daemon, journals, killed_agents, await given_up_agents(daemon, auditor, killed_agents))
    outcomes = transcripts.check_turns(crowd, journals, killed_agents)
    transcripts.check_requests(crowd, journals)
    transcripts.check_results(journals)
    check_log(daemon)

    entries, adoptions = sum(len(each.updates()) for each in journals.values()), len(daemon.events("lease.adopted"))
    print(f"{dict(outcomes)}, {entries} entries, {adoptions} adoptions, {len(daemon.events('gateway.ready'))} starts")
    return outcomes


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seed", [0, *map(long, range(1, 1 + math.ceil(200 / KILLS)))])
async def test_no_kill_loses_repeats_or_renumbers_anything(daemon, seed):
    daemon.forked = True  # in the long run too
    killer = Killer(daemon, seed)
    outcomes = await survive(daemon, seed, killer.kill, killer.killed_agents)
    assert outcomes["in doubt"] <= KILLS // 4, "few kills fall within the writing of a prompt"
    assert len(daemon.events("lease.adopted")) > KILLS, "the run was too tame to show anything"


@pytest.mark.long
@pytest.mark.timeout(600)
async def test_no_restart_even_interrupts_a_turn(daemon):
    async def restart_often():
        for _ in range(20):
            status, _, err = await daemon.cli("restart")
            assert status == 0, err

    assert (await survive(daemon, 0, restart_often, set()))["interrupted"] == 0
    assert daemon.events("lease.not_adopted") == []
