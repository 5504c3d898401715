"""`gatewayd usage` and `usage.get`."""

import asyncio
import json
import sqlite3
import time
from contextlib import closing
from datetime import date

import pytest

from tests.access.support import new_token
from tests.cli.terminal import assert_harmless
from tests.cli.test_operate import complete
from tests.history.rig import NEVER_PACKS
from tests.subagents.support import as_agent, reason
from tests.support.client import refusal

# A turn's script leaves in ANSWER what the agent adds to its answer.
REPORTING = """
ANSWER = {}
HANDLERS['session/prompt'] = lambda params: ANSWER.clear() or prompt(params) | ANSWER
"""
NO_TOKENS = dict.fromkeys(
    ("totalTokens", "inputTokens", "outputTokens", "thoughtTokens", "cachedReadTokens", "cachedWriteTokens")
)


@pytest.fixture
async def client(daemon):
    await daemon.start(agents={"scripted": daemon.agent(REPORTING), "silent": daemon.agent()})
    return await daemon.connect()


def spends(*totals, currency="USD", used=100, **tokens):
    costs = [{"amount": total, "currency": currency} for total in totals]
    usage = {f"{name}Tokens": count for name, count in tokens.items()}
    return f"!for cost in {costs}: update('usage_update', used={used}, size=1000, cost=cost)\nANSWER['usage'] = {usage}"


async def groups(client, **params):
    return (await client.call("usage.get", **params))["groups"]


async def spent(client, **params):
    return {
        group["key"]: (group["totalTokens"], {cost["currency"]: cost["amount"] for cost in group["costs"] or ()})
        for group in await groups(client, **params)
    }


async def test_tokens_add_up_a_running_cost_counts_once_and_silence_is_not_zero(daemon, client):
    for key, agent in (("a", "scripted"), ("b", "scripted"), ("c", "silent")):
        await client.create(key, agentId=agent)
    await client.turn("a", spends(0.05, 0.1, total=15, input=10, output=5))
    await client.turn("a", spends(0.3, total=30, input=30, output=0))
    await client.turn("b", spends(2, currency="EUR", used=40))
    await client.turn("c", "hello")

    assert await groups(client) == [
        {"key": "scripted", "name": "scripted", "sessions": 2, "turns": 3, "turnsWithTokens": 2, **NO_TOKENS}
        | {"totalTokens": 45, "inputTokens": 40, "outputTokens": 5, "context": {"used": 40, "size": 1000}}
        | {"costs": [{"amount": 2, "currency": "EUR"}, {"amount": 0.3, "currency": "USD"}]},
        {"key": "silent", "name": "silent", "sessions": 1, "turns": 1, "turnsWithTokens": 0, **NO_TOKENS}
        | {"costs": None, "context": None},
    ]
    assert await spent(client, by="session") == {"a": (45, {"USD": 0.3}), "b": (None, {"EUR": 2}), "c": (None, {})}
    assert await spent(client, by="cwd") == {client.cwd: (45, {"USD": 0.3, "EUR": 2})}
    _, out, _ = await daemon.cli("usage")
    assert [line.split("\t") for line in out.splitlines()] == [
        ["scripted", "2", "3", "40", "5", "not reported", "45", "40/1000", "2 EUR, 0.3 USD"],
        ["silent", "1", "1", *["not reported"] * 6],
    ]
    _, out, _ = await daemon.cli("usage", "--since", "7d", "--by", "session", "--json")
    assert json.loads(out) == {"groups": await groups(client, by="session")}


async def test_a_cost_goes_on_over_a_restart_and_begins_again_when_it_falls_or_after_a_reset(daemon, client):
    await client.create("a", agentId="scripted")
    await client.turn("a", spends(1, total=1))
    await daemon.restart()
    client = await daemon.connect()
    assert await spent(client) == {"scripted": (1, {"USD": 1})}
    await client.turn("a", spends(3, total=1))
    assert await spent(client) == {"scripted": (2, {"USD": 3})}
    await client.turn("a", spends(2, total=1))
    assert await spent(client) == {"scripted": (3, {"USD": 5})}
    await client.call("sessions.reset", key="a")
    await client.turn("a", spends(10, total=1))
    assert await spent(client) == {"scripted": (4, {"USD": 15})}
    await client.call("sessions.delete", key="a")
    assert await groups(client) == []


async def test_a_crashed_agent_that_falls_back_to_its_saved_total_is_not_charged_that_again(client):
    await client.create("a", agentId="scripted")
    starts = "!update('available_commands_update', availableCommands=[])"
    for script in (starts, spends(100), starts, spends(101, 105), starts, spends(102)):
        await client.turn("a", script)
    assert await spent(client) == {"scripted": (None, {"USD": 107})}


async def test_a_period_and_a_day_have_only_what_the_cost_rose_by(daemon, client):
    await client.create("a", agentId="scripted")
    await client.turn("a", spends(1, total=10))
    await daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database, database:
        database.execute("UPDATE journal SET at = 1000000000000")
    await daemon.start(agents={"scripted": daemon.agent(REPORTING)})
    client, began = await daemon.connect(), int(time.time() * 1000)
    await client.turn("a", spends(1.5, total=20))

    for since in ("7d", "2002-01-01", began):
        assert await spent(client, since=since) == {"scripted": (20, {"USD": 0.5})}
    first, *later = (await spent(client, by="day")).items()
    assert first == (date.fromtimestamp(10**9).isoformat(), (10, {"USD": 1}))
    assert sum(tokens or 0 for _, (tokens, _) in later) == 20
    assert await groups(client, since="2999-01-01") == []


async def test_what_is_no_count_or_amount_is_not_reported(client):
    await client.create("a", agentId="scripted")
    await client.turn("a", spends("1", -1, True, None, 10**30, used=None, total="9", input=-1, output=[1]))
    await client.turn("a", spends(1, currency=7, used=-1) + "; ANSWER['usage'] = 'plenty'")
    [group] = await groups(client)
    assert group == group | NO_TOKENS | {"turns": 2, "turnsWithTokens": 0, "costs": None, "context": None}


async def test_viewers_may_read_it_agents_may_not_and_a_requester_has_only_what_it_sees(daemon, client):
    for key in "ab":
        await client.turn(await client.create(key, agentId="scripted"), spends(1, total=1))
    viewer = await daemon.websocket(await new_token(client, "guest", "viewer"))
    assert await spent(viewer) == {"scripted": (2, {"USD": 2})}
    assert await spent(client, requesterSessionKey="a") == {"scripted": (1, {"USD": 1})}
    [response] = await as_agent(client, "a", ("usage.get", {}))
    assert reason(response) == "forbidden"


async def test_a_wrong_period_or_grouping_is_named_and_the_right_ones_complete(daemon, client):
    for since in ("soon", "7", "-1d", ""):
        assert f"{since!r} is neither" in (await refusal(client.call("usage.get", since=since))).message
    assert "'model'" in (await refusal(client.call("usage.get", by="model"))).message
    status, out, err = await daemon.cli("usage", "--since", "soon")
    assert (status, out, "such as 30m, 24h or 7d" in err) == (2, "", True)
    assert await complete(daemon, "gatewayd usage --by ") == ["agent", "cwd", "day", "session"]
    assert await complete(daemon, "gatewayd usage --since 7") == ["7d"]


async def test_a_terminal_shows_small_costs_gaps_and_an_agents_words_as_text(daemon, client, on_terminal):
    await client.create("a", agentId="scripted")
    await client.turn("a", spends(0.0004, currency="\x1b[2Jcredits", total=1234567))
    await client.turn("a", "hello")
    screen = await on_terminal("usage")
    assert await screen.exit_status() == 0
    assert_harmless(screen.raw.decode())
    for words in ("1,234,567", "0.0004 \ufffd[2Jcredits", "tokens were not reported: 1."):
        assert words in screen.text


async def test_others_are_served_during_a_report_and_the_next_one_reads_no_journal_again(daemon, client):
    await client.create("a", agentId="scripted")
    flood = "!for n in range(60_000): update('usage_update', used=1, size=2, cost={'amount': n + 1, 'currency': 'USD'})"
    await client.turn("a", flood)
    await daemon.restart()
    client, other = await daemon.connect(), await daemon.connect()
    report, served = asyncio.ensure_future(spent(client)), 0
    while not report.done():
        await other.status("a")
        served += 1
    assert (report.result(), served > 3) == ({"scripted": (None, {"USD": 60_000})}, True)

    await daemon.stop()
    with closing(sqlite3.connect(daemon.state_dir / "gatewayd.db")) as database, database:
        database.execute("UPDATE journal SET entries = x'', role = 'end'")  # reading it again would find nothing
    await daemon.start(patch=NEVER_PACKS)
    assert await spent(await daemon.connect()) == report.result()
