"""The short way for chunks of text takes only what the usual way would, and makes the same of it."""

import io
import os
import sys
from collections import deque

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gatewayd_acpx import spool
from gatewayd_acpx.updates import Updates
from tests.support.waiting import until

BEFORE, AFTER = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":', b"}}\n"
CHUNK = b'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"%b"}}'
GOOD = [BEFORE + CHUNK % text + AFTER for text in (b"a", "é 世".encode(), b"\\n}}")]
NEAR_MISSES = [
    BEFORE + CHUNK % b"\xff" + AFTER,
    BEFORE + CHUNK % b"a" + b',"sessionId":"other"' + AFTER,
    BEFORE + CHUNK % b"a" + b" " + CHUNK % b"b" + AFTER,
    BEFORE + (CHUNK % b"a").replace(b",", b",\n", 1) + AFTER,
    BEFORE + (CHUNK % b"a").replace(b"agent_message_chunk", b"tool_call") + AFTER,
    BEFORE + (CHUNK % b"a").replace(b'"a"', b"[" * 300 + b"]" * 300) + AFTER,
    BEFORE.replace(b'"s"', b'"t"') + CHUNK % b"a" + AFTER,
    b'{"jsonrpc":"2.0","id":1,"result":{"stopReason":"end_turn"}}\n',
    GOOD[0][:-2],
    BEFORE + AFTER,
    b"\n",
]


@given(st.lists(st.sampled_from(GOOD * 5 + NEAR_MISSES), min_size=1, max_size=4))
@example(GOOD)
@example(GOOD[:1])
def test_it_agrees_with_the_usual_way(lines):
    updates, data = Updates(on_stray=print), b"".join(lines)
    updates.take(deque(GOOD), "s")
    entries = updates.text_chunks(data)
    if set(lines) <= set(GOOD):
        assert entries == updates.take(deque(io.BytesIO(data).readlines()), "s")[0]
    else:
        assert entries is None


@pytest.mark.parametrize("transport", ["socket", "websocket", "stdio"])
async def test_every_viewer_gets_a_flood_of_uneven_chunks_whole(daemon, client, transport):
    editor, script = await daemon.editor(transport), "![say('é' * (n % 97) + str(n)) for n in range(5000)]"
    session = await editor.new_session(sessionKey="main")
    await client.call("sessions.subscribe", key="main")
    await editor.prompt(session, script)
    await until(lambda: client.updates("_gatewayd/turn_end"))
    assert editor.text() == client.text() == "".join("é" * (n % 97) + str(n) for n in range(5000))


@pytest.mark.skipif(sys.platform != "linux", reason="splice is Linux's")
def test_a_python_without_os_splice_splices_all_the_same(tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "_splice", spool._splice_in_libc)
    monkeypatch.setattr(spool.Spool, "append", None)
    (source, sink), kept = os.pipe(), spool.Spool(str(tmp_path / "lease"))
    os.write(sink, b"a line\n")
    assert (kept.take(source), list(kept.read_from(0))) == (b"a line\n", [b"a line\n"])
    with pytest.raises(BlockingIOError):
        kept.take(source)
    kept.close()
    os.close(source)
    os.close(sink)
