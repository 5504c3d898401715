"""`sessions history`, `export` and `import` with more than fits in a page, a piece or a read."""

import asyncio
import json
import sys
from pathlib import Path

import pytest

from bench.moving import peak_mb, write_export
from tests.support.waiting import until


def said(role, text):
    update = {"sessionUpdate": f"{role}_message_chunk", "content": {"type": "text", "text": text}}
    return {"role": role, "at": 1, "updates": [{"update": update}]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_is_read_whatever_its_layout(client, output_of, encoding):
    text = 'é😀"\\\n' * 60_000 + "\ud83d!"
    entry = {"transcript": [said("user", text), said("agent", "yes")], "sessionId": "1", "title": "comes last"}
    document = json.dumps({"a": entry, "b": {"sessionId": "2", "transcript": None}}, indent=2, ensure_ascii=False)

    await output_of("sessions", "import", "/dev/stdin", stdin=document.encode(encoding, "backslashreplace"))

    assert await client.history("a") == [("user", text.replace("\ud83d", "\ufffd")), ("assistant", "yes")]
    assert ((await client.status("a"))["title"], await client.history("b")) == ("comes last", [])


async def test_a_fault_late_in_a_file_is_located_and_nothing_is_imported(daemon, client, tmp_path):
    start = json.dumps({"a": {"sessionId": "1", "transcript": [said("user", "x" * 999)] * 600}}, indent=1)[:-1]
    file, last_line = tmp_path / "sessions.json", start.count("\n") + 1
    for end, cause in (
        (b', "b": {"sessionId": tru}}', f"line {last_line} column 22"),
        (b', "b": {"transcript": [], "transcript": []}}', "two transcripts"),
        (b"} {}", "Extra data"),
        (b', "\xff": {}}', f"byte {len(start) + 3}"),
    ):
        file.write_bytes(start.encode() + end)
        status, _, err = await daemon.cli("sessions", "import", file)
        assert (status, cause in err) == (1, True), err
    assert await client.call("sessions.list") == {"sessions": []}


async def test_history_is_in_order_across_pages(client, output_of, tmp_path):
    texts = [f"#{number}#" for number in range(6500)]
    transcript = [said("agent" if number % 2 else "user", text) for number, text in enumerate(texts)]
    (tmp_path / "in.json").write_text(json.dumps({"a": {"sessionId": "1", "transcript": transcript}}))
    await output_of("sessions", "import", tmp_path / "in.json")

    assert (await output_of("sessions", "history", "a")).replace(">", "").split() == texts
    newest = await output_of("sessions", "history", "a", "--json", "--limit", "4100")
    assert [message["text"] for message in newest["messages"]] == texts[-4100:]
    older = await client.call("sessions.get", key="a", limit=1, cursor=newest["nextCursor"])
    assert older["messages"][0]["text"] == texts[-4101]


@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
async def test_memory_does_not_follow_the_size_of_the_history(daemon, client, tmp_path):
    file = tmp_path / "sessions.json"
    write_export(file, sessions=1, turns=4000)
    for words in (("import", file), ("history", "s0"), ("history", "s0", "-f", "markdown"), ("export", file)):
        command, peaks = await daemon.spawn("sessions", *words, stdout=asyncio.subprocess.DEVNULL), []

        def has_ended(command=command, peaks=peaks):
            try:
                peaks.append(peak_mb(command.pid))
            except OSError:
                return True

        await until(has_ended, 120)
        assert (await command.wait(), max(peaks) < 150) == (0, True), (words, max(peaks))
    assert peak_mb(daemon.process.pid) < 150 < Path(file).stat().st_size / 1e6
