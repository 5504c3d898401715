"""What `gatewayd doctor` says of the notifiers."""

import json

from tests.notifying.rig import RECORDER, end_unwatched, recorded
from tests.support.waiting import until


async def reasons(daemon, *arguments):
    _, out, _ = await daemon.cli("doctor", "--json", *arguments)
    assert "hush-hush" not in out + daemon.log()
    checks = [check for check in json.loads(out)["checks"] if check["name"].startswith("notify")]
    return {check["name"]: check["reason"] for check in checks}, out


async def test_it_checks_each_and_sends_only_when_asked(daemon, receiver):
    daemon.configure(notify={"command": RECORDER, "urls": [receiver.url, "nonesuch://hush-hush"]})
    daemon.config.chmod(0o644)
    expected = {"notify command": None, "notify url 1": None, "notify url 2": "bad_url"}

    found, out = await reasons(daemon)
    assert (found, recorded(daemon), receiver.bodies) == (expected, [], [])
    assert "config_readable" in out

    receiver.status = 403
    found, out = await reasons(daemon, "--notify")
    assert found == expected | {"notify url 1": "not_delivered"}
    assert "HTTP status 403" in out
    assert ([each["event"] for each in recorded(daemon)], len(receiver.bodies)) == (["test"], 1)


async def test_a_test_that_goes_nowhere_fails(daemon):
    await daemon.start()

    assert (await reasons(daemon, "--notify"))[0] == {"notify": "no_notifier"}


async def test_a_missing_extra_is_named_there_and_in_the_log(daemon, receiver):
    without_apprise = "import sys\nsys.modules['apprise'] = None\n"
    await daemon.start(notify={"urls": [receiver.url], "delay": 0}, patch=without_apprise, spawn_options={})
    await end_unwatched(await daemon.connect(), "main")

    assert "gatewayd[notify]" in (await until(lambda: daemon.events("notify.failed")))[0]["error"]
    assert (await reasons(daemon))[0] == {"notify url 1": "apprise_missing"}
