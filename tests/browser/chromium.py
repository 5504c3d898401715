"""Headless Chromium, and the console in it. The benchmark uses this too."""

import contextlib
import shutil

from playwright.async_api import async_playwright

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@contextlib.asynccontextmanager
async def chromium():
    program = shutil.which("chromium")
    assert program, "The console's tests and benchmark need `chromium` on PATH."
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=FLAGS)
        try:
            yield browser
        finally:
            await browser.close()


def row(page, name):
    return page.get_by_role("treeitem").filter(has=page.get_by_text(name, exact=True))


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)
