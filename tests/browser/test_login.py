import pytest
from playwright.async_api import expect
from websockets.exceptions import InvalidStatus

from tests.browser.chromium import button, row

STORED_TOKEN = "localStorage.getItem('gatewayd.token')"


async def test_a_link_logs_in_once_and_leaves_no_secret_behind(daemon, client, new_page):
    link, page, requested = await client.call("tokens.link"), await new_page(), []
    page.on("request", lambda request: requested.append(request.url))
    page.on("websocket", lambda websocket: requested.append(websocket.url))
    await page.goto(link["url"])
    await expect(button(page, "New session")).to_be_visible()

    token, address = await page.evaluate(STORED_TOKEN), await daemon.address()
    history = await (await page.context.new_cdp_session(page)).send("Page.getNavigationHistory")
    traces = " ".join([page.url, *requested, daemon.log(), *(entry["url"] for entry in history["entries"])])
    assert token not in traces and link["code"] not in traces
    assert {url.split("/")[2] for url in requested} == {address}
    await page.reload()
    await expect(button(page, "New session")).to_be_visible()

    latecomer = await new_page()
    await latecomer.goto(link["url"])
    await expect(latecomer.get_by_role("alert")).to_contain_text("used already")
    await latecomer.goto((await client.call("tokens.link"))["url"])  # only the fragment changes
    await expect(button(latecomer, "New session")).to_be_visible()


async def test_a_pasted_token_is_not_stored_and_revoking_it_logs_out(daemon, client, new_page):
    token, page = (await client.call("tokens.create", name="phone"))["token"], await new_page()
    await page.goto(f"http://{await daemon.address()}/")
    for wrong in ("gwd_wrong", "not even a token"):
        await page.reload()
        await page.get_by_label("Token").fill(wrong)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("alert")).to_contain_text("did not accept")
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")
    await expect(button(page, "New session")).to_be_visible()
    assert await page.evaluate(STORED_TOKEN) not in (None, token)

    await client.call("tokens.revoke", name="phone")
    await expect(page.get_by_role("alert")).to_contain_text("revoked")
    assert await page.evaluate(STORED_TOKEN) is None


async def test_logging_out_ends_the_token(daemon, page):
    token = await page.evaluate(STORED_TOKEN)
    async with page.expect_navigation():
        await button(page, "Log out").click()
    await expect(page.get_by_label("Token")).to_be_visible()
    assert await page.evaluate(STORED_TOKEN) is None
    with pytest.raises(InvalidStatus, match="401"):
        await daemon.websocket(token)


async def test_a_viewer_sees_everything_and_gets_no_controls(client, open_console):
    await client.send_to(await client.create(label="watched"), "!say('thinking aloud'); ask()")
    page = await open_console("viewer")
    await row(page, "watched").click()
    await expect(page.locator(".answer")).to_have_text("thinking aloud")
    await expect(page.locator(".approval")).to_contain_text("do it")
    await expect(page.get_by_text("Read-only")).to_be_visible()
    await expect(page.get_by_role("button")).to_have_text(["Log out"])
    await expect(page.get_by_label("Prompt")).to_have_count(0)
