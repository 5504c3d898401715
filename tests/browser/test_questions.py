import json

from playwright.async_api import expect

from tests.browser.chromium import button, row
from tests.cli.forms import EVERY_KIND, LINK, asking

MARKUP = "<img src=x onerror=alert(1)>"


async def test_a_form_is_refused_at_its_field_then_answered_and_kept_in_the_transcript(client, page):
    await client.create("s", label="shop", permissions="approve-all")
    await client.turn("s", "hello")
    await row(page, "shop").click()
    await expect(page.get_by_text("echo: hello")).to_be_visible()
    await client.turn("s", "live")  # which shows that the page has subscribed
    await expect(page.get_by_text("echo: live")).to_be_visible()
    run_id = await client.send_to("s", asking(EVERY_KIND, required=["name"]))
    card = page.locator(".approval")
    await expect(card.locator(".source a")).to_have_text("shop")
    await expect(card.get_by_role("textbox", name="Port")).to_have_value("8080")
    await card.get_by_role("textbox", name="Name").fill("web")
    await card.get_by_role("textbox", name="Port").fill("many")
    await card.get_by_role("textbox", name="share").fill("0.5")
    for choice in ("No", "4", "Europe", "America"):
        await card.get_by_label(choice, exact=True).check()
    await button(card, "Submit").click()
    await expect(card.get_by_role("group", name="Port").get_by_role("alert")).to_contain_text("'port'")
    await card.get_by_role("textbox", name="Port").fill("443")
    await expect(button(card, "Submit")).to_be_enabled()
    await page.keyboard.press("Enter")
    content = {"name": "web", "port": 443, "share": 0.5, "tls": False, "size": "4", "zones": ["eu", "us"]}
    assert json.loads((await client.wait(run_id))["text"]) == {"action": "accept", "content": content}
    for _ in ("live", "reloaded"):
        await expect(page.locator(".tool summary")).to_have_text("questionHow shall it be?accepted")
        await expect(page.locator(".tool .output")).to_contain_text("zones: eu, us")
        await page.reload()


async def test_only_a_web_address_is_a_link_and_a_form_is_never_markup(client, page, open_console):
    field = {"type": "string", "title": MARKUP, "description": MARKUP, "oneOf": [{"const": MARKUP}]}
    scripts = (asking(**LINK), asking(**LINK | {"url": "javascript:alert(1)"}), asking({"a": field}, message=MARKUP))
    runs = []
    for script in scripts:
        runs.append(await client.send_to(await client.create(), script))
        await expect(page.locator(".question")).to_have_count(len(runs))
    await expect(page.locator(".question a")).to_have_text([LINK["url"]])
    await expect(page.locator(".question").get_by_text(MARKUP)).to_have_count(4)
    await expect(page.locator(".question img")).to_have_count(0)

    viewer = await open_console("viewer")
    await expect(viewer.get_by_role("radio").first).to_be_disabled()
    await expect(button(viewer, "Decline")).to_have_count(0)

    await button(page, "Accept").first.click()
    await expect(page.locator(".question")).to_have_count(2)
    await button(page, "Decline").last.click()
    assert [json.loads((await client.wait(run))["text"]) for run in runs[::2]] == [
        {"action": "accept"},
        {"action": "decline"},
    ]


async def test_the_agent_of_a_new_session_may_ask(daemon, page):
    await page.keyboard.press("n")
    await page.get_by_label("Directory").fill(str(daemon.cwd))
    await page.locator("select[name=agentId]").select_option("demo")
    await button(page, "Create").click()
    await page.locator(".composer textarea").fill("/ask Which shade?")
    await button(page, "Send").click()
    await expect(page.locator(".question h3")).to_have_text("Which shade?")


async def test_an_ending_is_unread_until_its_session_is_opened(client, page):
    await client.send_to(await client.create(label="done"), "hello")
    await expect(row(page, "done")).to_contain_text("unread")
    await row(page, "done").click()
    await expect(row(page, "done")).not_to_contain_text("unread")
