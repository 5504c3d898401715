"""What agents and users write stays text."""

import asyncio

import pytest
from playwright.async_api import Error, expect

ACTIVE_ELEMENTS = ".app :is(script, iframe, svg, style, link, object, video, form, img:not([src='icon.svg']))"
HANDLERS = "[...document.querySelectorAll('*')].flatMap(e => e.getAttributeNames()).filter(n => n.startsWith('on'))"


@pytest.fixture
async def elsewhere():
    """Another origin on loopback. It records requests, and answers with `page`."""

    async def answer(reader, writer):
        if request := await reader.read(65536):
            server.requests.append(request)
            writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/html\r\n\r\n" + server.page.encode())
        writer.close()

    class server:
        requests, page = [], ""

    listener = await asyncio.start_server(answer, "127.0.0.1", 0)
    server.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield server
    listener.close()


async def test_markup_in_any_text_stays_inert_and_fetches_nothing(client, page, elsewhere):
    url = elsewhere.url
    short = f"<img src={url}/a onerror=window.ran=1><script>window.ran=1</script>"
    text = (
        f"{short}\n\n![picture]({url}/b) [script](javascript:window.ran=1) [data](data:text/html,x) [local](/metrics)"
        f"\n\n<a href='javascript:window.ran=1'>raw</a> <code><svg onload=window.ran=1></code> <iframe src={url}/c>"
        f"\n\n<style>@import '{url}/d';</style><link rel=stylesheet href={url}/e>"
        f"\n\n![{short}]({url}/f) [fine]({url}/g)"
    )
    call = {
        "toolCallId": "t",
        **dict.fromkeys(("title", "kind", "status"), short),
        "rawInput": {"command": text},
        "content": [
            {"type": "content", "content": {"type": "text", "text": text}},
            {"type": "content", "content": {"type": "image", "uri": f"{url}/h", "mimeType": "image/png", "data": ""}},
            {"type": "diff", "path": short, "oldText": short, "newText": text},
        ],
    }
    script = f"""!
update('session_info_update', title={short!r})
update('agent_thought_chunk', content={{'type': 'text', 'text': {text!r}}})
update('plan', entries=[{{'content': {short!r}, 'status': {short!r}}}])
update('tool_call', **{call!r})
say({text!r})
options = [{{'optionId': 'x', 'name': {short!r}, 'kind': {short!r}}}]
request('session/request_permission', sessionId=session_id, toolCall={call!r}, options=options)
"""
    await client.create(label=short)
    await client.send_to(await client.create(), script)
    await page.locator(".approval .source a").click()
    await expect(page.locator(".row .name")).to_have_text([short, short])
    await expect(page.locator(".heading h1")).to_have_text(short)
    await expect(page.locator(".approval button")).to_have_text(short)
    await expect(page.locator(".approval del")).to_have_count(0)
    await expect(page.locator(".answer")).to_contain_text(short)
    await page.locator(".thought summary").click()
    await expect(page.locator(".thought .markdown")).to_contain_text(short)
    await page.locator(".answer a", has_text="script").first.click()

    links = await page.locator(".markdown a[href]").evaluate_all("all => all.map(a => [a.href, a.rel])")
    assert [f"{url}/g", "noopener noreferrer"] in links
    assert all(href.startswith(url) for href, _ in links)
    await expect(page.locator(ACTIVE_ELEMENTS)).to_have_count(0)
    assert await page.evaluate(HANDLERS) == []
    assert await page.evaluate("window.ran") is None
    assert elsewhere.requests == []


async def test_the_policy_holds_even_if_markup_got_through(daemon, client, new_page, elsewhere):
    page = await (await new_page()).context.new_page()  # one that may run into the policy
    await page.goto(f"http://{await daemon.address()}/")
    with pytest.raises(Error, match="TrustedHTML"):
        await page.evaluate("document.body.innerHTML = '<b>markup</b>'")
    load_image = "src => new Promise(onerror => Object.assign(new Image(), {onerror, src})).then(event => event.type)"
    assert await page.evaluate(load_image, elsewhere.url) == "error"
    assert elsewhere.requests == []


async def test_the_page_cannot_be_framed(daemon, client, new_page, elsewhere):
    elsewhere.page = f"<iframe src='http://{await daemon.address()}/'></iframe>"
    page = await (await new_page()).context.new_page()
    async with page.expect_console_message(lambda message: "frame-ancestors" in message.text):
        await page.goto(elsewhere.url)
    await expect(page.frame_locator("iframe").get_by_label("Token")).to_have_count(0)
