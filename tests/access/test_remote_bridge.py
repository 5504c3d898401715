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

    assert (await refusal(turn)).reason == "disconnected"
    run = (await client.status("work"))["activeRunId"]
    proxy.down = True
    proxy.cut()
    daemon.release(str(cuts))
    assert (await client.wait(run))["status"] == "done"
    proxy.down = False

    await until(lambda: editor.text().endswith(f" {(cuts + 1) * burst - 1} "))
    assert await editor.prompt(session, "again") == "end_turn"
    assert editor.text() == numbers((cuts + 1) * burst) + "echo: again"
    assert len(daemon.agent_received("session/prompt")) == 2


async def test_an_open_approval_is_withdrawn_at_a_cut_and_offered_again(proxy, editor):
    await editor.start_prompt(await editor.new_session(), "!say(ask())")
    first = await editor.message("session/request_permission")
    proxy.cut()

    second = await editor.message("session/request_permission", 1)
    assert (await editor.message("$/cancel_request"))["params"] == {"requestId": first["id"]}
    await editor.choose(first, "allow")
    await editor.choose(second, "deny")
    assert await until(editor.text) == "deny"


async def test_while_the_link_is_down_a_request_fails_clearly_and_the_next_one_works(proxy, editor):
    session = await editor.new_session()
    proxy.down = True
    proxy.cut()

    async def unreachable():
        return (await refusal(editor.call("gateway.status"))).reason == "unreachable"

    await until(unreachable)
    proxy.down = False
    assert await editor.prompt(session, "hello") == "end_turn"


async def test_once_its_token_is_revoked_it_says_so(client, editor):
    await client.call("tokens.revoke", name="laptop")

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
