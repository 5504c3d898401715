import pytest
from playwright.async_api import expect

from tests.browser.chromium import chromium
from tests.support.waiting import PATIENCE

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
async def new_page(daemon):
    """Pages that share no storage. None may raise an uncaught error or run into the Content-Security-Policy."""
    faults = []

    async def make(**options):
        page = await (await browser.new_context(**options)).new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        return page

    async with chromium() as browser:
        yield make
    assert not faults


@pytest.fixture
def open_console(client, new_page):
    async def open_it(role="operator", **options):
        page = await new_page(**options)
        await page.goto((await client.call("tokens.link", role=role))["url"])
        await expect(page.locator(".connection")).to_have_text("Connected")
        return page

    return open_it


@pytest.fixture
async def page(open_console):
    return await open_console()
