"""The console in headless Chromium, with 5,000 sessions and two transcripts of 100,000 updates."""

import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from bench import report
from tests.browser.chromium import chromium
from tests.support.daemon import Daemon

SESSIONS = 5000
UPDATES = 100_000
ROUNDS = 5
TRANSCRIPTS = {
    "one long answer": f"!for n in range({UPDATES}): say(f'word{{n}} ' if n % 40 else '**more**\\n\\n')",
    "messages and tool calls": f"""!for n in range({UPDATES // 20}):
    for word in range(18): say(f'`word{{word}}` ')
    diff = {{'type': 'diff', 'path': '/a.py', 'oldText': 'a\\nb\\n', 'newText': f'a\\n{{n}}\\n'}}
    update('tool_call', toolCallId=str(n), title='Edit a.py', kind='edit')
    update('tool_call_update', toolCallId=str(n), status='completed', content=[diff])""",
}
END = "\nsay('FINISHED', messageId='end')"

# Runs before the page's own scripts. Times are taken in the page, once the frame that shows the result is drawn.
PROBES = """
const frame = () => new Promise((resolve) => requestAnimationFrame(resolve));
window.shown = async (selector, text) => {
  while (![...document.querySelectorAll(selector)].at(-1)?.textContent.includes(text)) await frame();
  await frame();
  return performance.now();
};
window.timed = async (action, selector, text) => {
  const start = performance.now();
  action();
  return (await shown(selector, text)) - start;
};
window.firstRows = shown(".row", "");
window.allRows = shown(".list-summary", "sessions");
window.longest = 0;
new PerformanceObserver((tasks) => {
  for (const task of tasks.getEntries()) longest = Math.max(longest, task.duration);
}).observe({ type: "longtask" });
"""
SEARCH = """([value, expected]) => timed(() => {
  Object.assign(document.querySelector("[type=search]"), { value }).dispatchEvent(new Event("input"));
}, ".list-summary", expected)"""
SCROLL = "timed(() => (document.querySelector('.tree').scrollTop = 1e9), '.row .name', 'number 0')"
OPEN = "([key, ...expected]) => timed(() => (location.hash = `#/session?key=${key}`), ...expected)"


async def open_page(browser, client):
    page = await browser.new_page()
    await page.add_init_script(PROBES)
    await page.goto((await client.call("tokens.link"))["url"])
    return page


async def stream(browser, client, key, name, script):
    page = await open_page(browser, client)
    await page.evaluate("allRows")
    await page.evaluate(OPEN, [key, ".empty:not([hidden])", ""])
    await page.evaluate("longest = 0")
    start = time.perf_counter()
    await client.send_to(key, script + END)
    await page.evaluate("shown('.answer:last-child', 'FINISHED')")
    report.figure(f"stream {name}", f"{time.perf_counter() - start:.1f} s")
    longest = await page.evaluate("longest")  # 0 if no task took 50 ms
    report.target("longest freeze meanwhile", longest, at_most=250, unit=" ms")
    await page.close()


async def browse(browser, client, keys):
    """One visit by a new browser profile: {what: (milliseconds, target)}."""
    page = await open_page(browser, client)
    times = {
        "log in and show the list": (await page.evaluate("firstRows"), 1000),
        "hold every session": (await page.evaluate("allRows"), 2000),
        "scroll to the end": (await page.evaluate(SCROLL), 100),
        "search": (await page.evaluate(SEARCH, ["number 4242", "1 of"]), 100),
    }
    for name, key in keys.items():
        await page.evaluate(OPEN, ["number-0", ".empty:not([hidden])", ""])
        times[f"open {name}"] = (await page.evaluate(OPEN, [key, ".answer:last-child", "FINISHED"]), 1000)
    await page.close()
    return times


async def measure(daemon):
    client = await daemon.connect()
    for number in range(SESSIONS - len(TRANSCRIPTS)):
        await client.create(f"number-{number}", label=f"number {number}")
    keys = {name: await client.create(name.replace(" ", "-")) for name in TRANSCRIPTS}
    async with chromium() as browser:
        report.heading(f"Console: {SESSIONS:,} sessions, {UPDATES:,} updates a transcript, Chromium {browser.version}")
        for name, script in TRANSCRIPTS.items():
            await stream(browser, client, keys[name], name, script)
        visits = [await browse(browser, client, keys) for _ in range(ROUNDS)]
    for name, (_, limit) in visits[0].items():
        report.target(name, statistics.median(visit[name][0] for visit in visits), at_most=limit, unit=" ms")


async def main():
    with tempfile.TemporaryDirectory(prefix="gwd-") as root:
        daemon = Daemon(Path(root).resolve())
        try:
            await asyncio.wait_for(measure(await daemon.start()), 600)
        finally:
            await daemon.close()


def console():
    asyncio.run(main())
