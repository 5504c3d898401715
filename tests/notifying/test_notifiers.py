"""What a notifier is given, and what happens when it goes wrong."""

import sys

import pytest

from gatewayd.control.notifying import desktop
from gatewayd.control.notifying.notification import Notification
from tests.notifying.rig import HANGS, RECORDER, end_unwatched, fake_desktop_program, hanging, lines, recorded
from tests.support.waiting import is_running, until

NAMES = ["$(touch x)", "--help", "<b>x</b>", '"; do shell script "touch x', "é\\n"]
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="notify-send and setsid")


def patched(module, name, value):
    return f"from gatewayd.control.notifying import {module}\n{module}.{name} = {value}\n"


async def test_the_command_gets_json_with_a_link_to_the_public_address(daemon):
    await daemon.start(notify={"command": RECORDER, "delay": 0}, web={"public_url": "https://box.example/"})
    await end_unwatched(await daemon.connect(), "a&b c", label="$(touch x)")

    assert await until(lambda: recorded(daemon)) == [
        {
            "event": "ended",
            "key": "a&b c",
            "name": "$(touch x)",
            "text": "The agent's turn has ended.",
            "url": "https://box.example/#/session?key=a%26b+c",
        }
    ]


@pytest.mark.parametrize(
    ("prompt", "name"),
    [
        (f"use sk-{'a1' * 12} now", "use [hidden] now"),
        (f"{'word ' * 13}ghp_{'a1' * 18}", f"{'word ' * 13}…"),
    ],
)
async def test_a_key_in_a_title_is_not_sent(daemon, prompt, name):
    await daemon.start(notify={"command": RECORDER, "delay": 0}, listen="off")
    client = await daemon.connect()
    await client.send_to(await client.create(), prompt)

    (told,) = await until(lambda: recorded(daemon))
    assert (told["name"], told["url"]) == (name, None)


@on_linux
async def test_the_desktop_is_that_of_the_sessions_client_and_a_name_stays_text(daemon):
    shown, bus = fake_desktop_program(daemon, "notify-send"), f"unix:path={daemon.root}/bus"
    await daemon.start(notify={"desktop": True, "delay": 0}, listen="off")
    await end_unwatched(await daemon.connect(), "no-desktop")
    for name in NAMES:
        status, _, err = await daemon.cli(
            "prompt", "--detach", after=["--", name], env={"DBUS_SESSION_BUS_ADDRESS": bus}
        )
        assert status == 0, err

    await until(lambda: len(shown()) >= len(NAMES))
    expected = [[["--app-name=gatewayd", "--", name, "The agent's turn has ended."], bus] for name in NAMES]
    assert sorted(shown()) == sorted(expected)


@on_linux
def test_a_bus_in_the_runtime_directory_is_a_desktop(tmp_path, monkeypatch):
    monkeypatch.setattr(desktop.os, "environ", {"XDG_RUNTIME_DIR": str(tmp_path)})
    assert desktop.desktop_variables(None) is None

    (tmp_path / "bus").touch()
    assert desktop.desktop_variables(None)["DBUS_SESSION_BUS_ADDRESS"] == f"unix:path={tmp_path}/bus"


@pytest.mark.parametrize("name", NAMES)
def test_on_macos_a_name_is_no_part_of_the_script(monkeypatch, name):
    monkeypatch.setattr(sys, "platform", "darwin")
    _, script, *rest = desktop.desktop_arguments(Notification("ended", "key", name, "Text.", None))

    assert name not in script
    assert rest == ["--", "Text.", name]


@pytest.mark.parametrize(
    ("command", "reason", "said"),
    [
        (["/bin/sh", "-c", "echo no $0 >&2; exit 3", "hush-hush-hook"], "notifier_failed", "status 3: no [argument]"),
        (["/bin/sh", "-c", "kill -9 $$"], "notifier_failed", "signal 9"),
        (["no-such-notifier"], "command_not_found", "`notify.command`"),
    ],
)
async def test_a_failure_is_logged(daemon, command, reason, said):
    await daemon.start(notify={"command": command, "delay": 0})
    await end_unwatched(await daemon.connect(), "main")

    (failure,) = await until(lambda: daemon.events("notify.failed"))
    assert (failure["notifier"], failure["session"], failure["reason"]) == ("command", "main", reason)
    assert said in failure["error"]


@on_linux
async def test_one_that_hangs_is_ended_with_all_that_it_started(daemon):
    await daemon.start(notify={"command": HANGS, "delay": 0}, patch=patched("notifiers", "NOTIFIER_SECONDS", 2))
    await end_unwatched(await daemon.connect(), "main")
    processes = await hanging(daemon)

    (failure,) = await until(lambda: daemon.events("notify.failed"))
    assert failure["reason"] == "notifier_timeout"
    assert not any(map(is_running, processes))


@on_linux
async def test_those_that_hang_are_bounded_and_delay_no_turn_and_no_other_notifier(daemon, receiver):
    notify = {"command": HANGS, "urls": [receiver.url], "delay": 0}
    patch = patched("outbox", "MAX_QUEUED", 1) + patched("notifiers", "NOTIFIER_SECONDS", 80)
    await daemon.start(notify=notify, runtime={"max_runtimes": 1}, patch=patch)
    client = await daemon.connect()
    for number in range(4):
        await end_unwatched(client, f"s{number}")
        await until(lambda number=number: len(receiver.bodies) > number)

    assert len(lines(daemon.root / "pids")) == 2
    assert [(each["notifier"], each["session"]) for each in daemon.events("notify.dropped")] == [("command", "s3")]
    assert not daemon.events("notify.failed")


@on_linux
@pytest.mark.parametrize("how", ["stop", "crash", "restart"])
async def test_one_that_hangs_ends_with_the_daemon(daemon, how):
    await daemon.start(notify={"command": HANGS, "delay": 0})
    await end_unwatched(await daemon.connect(), "main")
    processes = await hanging(daemon)

    if how == "restart":
        assert (await daemon.cli("restart"))[0] == 0
    else:
        await getattr(daemon, how)()

    await until(lambda: not any(map(is_running, processes)), 10)
    assert not daemon.events("notify.failed")  # so nothing waited for its time limit


async def test_a_restart_lets_one_finish(daemon):
    slow = "echo > begun; until grep -q gateway.restarting daemon.log; do sleep 0.05; done; sleep 1; cat >> told"
    await daemon.start(notify={"command": ["/bin/sh", "-c", slow], "delay": 0})
    await end_unwatched(await daemon.connect(), "main")
    await until((daemon.root / "begun").exists)

    assert (await daemon.cli("restart"))[0] == 0
    assert [each["key"] for each in recorded(daemon)] == ["main"]


async def test_a_restart_does_not_lose_an_ending_that_is_about_to_be_told(daemon):
    await daemon.start(notify={"command": RECORDER})
    client = await daemon.connect()
    await end_unwatched(client, "main")

    async def is_unread():
        return (await client.call("sessions.list"))["sessions"][0]["unread"]

    await until(is_unread)
    assert (await daemon.cli("restart"))[0] == 0
    assert [each["key"] for each in recorded(daemon)] == ["main"]
