from playwright.async_api import expect

from tests.browser.chromium import button, row
from tests.support.waiting import until

EVERY_KIND = """!
update('agent_thought_chunk', content={'type': 'text', 'text': 'Let me *see*.'})
update('plan', entries=[{'content': 'Look', 'status': 'pending'}])
update('plan', entries=[{'content': 'Look', 'status': 'completed'}, {'content': 'Leap', 'status': 'pending'}])
update('tool_call', toolCallId='a', title='List', kind='execute', rawInput={'command': 'ls'})
update('tool_call', toolCallId='b', title='Edit', content=[{'type': 'diff', 'path': '/f', 'newText': 'new'}])
output = [{'type': 'content', 'content': {'type': 'text', 'text': 'a.txt'}}]
update('tool_call_update', toolCallId='a', title=None, status='completed', content=output)
say('| a |\\n|---|\\n| `1` |\\n\\n- [x] ticked\\n\\n\\ud83d'); say('\\ude00')
"""
MISSHAPEN = """!
update('plan', entries=[1, None, {'content': {'toString': 1}, 'status': []}])
update('tool_call', toolCallId=7, title={'toString': 1}, status='failed', content=[1, {'type': 'diff'}, {}], rawInput=3)
update('agent_message_chunk', content=None)
update('constructor')
say('>' * 5000 + ' deep', messageId='deep')
say('still here', messageId='last', _meta={'gatewayd': {'notice': 'only gatewayd writes those'}})
"""


async def open_new(client, page):
    key = await client.create(label="talk")
    await row(page, "talk").click()
    await expect(page.get_by_text("No messages yet.")).to_be_visible()
    return key


async def test_every_kind_of_message_looks_the_same_live_and_reloaded(client, page):
    await client.turn(await open_new(client, page), EVERY_KIND)
    for _ in ("live", "reloaded"):
        await expect(page.locator(".answer")).to_contain_text("😀")
        await expect(page.locator(".answer td code")).to_have_text("1")
        await expect(page.locator(".answer li")).to_have_text("☑ ticked")
        await expect(page.locator(".plan li")).to_have_text(["Look", "Leap"])
        await expect(page.locator(".tool .status")).to_have_text(["done", "pending"])
        await expect(page.locator(".tool ins")).to_have_text("new")
        await page.locator(".tool summary", has_text="List").click()
        await expect(page.locator(".tool pre")).to_have_text(["ls", "a.txt"])
        await page.locator(".thought summary").click()
        await expect(page.locator(".thought em")).to_have_text("see")
        await page.reload()


async def test_misshapen_updates_do_not_stop_the_transcript(client, page):
    await client.turn(await open_new(client, page), MISSHAPEN)
    for _ in ("live", "reloaded"):
        await expect(page.locator(".answer").last).to_have_text("still here")
        await page.reload()


async def test_earlier_messages_load_on_request_and_the_reader_keeps_their_place(client, page):
    key = await client.create(label="talk")
    await client.turn(key, "!for n in range(150): say(f'line {n}', messageId=str(n))")
    await row(page, "talk").click()
    await expect(page.get_by_text("line 149", exact=True)).to_be_in_viewport()
    for oldest in ("line 30", "line 0"):
        await button(page, "Show earlier messages").click()
        await expect(page.locator(".answer").first).to_have_text(oldest)
    await expect(page.locator(".answer")).to_have_text([f"line {n}" for n in range(150)])

    await client.turn(key, "more")
    await expect(page.get_by_text("echo: more")).to_be_attached()
    await expect(page.get_by_text("line 30", exact=True)).to_be_in_viewport()
    await button(page, "Jump to latest").click()
    await expect(page.get_by_text("echo: more")).to_be_in_viewport()


async def test_a_late_update_joins_its_call_once_that_is_loaded(daemon, client, page):
    script = "!update('tool_call', toolCallId='t', title='Build')\nfor n in range(70): say('line', messageId=str(n))\n"
    script += "say('last'); wait_for_file('go'); update('tool_call_update', toolCallId='t', status='completed')"
    await client.send_to(await client.create("talk"), script)

    async def all_said():
        return ("assistant", "last") in await client.history("talk", limit=1)

    await until(all_said)
    await row(page, "talk").click()
    await expect(page.locator(".answer").last).to_have_text("last")
    daemon.release("go")
    await expect(page.locator(".tool .title")).to_have_text(["Tool call"])
    await button(page, "Show earlier messages").click()
    await expect(page.locator(".tool .title")).to_have_text(["Build"])
    await expect(page.locator(".tool .status")).to_have_text(["done"])


async def test_a_huge_code_block_is_drawn_in_pieces_and_loses_nothing(client, page):
    script = "!text = '```\\n' + ''.join(f'*{n}*\\n' for n in range(15000)) + '```\\n\\n**end**'\n"
    script += "for start in range(0, len(text), 997): say(text[start : start + 997])"
    await client.turn(await open_new(client, page), script)
    await expect(page.locator(".answer strong")).to_be_in_viewport()
    await button(page, "Show more of this message").click()
    await expect(button(page, "Show more of this message")).to_have_count(0)
    code = "".join(await page.locator(".answer pre").all_text_contents())
    assert code.split() == [f"*{n}*" for n in range(15000)]
