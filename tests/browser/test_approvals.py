from playwright.async_api import expect

from tests.browser.chromium import button, row


def asking(**call):
    """A script that announces a tool call, asks about it by id alone, and says the answer."""
    return (
        f"!update('tool_call', toolCallId='t', **{call!r}); say(request('session/request_permission', "
        "sessionId=session_id, toolCall={'toolCallId': 't'}, options=OPTIONS)['result']['outcome']['optionId'])"
    )


async def test_approve_a_request_of_a_detached_session(daemon, client, open_console):
    editor = await daemon.editor()
    session_id = await editor.new_session(sessionKey="left")
    await editor.start_prompt(session_id, asking(title="Clean up", rawInput={"command": ["rm", "a b\u202e"]}))
    await editor.message("session/request_permission")
    await editor.close()
    run_id = (await client.status("left"))["activeRunId"]

    page = await open_console()
    await expect(page.locator(".approval .command")).to_have_text("rm 'a b⟨U+202E⟩'")
    await expect(page).to_have_title("(1) gatewayd")
    await button(page, "Allow").click()
    assert (await client.wait(run_id))["text"] == "allow"
    await expect(page.locator(".approvals")).to_be_hidden()


async def test_a_tool_call_is_marked_with_its_answer_live_and_reloaded(client, page):
    await client.create("s", permissions="approve-all")
    await row(page, "s").click()
    await expect(page.get_by_text("No messages yet.")).to_be_visible()
    await client.turn("s", "!ask(); update('tool_call', toolCallId='unasked')")
    await client.call("sessions.patch", key="s", permissions="ask")
    await client.send_to("s", "!ask()")
    await expect(page.locator(".tool .verdict")).to_have_text(["allowed", "waiting"])
    await expect(page.locator(".heading .badge")).to_have_text("waiting")
    await expect(button(page, "Deny")).to_be_enabled()
    await button(page, "Deny").click()
    for _ in ("live", "reloaded"):
        await expect(page.locator(".tool .verdict")).to_have_text(["allowed", "denied"])
        await expect(page.locator(".tool .verdict").first).to_have_attribute("title", "allowed by policy:approve-all")
        await page.reload()


async def test_deny_an_edit_by_keyboard_with_its_diff_in_view(client, page):
    diff = {"type": "diff", "path": "/a.py", "oldText": "a\nb\nc\nd\n", "newText": "a\nB\nc\nd\ne\n"}
    run_id = await client.send_to(await client.create(label="editor"), asking(title="Edit", content=[diff]))
    await client.create(label="newer")
    await expect(page.locator(".approval del")).to_have_text(["b"])
    await expect(page.locator(".approval ins")).to_have_text(["B", "e"])
    await expect(page.locator(".row .name")).to_have_text(["editor", "newer"])
    await expect(button(page, "Deny")).to_be_enabled()
    for key in ("a", "Tab", "Tab", "Tab", "Tab", "Enter"):
        await page.keyboard.press(key)
    assert (await client.wait(run_id))["text"] == "deny"


async def test_a_tap_does_not_answer_a_request_that_just_moved_under_it(client, page):
    await page.clock.install()
    runs = []
    for name in ("harmless", "drastic"):
        runs.append(await client.send_to(await client.create(label=name), asking(title=name)))
        await expect(button(page.locator(".approval", has_text=name), "Allow")).to_be_enabled()
    aim = await button(page, "Allow").first.bounding_box()
    await page.clock.pause_at(await page.evaluate("Date.now() / 1000 + 10"))

    first = (await client.call("approvals.list"))["approvals"][0]
    await client.call("approvals.resolve", approvalId=first["approvalId"], optionId="deny")
    await expect(page.locator(".approval")).to_have_count(1)
    assert await button(page, "Allow").bounding_box() == aim
    await page.mouse.click(aim["x"] + 10, aim["y"] + 10)

    await page.clock.resume()
    await button(page, "Deny").click()
    assert (await client.wait(runs[1]))["text"] == "deny"
