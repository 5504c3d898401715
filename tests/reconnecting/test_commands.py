"""`prompt`, `attach`, `sessions send`, `sessions wait` and `mcp` reconnect."""

import asyncio
import json
import time
from asyncio.subprocess import PIPE

import pytest

from tests.reconnecting.rig import BURST, IN_TWO_PARTS, active_run, impatient, link_down, remote
from tests.sessions.rig import HOLD, HOLD_UNTIL_GO, counted, hold, prompts_received
from tests.subagents.support import pending_approval, prompted, say_after, spawn
from tests.support.client import Client, refusal
from tests.support.waiting import until


@pytest.fixture
def command(daemon, proxy):
    def start(*words, stdin=asyncio.subprocess.DEVNULL, **env):
        return daemon.spawn(*words, stdin=stdin, stdout=PIPE, stderr=PIPE, env=remote(daemon, proxy, **env))

    return start


@pytest.fixture
async def mcp(daemon):
    servers = []

    async def start(env=None):
        process = await daemon.spawn("mcp", "--session", "main", stdin=PIPE, stdout=PIPE, env=env)
        servers.append(Client.on_streams(process.stdout, process.stdin, daemon.cwd))
        servers[-1].process = process
        return servers[-1]

    yield start
    for server in servers:
        await server.close()


def start_tool(server, name, **arguments):
    return server.start("tools/call", name=name, arguments=arguments)


async def result_of(call):
    result = await call
    assert not result["isError"], result
    return json.loads(result["content"][0]["text"])


async def test_prompt_prints_the_whole_answer_once(daemon, client, proxy, command):
    process = await command("prompt", "-s", await client.create("main"), IN_TWO_PARTS)
    first = await process.stdout.read(1)
    run = await active_run(client)
    async with link_down(proxy):
        daemon.release("go")
        await client.wait(run)
    out, err = await process.communicate()
    assert (process.returncode, (first + out).decode().rstrip("\n"), err) == (0, counted(2 * BURST), b"")
    assert prompts_received(daemon) == [IN_TWO_PARTS]


async def test_prompt_gives_up_on_a_gateway_that_stays_away(daemon, client, proxy, command):
    process = await command("prompt", "-s", await client.create("main"), HOLD, **impatient(daemon, 0.5))
    await process.stdout.readexactly(len("held"))
    async with link_down(proxy):
        _, err = await process.communicate()
    assert process.returncode == 6 and b"gatewayd attach main" in err


async def test_attach_says_that_it_waits_and_shows_what_was_asked_meanwhile(daemon, client, proxy, command):
    await hold(client, await client.create("main"), f"{HOLD_UNTIL_GO}; say(ask())")
    process = await command("attach", "main", stdin=PIPE)
    await process.stdout.readuntil(b"held")
    async with link_down(proxy):
        daemon.release("go")
        await pending_approval(client)
        await process.stdout.readuntil(b"Reconnecting.")
        process.stdin.write(b"typed meanwhile\n")
    assert b"Reconnected." in await process.stdout.readuntil(b"The agent asks")
    out, _ = await process.communicate(b"y\n")
    assert process.returncode == 0 and out.count(b"echo: typed meanwhile") == 1


async def test_attach_ends_if_its_session_was_deleted_meanwhile(client, proxy, command):
    await client.turn(await client.create("main"), "hello")
    process = await command("attach", "main", stdin=PIPE)
    await process.stdout.readuntil(b"echo: hello")
    async with link_down(proxy):
        await client.call("sessions.delete", key="main")
    assert await process.wait() == 4


async def test_wait_goes_on_waiting(daemon, client, proxy, command):
    run = await hold(client, await client.create("main"), f"{HOLD_UNTIL_GO}; say(' and done')")
    process = await command("sessions", "wait", run)

    async def connected():
        return (await client.call("gateway.status"))["connections"] == 2

    await until(connected)
    async with link_down(proxy):
        pass
    await until(lambda: proxy.links == 2)
    daemon.release("go")
    assert (await process.communicate(), process.returncode) == ((b"held and done\n", b""), 0)


async def test_a_spawn_and_a_send_whose_answers_were_lost_happen_once(daemon, client, proxy, mcp):
    await client.send_to(await client.create("main"), HOLD)
    earlier = await spawn(client, "main", "earlier")
    await client.wait(earlier.run)
    server = await mcp(remote(daemon, proxy))
    await server.call("ping")
    proxy.to_client.clear()
    spawning = await start_tool(server, "sessions_spawn", task="spawned")
    sending = await start_tool(server, "sessions_send", key=earlier.key, message="sent")
    await prompted(daemon, 4)
    async with link_down(proxy):
        pass

    for call, text in ((spawning, "echo: spawned"), (sending, "echo: sent")):
        assert (await client.wait((await result_of(call))["runId"]))["text"] == text
    assert sorted(prompts_received(daemon)) == sorted([HOLD, "earlier", "spawned", "sent"])
    assert (await client.call("gateway.status"))["sessions"] == 3
    assert "idempotency" not in json.dumps([await server.call("tools/list"), server.received]).lower()
    second = await result_of(await start_tool(server, "sessions_spawn", task="spawned"))
    assert second["runId"] != (await result_of(spawning))["runId"]


async def test_a_tools_wait_goes_on_and_keeps_to_its_time(daemon, client, proxy, mcp):
    child = await spawn(client, await client.create("main"), say_after("go"))
    server = await mcp(remote(daemon, proxy))
    patient, withdrawn, brief = [
        await start_tool(server, "subagents", action="wait", runId=child.run, timeoutSeconds=seconds)
        for seconds in (40, 40, 3)
    ]
    await server.call("ping")
    async with link_down(proxy):
        await server.notify("notifications/cancelled", requestId=withdrawn.id)
        await asyncio.sleep(3)  # all of the brief one's time
    back_at = time.monotonic()
    assert (await result_of(brief))["status"] == "running"
    assert time.monotonic() - back_at < 2.5

    daemon.release("go")
    assert (await result_of(patient))["text"] == "go"
    await server.call("ping")
    assert not withdrawn.done()


async def test_the_tools_wait_for_the_next_daemon_and_repeat_the_handshake(daemon, client, mcp):
    await client.create("main")
    server = await mcp()
    await server.call("initialize", protocolVersion="2025-03-26", capabilities={})
    await daemon.crash()
    call = await start_tool(server, "session_status")
    await daemon.start()
    assert (await result_of(call))["key"] == "main"
    assert daemon.background_process() is None

    server._reader.cancel()  # which takes no batches
    await asyncio.wait([server._reader])
    await server.write(b'[{"jsonrpc":"2.0","id":"a","method":"ping"}]')
    assert json.loads(await server.process.stdout.readline()) == [{"jsonrpc": "2.0", "id": "a", "result": {}}]


async def test_a_tool_call_fails_if_no_daemon_comes_and_the_server_lives_on(daemon, client, mcp):
    await client.create("main")
    server = await mcp(impatient(daemon, 0.1))
    await server.call("ping")
    await daemon.stop()
    assert (await refusal(await start_tool(server, "session_status"))).reason == "disconnected"
    await daemon.start()
    assert await server.call("ping") == {}
