"""Large, noisy and oddly cut output."""

import base64
import random

import psutil
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidStatus

from tests.sessions.rig import MIB, PeakMemory, long, open_session, said
from tests.support.client import refusal

TRANSPORTS = ("socket", "websocket", "stdio")


@pytest.mark.parametrize("size", [MIB, long(20 * MIB)])
async def test_an_image_arrives_intact_in_both_directions_and_in_the_replay(daemon, size):
    await daemon.start()
    image = {
        "type": "image",
        "mimeType": "image/png",
        "data": base64.b64encode(random.Random(1).randbytes(size)).decode(),
    }
    send_back = {"type": "text", "text": "!update('agent_message_chunk', content=params['prompt'][0])"}
    for transport in TRANSPORTS:
        editor, session = await open_session(daemon, transport, key=transport)
        await editor.call("session/prompt", sessionId=session, prompt=[image, send_back])
        await editor.load(session)
        contents = [update["content"] for update in editor.updates() if "content" in update]
        assert [content == image for content in contents] == [True, True, False, True]


async def test_a_message_over_the_limit_fails_its_turn_in_bounded_memory(daemon, client):
    editor, session = await open_session(daemon)
    with PeakMemory(psutil.Process(daemon.process.pid)) as memory:
        error = await refusal(editor.prompt(session, f"!for _ in range(400): raw(b'x' * {MIB})"))
    assert (error.reason, "64 MiB" in error.message) == ("message_too_large", True)
    assert memory.growth < 200 * MIB
    assert await editor.prompt(session, "hello") == "end_turn"


async def test_noise_on_the_agents_stdout_is_logged_and_skipped(daemon):
    await daemon.start("raw(b'Welcome to Agent 1.0!\\n')")
    editor, session = await open_session(daemon, "websocket")
    script = r"""!
for noise in (b'42\n', b'\n', b'\r\n', b'\xff\xfe\n', b'[1]\n', b'{}\n', b'{"cut": \n', b'null\n', b'\x1b[0m\x00\n'):
    raw(noise + chunk_line('.').replace(b'\n', b'\r\n'))
raw(chunk_line('a@b').replace(b'@', b'\xff'))
"""
    assert await editor.prompt(session, script) == "end_turn"
    assert editor.text() == "." * 9 + "a\ufffdb"
    assert daemon.events("agent.noise_skipped")
    assert "Welcome" not in daemon.log()
    assert all("error" not in message for message in daemon.agent_received())


async def test_a_long_update_keeps_its_wide_characters_and_loses_only_a_bad_byte(daemon):
    await daemon.start()
    editor, session = await open_session(daemon, "websocket")
    script = r"""!
for middle in (b'.', '世界😀'.encode() * 20_000, b'a' * 100_000 + b'\xff', b'b' * 100_000 + b'\xe4\xb8'):
    raw(chunk_line('@').replace(b'@', middle))
"""
    assert await editor.prompt(session, script) == "end_turn"
    assert editor.text() == f".{'世界😀' * 20_000}{'a' * 100_000}\ufffd{'b' * 100_000}\ufffd"


async def test_line_separators_and_split_characters_make_an_exact_round_trip(daemon):
    text = "a\u2028b\u2029c\x85d\r\n\x0b\x1c\x00é😀"
    byte_by_byte = """!
text = params['prompt'][0]['text']
for byte in json.dumps(json.loads(chunk_line(text)), ensure_ascii=False).encode() + b'\\n':
    raw(bytes([byte]))
    time.sleep(0.002 * (byte > 127))
say('\\ud83d'); say('\\ude00')
"""
    await daemon.start()
    editors = [await open_session(daemon, transport) for transport in TRANSPORTS]
    prompter, session = editors[-1]
    await prompter.call(
        "session/prompt", sessionId=session, prompt=[{"type": "text", "text": t} for t in (text, byte_by_byte)]
    )
    chunks = [text, "\ud83d", "\ude00"]
    assert said(prompter, "agent_message_chunk") == chunks

    await daemon.restart()
    for transport in TRANSPORTS:
        loader = await daemon.editor(transport)
        await loader.load(session)
        assert (said(loader, "user_message_chunk")[0], loader.text()) == (text, "".join(chunks))
    assert (await loader.history("main"))[-1] == ("assistant", f"{text}😀")


async def test_fifty_megabytes_on_stderr_hold_nothing_up_and_only_a_tail_is_kept(daemon, client):
    editor, session = await open_session(daemon)
    with PeakMemory(psutil.Process(daemon.process.pid)) as memory:
        assert await editor.prompt(session, f"!for _ in range(50): os.write(2, b'x' * {MIB})") == "end_turn"
    assert memory.growth < 15 * MIB
    error = await refusal(editor.prompt(session, "!os.write(2, b'last words'); os._exit(1)"))
    assert error.message.endswith("xxxlast words")
    assert len(error.message) < 5000
    assert len(daemon.log()) < 50_000


async def test_a_web_page_is_refused_before_any_agent_starts(daemon, client):
    url = f"ws://{await daemon.address()}/acp"
    for subprotocols in (None, [f"bearer.{daemon.token}"]):
        with pytest.raises(InvalidStatus) as refused:
            await connect(url, origin="https://page.example", subprotocols=subprotocols, proxy=None)
        assert refused.value.response.status_code == 403
    assert await client.call("leases.list") == {"leases": []}
