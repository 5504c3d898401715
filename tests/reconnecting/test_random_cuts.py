"""Turn after turn, while the link loses data in either direction and breaks at seeded moments."""

import asyncio
import random

import pytest

from tests.sessions.rig import APPROVAL, WITHDRAWAL, counted, long, prompts_received
from tests.support.client import refusal


async def keep_cutting(proxy, chance):
    while True:
        await asyncio.sleep(chance.uniform(0.2, 0.3))  # long enough for the bridge not to back off
        for direction in chance.sample([proxy.to_client, proxy.to_gateway], chance.randrange(3)):
            direction.clear()
        await asyncio.sleep(chance.uniform(0, 0.02))
        proxy.cut()
        proxy.go_on()


@pytest.mark.timeout(300)
@pytest.mark.parametrize("cuts", [10, long(200)])
async def test_the_editor_sees_what_it_would_have_seen_with_no_cut(daemon, proxy, editor, session, cuts):
    editor.handlers[APPROVAL] = lambda params: {"outcome": {"outcome": "selected", "optionId": "allow"}}
    cutting, scripts = asyncio.create_task(keep_cutting(proxy, random.Random(cuts))), []
    try:
        while proxy.links <= cuts:
            fails = len(scripts) % 3 == 0
            scripts.append(f"!count(3); say(ask()){'; raise Fail(7, str(7))' * fails}  # {len(scripts)}")
            turn = await editor.start_prompt(session, scripts[-1])
            if fails:
                assert (await refusal(turn)).code == 7
            else:
                assert await turn == {"stopReason": "end_turn"}
    finally:
        cutting.cancel()

    assert prompts_received(daemon) == scripts
    assert editor.text() == f"{counted(3)}allow" * len(scripts)
    assert len(editor.messages(APPROVAL)) == len(scripts)
    assert not (editor.notices() or editor.updates("user_message_chunk") or editor.messages(WITHDRAWAL))
