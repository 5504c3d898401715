"""When an idle session loses its agent process, and when it must not."""

import psutil

from gatewayd.control.agents.runtime_cache import RuntimeCache
from tests.policy.rig import CANNOT_RESUME, HOUR, MINUTE, after_the_turn, said, used, working
from tests.processes.leases import the_lease
from tests.support.waiting import is_running, until

IDLE_TTL, BACKGROUND_TTL = 30 * MINUTE, 24 * HOUR  # the defaults


def test_the_cache_lists_the_stale_oldest_first_and_only_get_touches(clock):
    cache = RuntimeCache(clock)
    for key in "abcd":
        cache.set(key, key.upper())
        clock.advance(10)
    assert (cache.get("a"), cache.peek("b"), cache.get("missing")) == ("A", "B", None)
    assert cache.collect_idle_candidates(20) == [("b", 30), ("c", 20)]
    assert cache.pop("b") == "B"
    assert cache.collect_idle_candidates(0) == [("c", 20), ("d", 10), ("a", 0)]


async def test_an_idle_runtime_goes_after_the_ttl_and_an_attached_editor_does_not_notice(rig):
    editor = await rig.start()
    session_id = await editor.new_session(sessionKey="a")
    await editor.prompt(session_id, "one")
    await rig.pass_time(IDLE_TTL - 1)
    assert rig.awake() == {"a"}
    await rig.pass_time(1)
    assert rig.awake() == set()
    await the_lease(editor, state="closed", closeReason="idle-evicted")
    await editor.prompt(session_id, "!say(history()[0])")
    assert (editor.text(), editor.notices()) == ("echo: oneone", [])


async def test_reading_about_a_session_does_not_keep_it_awake(rig):
    client = await rig.start()
    await used(client, "a")
    await rig.pass_time(IDLE_TTL - 1)
    assert (await client.status("a"))["runtime"]
    assert await client.history("a")
    await rig.pass_time(1)
    assert rig.awake() == set()


async def test_an_active_turn_is_spared_and_the_ttl_starts_when_it_ends(rig):
    client = await rig.start()
    await used(client, "idle")
    run_id = await working(rig, client, "busy")
    await rig.pass_time(1000 * HOUR)
    assert rig.awake() == {"busy"}
    rig.release("busy")
    assert (await client.wait(run_id))["status"] == "done"
    await rig.pass_time(IDLE_TTL - 1)
    assert rig.awake() == {"busy"}
    await rig.pass_time(1)
    assert rig.awake() == set()


async def test_a_queued_message_is_spared(rig):
    client = await rig.start()
    first = await working(rig, client, "a")
    await client.send_to("a", "next")
    rig.gateway.scheduler.accepting = False  # as in a drain: the only way for a message to wait with no turn before it
    rig.release("a")
    await client.wait(first)
    await rig.pass_time(1000 * HOUR)
    status = await client.status("a")
    assert (status.get("activeRunId"), status["queued"], rig.awake()) == (None, 1, {"a"})


async def test_a_prompt_that_arrives_while_eviction_is_looking_keeps_the_process(rig, monkeypatch):
    client = await rig.start()
    pid = await used(client, "a", "!say(os.getpid())")
    usage, run_ids = rig.gateway.backend.usage, []

    async def usage_overtaken_by_a_prompt(runtime):
        run_ids.append(await client.send_to("a", "!wait_for_file('go'); say(os.getpid())"))
        return await usage(runtime)

    monkeypatch.setattr(rig.gateway.backend, "usage", usage_overtaken_by_a_prompt)
    await rig.pass_time(IDLE_TTL)
    rig.release("go")
    assert (await client.wait(*run_ids))["text"] == pid


async def test_a_pending_approval_is_spared_even_outside_a_turn(rig):
    client = await rig.start()
    await used(client, "a", after_the_turn("ask(), say('answered')"))
    rig.release("later")
    await until(rig.gateway.approvals.pending)
    await rig.pass_time(1000 * HOUR)
    assert rig.awake() == {"a"}
    [approval] = (await client.call("approvals.list"))["approvals"]
    await client.call("approvals.resolve", approvalId=approval["approvalId"], optionId="allow")
    await said(client, "a", "answered")
    await rig.pass_time(IDLE_TTL)
    assert rig.awake() == set()


async def test_output_after_the_turn_is_stored_and_restarts_the_ttl(rig):
    client = await rig.start()
    await used(client, "a", after_the_turn("say('still here')"))
    await rig.pass_time(IDLE_TTL - 1)
    rig.release("later")
    await said(client, "a", "still here")
    await rig.pass_time(IDLE_TTL - 1)
    assert rig.awake() == {"a"}
    await rig.pass_time(1)
    assert rig.awake() == set()


async def test_a_server_that_the_agent_started_gets_the_background_ttl(rig):
    client = await rig.start()
    server = psutil.Process(int(await used(client, "serving", "!say(child('detached'))")))
    await used(client, "with-a-helper", "!child('plain')")  # such as an MCP server, which a wake starts again
    await rig.pass_time(IDLE_TTL)
    assert rig.awake() == {"serving"}
    await rig.pass_time(BACKGROUND_TTL - IDLE_TTL - MINUTE)
    assert rig.awake() == {"serving"}
    assert is_running(server)
    await rig.pass_time(MINUTE)
    await the_lease(client, sessionKey="serving", state="closed", closeReason="idle-evicted")
    assert not is_running(server)


async def test_once_the_server_has_stopped_the_idle_ttl_applies_again(rig):
    client = await rig.start()
    server = psutil.Process(int(await used(client, "a", "!say(child('detached'))")))
    await rig.pass_time(IDLE_TTL)
    assert rig.awake() == {"a"}
    server.kill()
    await until(lambda: not is_running(server))
    await rig.pass_time(MINUTE)
    assert rig.awake() == set()


async def test_an_agent_that_cannot_resume_gets_the_background_ttl_once_it_has_had_a_turn(rig):
    editor = await rig.start(CANNOT_RESUME)
    await editor.new_session(sessionKey="unused")
    await used(editor, "used")
    await rig.pass_time(BACKGROUND_TTL - MINUTE)
    assert rig.awake() == {"used"}
    await rig.pass_time(MINUTE)
    assert rig.awake() == set()


async def test_a_short_background_ttl_never_shortens_the_idle_ttl(rig):
    client = await rig.start(CANNOT_RESUME, runtime={"idle_ttl": "10m", "background_ttl": "1m"})
    await used(client, "a")
    await rig.pass_time(10 * MINUTE - 1)
    assert rig.awake() == {"a"}
    await rig.pass_time(1)
    assert rig.awake() == set()
