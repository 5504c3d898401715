import re

import psutil
from playwright.async_api import expect

from tests.browser.chromium import button, row
from tests.support.waiting import is_running, until


async def spawn(client, parent, label, task="!say('working'); wait_for_cancel()"):
    return (await client.call("sessions.spawn", requesterSessionKey=parent, task=task, label=label))["childSessionKey"]


async def agent_process(client, key):
    async def runtime():
        return (await client.status(key))["runtime"]

    return psutil.Process((await until(runtime))["pid"])


async def test_create_a_session_and_stream_a_turn(daemon, client, page):
    await button(page, "New session").click()
    await page.get_by_label("Directory").fill(str(daemon.cwd / "missing"))
    await page.get_by_label("Label").fill("fresh")
    await button(page, "Create").click()
    await expect(page.get_by_role("alert")).to_contain_text("missing")
    await page.get_by_label("Directory").fill(str(daemon.cwd))
    await button(page, "Create").click()

    await expect(page.get_by_label("Prompt")).to_be_focused()
    script = "!say('**first** half'); wait_for_file('go'); say(', second half'); "
    script += "update('usage_update', used=1500, size=9000)"
    await page.keyboard.insert_text(script)
    await page.keyboard.press("Enter")
    await expect(page.locator(".answer")).to_have_text("first half")
    await expect(page.locator(".answer strong")).to_have_text("first")
    await expect(row(page, "fresh")).to_contain_text("running")
    await expect(page.get_by_label("Prompt")).to_have_value("")
    daemon.release("go")
    await expect(page.locator(".answer")).to_have_text("first half, second half")
    await expect(page.locator(".heading .badge")).to_have_text("idle")
    await expect(row(page, "fresh")).to_contain_text(re.compile(r"scripted · project · \d+ MiB · 1.5K tokens"))


async def test_cancel_keeps_the_process_and_close_ends_it(client, page):
    key = await client.create(label="busy")
    run_id = await client.send_to(key, "!say('working'); wait_for_cancel()")
    await row(page, "busy").click()
    await expect(page.locator(".answer")).to_have_text("working")
    process = await agent_process(client, key)
    await button(page, "Cancel turn").click()
    assert (await client.wait(run_id))["status"] == "cancelled"
    assert is_running(process)

    await button(page, "Close").click()
    await button(page, "Close session").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert not is_running(process)
    await client.call("sessions.delete", key=key)
    await expect(page.get_by_text("No such session")).to_be_visible()
    await expect(page.get_by_role("treeitem")).to_have_count(0)


async def test_a_held_queue_is_continued_by_an_operator(daemon, client, page, open_console):
    key = await client.create("chosen")
    await client.send_to(key, "!wait_for_file('go'); raise Fail(-32603, 'one')")
    await client.send_to(key, "!raise Fail(-32603, 'two')")
    await client.send_to(key, "kept")
    viewer = await open_console("viewer")
    for each in (page, viewer):
        await row(each, "chosen").click()
    await expect(page.locator(".heading .badge")).to_have_text("running")
    await expect(button(page, "Continue")).to_be_hidden()
    daemon.release("go")
    await expect(row(page, "chosen")).to_contain_text("held")
    await expect(viewer.locator(".heading .badge")).to_have_text("held")
    await expect(button(viewer, "Continue")).to_have_count(0)
    await button(page, "Continue").click()
    await expect(page.locator(".answer")).to_have_text("echo: kept")
    await expect(button(page, "Continue")).to_be_hidden()


async def test_kill_ends_a_sub_agent_tree_and_spares_its_sibling(client, page):
    root = await client.create(label="root")
    middle = await spawn(client, root, "middle")
    leaf, sibling = await spawn(client, middle, "leaf"), await spawn(client, root, "sibling")
    processes = [await agent_process(client, key) for key in (middle, leaf, sibling)]
    await expect(page.locator(".row .name")).to_have_text(["root", "middle", "leaf", "sibling"])
    await expect(row(page, "leaf")).to_have_attribute("aria-level", "3")

    await row(page, "middle").click()
    await button(page, "Kill").click()
    await expect(page.get_by_role("dialog")).to_contain_text("its 1 sub-agent")
    await button(page, "Kill session").click()
    await expect(page.get_by_role("dialog")).to_have_count(0)
    assert list(map(is_running, processes)) == [False, False, True]
    await expect(row(page, "leaf")).to_contain_text("stopped")
    await expect(row(page, "sibling")).to_contain_text("running")


async def test_it_rides_out_a_daemon_restart_with_no_gap(daemon, client, page):
    key, doomed = await client.create(label="lasting"), await client.create(label="doomed")
    await client.send_to(key, "!count(50); wait_for_cancel()")
    await row(page, "lasting").click()
    await expect(page.locator(".answer")).to_contain_text("49")
    await page.get_by_label("Prompt").fill("a draft")
    address = await daemon.address()
    await daemon.crash_with_agents()
    await expect(page.locator(".connection")).to_have_text("Reconnecting…")

    await daemon.start(listen="off")  # so that the page is sure to miss what follows
    client = await daemon.connect()
    await client.turn(key, "while away")
    await client.call("sessions.delete", key=doomed)
    await daemon.stop()
    await daemon.start(listen=address)
    await expect(page.locator(".row .name")).to_have_text(["lasting"])
    await button(page, "Send").click()
    answers = [" ".join(map(str, range(50))), "echo: while away", "echo: a draft"]
    await expect(page.locator(".answer")).to_have_text(answers)
    await expect(page.locator(".notice")).to_have_count(1)


async def test_a_long_list_is_searched_and_walked_by_keyboard(client, open_console):
    await spawn(client, await client.create(label="parent"), "needle")
    for number in range(300):
        await client.create(label=f"session {number}")
    page = await open_console()
    await expect(page.locator(".list-summary")).to_have_text("302 sessions")
    assert await page.get_by_role("treeitem").count() < 40

    await page.keyboard.press("/")
    await page.keyboard.type("NEEDLE")
    await expect(page.locator(".row .name")).to_have_text(["parent", "needle"])
    for key in ("ArrowDown", "End", "Enter"):
        await page.keyboard.press(key)
    await expect(page.get_by_role("heading", level=1)).to_have_text("needle")
    await page.keyboard.press("p")
    await expect(page.get_by_label("Prompt")).to_be_focused()

    # All before the next frame, in which the list would be drawn at its full length.
    await page.get_by_label("Search sessions").evaluate(
        """search => {
            search.value = "";
            search.dispatchEvent(new Event("input"));
            for (const key of ["ArrowDown", "End"]) {
                (key === "End" ? document.activeElement : search).dispatchEvent(new KeyboardEvent("keydown", { key }));
            }
        }"""
    )
    await expect(page.locator(".row.cursor")).to_be_in_viewport()
    assert await page.get_by_role("tree").evaluate("tree => tree.scrollTop") > 10_000


async def test_a_parent_folds_its_sub_agents_away(client, page):
    await spawn(client, await client.create(label="parent"), "child")
    await row(page, "parent").locator(".twisty").click()
    await expect(page.locator(".row .name")).to_have_text(["parent"])
    await page.keyboard.press("ArrowRight")
    await expect(page.locator(".row .name")).to_have_text(["parent", "child"])


async def test_health_shows_leases_with_their_processes(client, page):
    key = await client.create(label="server")
    pid = await client.turn(key, "!say(child('plain'))")
    await page.get_by_role("link", name="Health").click()
    lease = page.locator(".lease", has_text="server")
    await expect(lease.get_by_role("row").filter(has_text="sleep")).to_contain_text(pid)
    await client.call("sessions.close", key=key, reason="tidying")
    await expect(lease).to_have_count(0)
    await expect(page.get_by_role("row").filter(has_text="server")).to_contain_text("tidying")


async def test_a_phone_shows_one_pane_at_a_time_in_either_mode(client, open_console):
    await client.turn(await client.create(label="x" * 100), "y" * 500)
    page = await open_console(viewport={"width": 360, "height": 740}, has_touch=True, color_scheme="dark")
    await page.get_by_role("treeitem").tap()
    await expect(page.locator(".answer")).to_be_visible()
    await expect(page.get_by_role("tree")).to_be_hidden()
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
    await expect(page.locator("body")).to_have_css("background-color", "rgb(21, 23, 28)")
    await page.emulate_media(color_scheme="light")
    await expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    await page.get_by_role("link", name="All sessions", exact=True).tap()
    await expect(page.get_by_role("tree")).to_be_visible()
