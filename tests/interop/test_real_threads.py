"""Threads and accounts that an agent has outside gatewayd hold through it."""

import json

import pytest

from tests.interop.differential.editors import ZED
from tests.interop.differential.routes import routes_to
from tests.interop.editor import PATIENCE, answer_to
from tests.support.client import refusal
from tests.support.waiting import is_running, until


async def zed(routes, *, bare=False):
    editor = await routes.connect(bare=bare)
    await editor.call("initialize", protocolVersion=1, **ZED)
    return editor


def said(editor, kind):
    return "".join(update["content"]["text"] for update in editor.updates(kind))


async def until_spare(daemon):
    operator = await daemon.connect()

    async def has_spare():
        return (await operator.call("gateway.status"))["spares"]

    await until(has_spare, PATIENCE)


@pytest.mark.parametrize("agent", ["claude", "codex"])
async def test_a_thread_made_by_the_agent_alone_is_listed_loaded_and_remembered(daemon, agent):
    async with routes_to(agent, daemon) as routes:
        alone = await zed(routes, bare=True)
        thread = await alone.new_session()
        await answer_to(alone, thread, "say pineapple")
        await routes.quit(alone)

        editor = await zed(routes)

        async def listed():
            return [each["sessionId"] for each in (await editor.call("session/list", cwd=editor.cwd))["sessions"]]

        assert await listed() == [thread]
        await editor.load(thread)
        assert (said(editor, "user_message_chunk"), editor.text()) == ("say pineapple", "pineapple")

        assert await answer_to(editor, thread, "recall") == "first: say pineapple"
        assert '"text": "pineapple"' in json.dumps(routes.server.requests[-1])
        assert editor.notices() == []
        assert await listed() == [thread]


async def test_a_new_editor_uses_the_key_that_codex_has_now(daemon):
    async with routes_to("codex", daemon) as routes:
        routes.give_codex_key("made-up-old-key")
        editor = await zed(routes)
        old_thread = await editor.new_session()
        await answer_to(editor, old_thread, "say pineapple")
        assert routes.server.requests[-1]["keys"] == {"authorization": "Bearer made-up-old-key"}
        await until_spare(daemon)
        await routes.quit(editor)

        routes.give_codex_key("made-up-new-key")
        editor = await zed(routes)
        new_thread = await editor.new_session()
        await editor.load(old_thread)
        for thread, first in ((new_thread, "recall"), (old_thread, "say pineapple")):
            assert await answer_to(editor, thread, "recall") == f"first: {first}"
            assert routes.server.requests[-1]["keys"] == {"authorization": "Bearer made-up-new-key"}


async def test_a_thread_that_another_codex_holds_fails_one_turn_and_keeps_its_memory(daemon):
    async with routes_to("codex", daemon) as routes:
        editor = await zed(routes)
        thread = await editor.new_session()
        await answer_to(editor, thread, "say pineapple")
        await routes.put_to_sleep(thread)
        agents_id = await routes.agents_id_of(thread)
        other = await zed(routes, bare=True)
        await other.load(agents_id)

        assert "sessions reset --recap" in (await refusal(editor.prompt(thread, "say blocked"))).message
        await routes.quit(other)

        assert await answer_to(editor, thread, "recall") == "first: say pineapple"
        assert await routes.agents_id_of(thread) == agents_id
        assert "context_lost" not in editor.notices()


@pytest.mark.parametrize("agent", ["claude", "codex", "gemini"])
async def test_a_gateway_log_in_holds_after_the_daemon_is_killed(daemon, agent):
    async with routes_to(agent, daemon) as routes:
        editor = await zed(routes)
        gateway = {"baseUrl": f"{routes.server.url}/gateway", "headers": {"X-Api-Key": "made-up-gateway-key"}}
        await editor.call("authenticate", methodId="gateway", _meta={"gateway": gateway})
        thread = await editor.new_session()
        await answer_to(editor, thread, "say pineapple")

        killed = daemon.background_process()
        daemon.remember_tree(killed.pid)
        killed.kill()
        await until(lambda: not is_running(killed))
        await daemon.kill_agents()  # an adopted one would still be logged in
        await daemon.start()

        assert await answer_to(editor, thread, "recall") == "first: say pineapple"
        assert await answer_to(editor, await editor.new_session(), "recall") == "first: recall"
        sent = [(request["endpoint"].split("/")[1], request["keys"]["x-api-key"]) for request in routes.server.requests]
        assert sent == [("gateway", "made-up-gateway-key")] * 3
