"""`gatewayd acp --url`: a local editor on a remote gateway, over a link that can break."""

import pytest

from tests.access.support import Proxy, make_certificate, new_token
from tests.support.client import refusal
from tests.support.waiting import until


@pytest.fixture
def web(daemon):
    return make_certificate(daemon.root)


@pytest.fixture
async def client(daemon, web):
    await daemon.start(web=web)
    return await daemon.connect()


@pytest.fixture
async def proxy(daemon, client):
    async with Proxy(await daemon.address()) as proxy:
        yield proxy


@pytest.fixture
async def editor(make_daemon, client, proxy, web):
    """Its state directory is not the gateway's."""
    laptop = make_daemon()
    (laptop.root / "token").write_text(await new_token(client, "laptop") + "\n")
    words = ["--url", f"wss://{proxy.address}/acp", "--token-file", laptop.root / "token"]
    editor = await laptop.bridge(*words, env={"SSL_CERT_FILE": web["tls_cert"]})
    await editor.initialize()
    return editor


def numbers(count):
    return "".join(f"{number} " for number in range(count))


async def test_it_reconnects_by_itself_with_no_gap_and_no_repeat(daemon, client, proxy, editor):
    session, cuts, burst = await editor.new_session(sessionKey="work"), 4, 2000
    script = f"!for n in range({cuts + 1}): wait_for_file(str(n)); count({burst}, start=n * {burst})"
    turn = await editor.start_prompt(session, script)
    for cut in range(cuts):
        daemon.release(str(cut))
        await until(lambda: len(editor.text()) > len(numbers(cut * burst)))  # noqa: B023
        proxy.cut()
        await until(lambda: proxy.links == cut + 2)  # noqa: B023

    run = (await client.status("work"))["activeRunId"]
    proxy.down = True
    proxy.cut()
    daemon.release(str(cuts))
    assert (await client.wait(run))["status"] == "done"
    proxy.down = False

    assert await turn == {"stopReason": "end_turn"}
    assert editor.text() == numbers((cuts + 1) * burst)
    assert await editor.prompt(session, "again") == "end_turn"
    assert editor.text() == numbers((cuts + 1) * burst) + "echo: again"
    assert len(daemon.agent_received("session/prompt")) == 2


async def test_once_its_token_is_revoked_it_says_so(client, editor):
    turn = await editor.start_prompt(await editor.new_session(), "!say('held'); wait_for_cancel()")
    await until(editor.text)
    await client.call("tokens.revoke", name="laptop")
    assert "401" in (await refusal(turn)).message

    async def refused():
        return "401" in (await refusal(editor.call("gateway.status"))).message

    await until(refused)


async def test_it_names_what_is_wrong_and_starts_no_local_daemon(make_daemon, daemon, client, web):
    laptop, url = make_daemon(), f"wss://{await daemon.address()}/acp"
    trust, token = {"SSL_CERT_FILE": web["tls_cert"]}, {"GATEWAYD_TOKEN": daemon.token}
    for env, after, advice in (
        (trust, (), "--token-file"),
        (trust | {"GATEWAYD_TOKEN": "wrong"}, (), "401"),
        (trust | {"GATEWAYD_TOKEN": f"{daemon.token}\nsecond line"}, (), "token"),
        (token, (), "not trusted"),
        (trust | token, ("--", "true"), "needs a local gateway"),
    ):
        status, out, err = await laptop.cli("acp", "--url", url, after=after, env=env)
        assert (status, out) == (1, "") and advice in err, err
        assert daemon.token not in err and "Traceback" not in err
    assert not laptop.state_dir.exists()
