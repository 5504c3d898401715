"""Named tokens, the owner's token, and the console's log-in links."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

from gatewayd.access import tokens as tokens_module
from gatewayd.access.tokens import BROWSER_MS, LINK_MS, Tokens
from gatewayd.store.store import Store
from tests.access.support import ACCEPTED, bearer, handshake, http_status, new_token
from tests.subagents.methods import ALL_METHODS, spellings
from tests.subagents.support import prompted, say_after
from tests.support.client import refusal
from tests.support.waiting import until


async def log_in_by_link(daemon, issuer, **params):
    """A browser's token and its role."""
    code = (await issuer.call("tokens.link", **params))["code"]
    return await (await daemon.websocket(code)).call("tokens.exchange")


@pytest.fixture
def tokens(tmp_path):
    store = Store(str(tmp_path / "gatewayd.db"))
    with closing(store.database):
        yield Tokens(store.tokens, str(tmp_path / "token"), [])


async def test_revoking_closes_its_connections_and_its_browsers_and_no_others(daemon, client):
    revoked, kept = await new_token(client, "laptop"), await new_token(client, "desktop")
    doomed = [await daemon.websocket(revoked) for _ in range(2)]
    browser = (await log_in_by_link(daemon, doomed[0]))["token"]
    unused_link = (await doomed[0].call("tokens.link"))["code"]
    doomed.append(await daemon.websocket(browser))
    others = [await daemon.websocket(kept), await daemon.websocket(), client]
    run = await doomed[0].send_to(await client.create(), say_after("go"))
    await prompted(daemon, 1)

    await client.call("tokens.revoke", name="laptop")

    await until(lambda: all(each.closed for each in doomed))
    for secret in (revoked, browser, unused_link):
        assert await handshake(await daemon.address(), bearer(secret)) == 401
    daemon.release("go")
    assert [(await each.wait(run))["status"] for each in others] == ["done"] * 3
    assert [token["name"] for token in (await client.call("tokens.list"))["tokens"]] == ["desktop"]


async def test_tokens_and_their_revocation_outlast_a_crash(daemon, client):
    owner, kept, revoked = daemon.token, await new_token(client, "kept", "viewer"), await new_token(client, "gone")
    await client.call("tokens.revoke", name="gone")
    await new_token(client, "gone")
    await daemon.crash()
    await daemon.start()

    assert await handshake(await daemon.address(), bearer(revoked)) == 401
    for secret, role in ((owner, "operator"), (kept, "viewer")):
        assert (await (await daemon.websocket(secret)).call("gateway.status"))["role"] == role


async def test_a_bad_name_or_role_is_refused(client):
    await new_token(client, "taken")
    for name, role, why in (
        ("taken", "viewer", "token_name_taken"),
        ("owner", "viewer", "token_name_taken"),
        (" ", "viewer", "invalid_token_name"),
        ("a\x1b[2J", "viewer", "invalid_token_name"),
        ("fine", "agent", "invalid_params"),
    ):
        assert (await refusal(new_token(client, name, role))).reason == why
    assert "delete its file" in (await refusal(client.call("tokens.revoke", name="owner"))).message


async def test_replacing_the_owners_token_ends_the_old_one_and_its_browsers(daemon, client):
    old, browser, named = daemon.token, (await log_in_by_link(daemon, client))["token"], await new_token(client, "ci")
    (daemon.state_dir / "token").unlink()
    await daemon.restart()

    address = await daemon.address()
    statuses = [await handshake(address, bearer(secret)) for secret in (old, browser, named, daemon.token)]
    assert statuses == [401, 401, ACCEPTED, ACCEPTED]


async def test_a_link_logs_in_once(daemon, client):
    link = await client.call("tokens.link")
    url = urlsplit(link["url"])
    assert (url.path, url.query, url.fragment) == ("/", "", f"code={link['code']}")  # no server sees a fragment
    first, second = await daemon.websocket(link["code"]), await daemon.websocket(link["code"])

    secret = (await first.call("tokens.exchange"))["token"]

    assert (await refusal(second.call("tokens.exchange"))).reason in ("link_used", "test_client_closed")
    assert await handshake(url.netloc, bearer(link["code"])) == 401
    await until(lambda: first.closed)
    browser = await daemon.websocket(secret)
    assert (await browser.call("gateway.status"))["role"] == "operator"
    assert (await refusal(browser.call("tokens.exchange"))).reason == "not_a_link"


async def test_a_links_code_is_good_for_nothing_else(daemon, client):
    code = (await client.call("tokens.link"))["code"]
    holder = await daemon.websocket(code)
    for method in ALL_METHODS.keys() - {"tokens.exchange"}:
        for name in spellings(method):
            assert (await refusal(holder.call(name))).reason == "forbidden", name
    assert await http_status(await daemon.address(), "/metrics", bearer(code)) == 401


async def test_a_link_never_gives_more_than_its_issuers_role(daemon, client):
    viewer = await daemon.websocket(await new_token(client, "guest", "viewer"))
    for issuer, asked in ((viewer, "operator"), (viewer, None), (client, "viewer")):
        browser = await daemon.websocket((await log_in_by_link(daemon, issuer, role=asked))["token"])
        assert (await refusal(browser.create())).reason == "forbidden"


def test_links_and_browser_tokens_expire(tokens, monkeypatch):
    def set_time(milliseconds):
        monkeypatch.setattr(tokens_module, "now_ms", lambda: milliseconds)

    set_time(0)
    named, code = tokens.create("ci", "operator"), tokens.link("operator", None)
    browser = tokens.exchange(tokens.find(tokens.link("operator", None)))
    for now, valid in (
        (LINK_MS - 1, [named, code, browser]),
        (LINK_MS, [named, browser]),
        (BROWSER_MS - 1, [named, browser]),
        (BROWSER_MS, [named]),
    ):
        set_time(now)
        assert list(filter(tokens.find, (named, code, browser))) == valid


async def test_a_browser_makes_no_links_and_logging_out_ends_only_its_own_token(daemon, client):
    viewer = await daemon.websocket(await new_token(client, "guest", "viewer"))
    leaving, staying = [(await log_in_by_link(daemon, viewer))["token"] for _ in range(2)]
    browser = await daemon.websocket(leaving)
    assert (await refusal(browser.call("tokens.link"))).reason == "forbidden"  # or it could renew itself for ever

    await browser.call("tokens.logout")

    await until(lambda: browser.closed)
    address = await daemon.address()
    assert [await handshake(address, bearer(secret)) for secret in (leaving, staying)] == [401, ACCEPTED]


def test_a_token_keeps_only_its_newest_links_and_browsers(tokens):
    guest, owners = tokens.find(tokens.create("guest", "viewer")), tokens.link("operator", None)
    browsers = [tokens.exchange(tokens.find(tokens.link("viewer", guest))) for _ in range(60)]
    links = [tokens.link("viewer", guest) for _ in range(60)]
    assert list(filter(tokens.find, [owners, *browsers, *links])) == [owners, *browsers[-50:], *links[-50:]]
