"""`gatewayd console --qr`, and the address that a phone uses."""

import msgspec
import pytest
import segno

from gatewayd.config import WebConfig
from tests.access.support import http_status


def dark_modules(lines):
    return [[block not in light for block in line] for line in lines for light in ("▀█", "▄█")]


async def test_the_code_is_the_link_at_the_public_address_which_the_gateway_accepts(daemon):
    await daemon.start(web={"public_url": "https://box.example:8443"})
    status, out, err = await daemon.cli("console", "--qr")

    *picture, link = out.splitlines()
    assert (status, link.partition("=")[0]) == (0, "https://box.example:8443/#code")
    assert dark_modules(picture)[:-1] == [list(map(bool, row)) for row in segno.make_qr(link).matrix_iter()]
    assert "loopback" not in err
    address = await daemon.address()
    for host in ("box.example:8443", address):
        assert await http_status(address, "/", {"Host": host, "Origin": "https://box.example:8443"}) == 200
    assert await http_status(address, "/", {"Host": "other.example"}) == 403


async def test_a_loopback_link_comes_with_what_to_do(daemon):
    await daemon.start()
    status, _, err = await daemon.cli("console", "--qr")

    assert status == 0
    assert "A phone cannot open it" in err and "`public_url`" in err


@pytest.mark.parametrize("url", ["", "box.example", "http://box.example", "https://box.example/path", "https://box:x"])
def test_an_address_that_cannot_work_or_is_in_the_clear_is_refused(url):
    with pytest.raises(msgspec.ValidationError, match="public_url"):
        msgspec.convert({"public_url": url}, WebConfig)
