"""A browser that an agent opens for a log-in is the user's. Nothing else of the agent's is."""

import json

import pytest

from tests.processes.leases import the_lease
from tests.support.waiting import is_running, until

OPENS_BROWSERS = """
def launch(*arguments, **options):
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    idle = [sys.executable, "-S", "-c", "import time; time.sleep(300)"]
    return subprocess.Popen([*idle, *arguments], **quiet, **options).pid

def authenticate(params):
    pids = {
        "browsers": [launch("http://127.0.0.1/log-in"), launch(start_new_session=True)],
        "others": [os.getppid(), os.getpid(), *earlier, launch()],
    }
    send(method="_test/opened", params=pids)
    wait_for_file("logged-in")
    return {}

earlier = [child(kind) for kind in CHILDREN]
HANDLERS["authenticate"] = authenticate
"""


class LogIn:
    async def begin(self, daemon, watch):
        # Warm, so that the process which `initialize` probes is also the one that logs in.
        await daemon.start(runtime={"kill_grace": 0.1}, agents={"scripted": daemon.agent(OPENS_BROWSERS, warm=True)})
        self.editor = await daemon.editor("websocket")
        self.request = await self.editor.start("authenticate", methodId="browser")
        pids = (await self.editor.message("_test/opened"))["params"]
        self.browsers, self.others = (list(map(watch, pids[name])) for name in ("browsers", "others"))
        return self

    async def only_the_browsers_are_left(self):
        await until(lambda: not any(map(is_running, self.others)))
        assert list(map(is_running, self.browsers)) == [True, True]


@pytest.fixture
async def log_in(daemon, watch):
    """The user is in the browser, until `daemon.release("logged-in")`."""
    return await LogIn().begin(daemon, watch)


async def test_it_survives_the_close_of_the_session_and_what_is_started_later_does_not(daemon, log_in, watch):
    daemon.release("logged-in")
    await log_in.request
    await log_in.editor.new_session(sessionKey="a")
    later = await log_in.editor.turn("a", "!say([launch('http://127.0.0.1/'), child('bare')])")
    log_in.others += map(watch, json.loads(later))
    await log_in.editor.call("sessions.close", key="a")
    await log_in.only_the_browsers_are_left()
    await the_lease(log_in.editor, sessionKey="a", state="closed")


async def test_it_survives_kill_9_of_the_daemon_during_the_log_in_and_the_restart(daemon, log_in):
    async def both_noticed():
        return len((await the_lease(log_in.editor, state="open")).get("spared", ())) == 2

    await until(both_noticed)
    await daemon.crash()
    await log_in.only_the_browsers_are_left()
    await daemon.start()
    await the_lease(await daemon.connect(), state="lost")
    await log_in.only_the_browsers_are_left()


async def test_it_survives_when_the_editor_leaves_during_the_log_in(daemon, log_in):
    await log_in.editor.close()
    await log_in.only_the_browsers_are_left()
    await the_lease(await daemon.connect(), state="closed", closeReason="log-in-unused")


async def test_it_survives_when_the_daemon_stops_during_the_log_in(daemon, log_in):
    await daemon.stop()
    await log_in.only_the_browsers_are_left()
