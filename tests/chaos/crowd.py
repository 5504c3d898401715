"""Users and viewers who keep several sessions busy, and carry on whenever the daemon is killed."""

import asyncio
import itertools
import random
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from tests.chaos.busy_agent import prompt_for
from tests.support.client import RpcError
from tests.support.waiting import until

EDITED = "edited"  # the session whose prompts, approvals and files are an editor's
UNENDED = ("queued", "running")
JOBS = {
    "flood": ["flood", "flood", "large"],
    "short": ["short"] * 8 + ["cancelled"],
    "asking": ["approvals", "talk_on"],
    "files": ["files", "files", "approvals"],  # with no editor, and under a policy that answers
    "parent": ["spawn"],
    EDITED: ["flood", "short", "short", "approvals", "files", "files"],
}
# However long the next daemon takes, it is the test's to start.
PATIENT_BRIDGE = "import gatewayd.client.outage as outage; outage.COMEBACK_SECONDS = outage.PATIENCE_SECONDS"


class Script:
    """On the socket. It connects again, and repeats a call that had no answer."""

    def __init__(self, daemon):
        self._daemon = daemon
        self._client = None

    async def call(self, method, **params):
        return await self.using(lambda client: client.call(method, **params))

    async def using(self, action):
        while True:
            try:
                if self._client is None or self._client.closed:
                    self._client = await self._daemon.connect()
                return await action(self._client)
            except RpcError as error:
                if error.reason != "test_client_closed":
                    raise
            except OSError:
                await asyncio.sleep(0.02)


class Subscriber:
    """It follows every session, and after a kill asks for what follows the last entry that it has."""

    def __init__(self, daemon, pause):
        self.seen = defaultdict(list)  # key -> the params of each `sessions.update`
        self._script = Script(daemon)
        self._pause = pause  # between its looks, in which it does not read
        self._client = None
        self._subscribed = set()

    async def look(self):
        await self._script.using(self._look)

    async def follow(self):
        while True:
            await self.look()
            if self._pause:
                self._client.reading.clear()
            await asyncio.sleep(self._pause or 0.05)

    async def _look(self, client):
        if client is not self._client:
            self._take_in()
            self._client, self._subscribed = client, set()
        client.reading.set()
        for row in (await client.call("sessions.list", limit=1000))["sessions"]:
            if (key := row["key"]) not in self._subscribed:
                await client.call("sessions.subscribe", key=key, afterSeq=len(self.seen[key]))
                self._subscribed.add(key)
        self._take_in()

    def _take_in(self):
        if self._client:
            for message in self._client.messages("sessions.update"):
                self.seen[message["params"]["key"]].append(message["params"])
            self._client.received.clear()


class Crowd:
    def __init__(self, daemon, seed):
        self.daemon = daemon
        self.subscribers = [Subscriber(daemon, 0), Subscriber(daemon, 0.2)]
        self.editors = {}  # key -> a bridge that is attached to it
        self.told = {}  # a prompt's text -> how its sender was told that it ended
        self.choices = {}  # approvalId -> the option that a script was told it had chosen
        self.writes = Counter()  # that the editor was asked to make, by path
        self.is_leaving = False
        self._seed = seed
        self._session_id = None

    async def arrive(self):
        operator = await self.daemon.connect()
        for key in JOBS:
            await operator.create(key)
        await operator.call("sessions.patch", key="files", permissions="approve-all")
        for key, files in (("flood", False), (EDITED, True)):
            editor = self.editors[key] = await self.daemon.bridge(env=self.daemon._env_with(PATIENT_BRIDGE))
            await editor.initialize(fs={"readTextFile": files, "writeTextFile": files})
            self._session_id = await editor.new_session(sessionKey=key)
        editor.handlers = {
            "session/request_permission": lambda _: {"outcome": {"outcome": "selected", "optionId": "allow"}},
            "fs/read_text_file": self._read_file,
            "fs/write_text_file": self._write_file,
        }

    def users(self):
        """They end once `is_leaving` is set."""
        return [self._edit(), *(self._send(key) for key in JOBS if key != EDITED)]

    def bystanders(self):
        """They never end."""
        return [self._approve(), self._meddle(), *(subscriber.follow() for subscriber in self.subscribers)]

    async def catch_up(self, journals):
        """Until every viewer has had all that these hold."""

        async def has_all(subscriber):
            await subscriber.look()
            return all(len(subscriber.seen[key]) >= len(journal.updates()) for key, journal in journals.items())

        for subscriber in self.subscribers:
            await until(lambda: has_all(subscriber))  # noqa: B023
        for key, editor in self.editors.items():
            await until(lambda: len(editor.text()) >= len(journals[key].text()))  # noqa: B023

    def _prompts(self, key):
        rng = random.Random(f"{self._seed}-{key}")
        for number in itertools.count():
            if self.is_leaving:
                break
            yield prompt_for(rng.choice(JOBS[key]), f"{key}-{number}"), rng.choice([0, 0.02, 0.1])
        yield prompt_for("fall_silent", f"{key}-last"), 0

    async def _send(self, key):
        script = Script(self.daemon)

        async def has_its_results():
            rows = (await script.call("sessions.list", limit=1000))["sessions"]
            return not any(row["activeRunId"] for row in rows if key in (row["key"], row.get("parentSessionKey")))

        for text, pause in self._prompts(key):
            run = (await script.call("sessions.send", key=key, message=text, idempotencyKey=text))["runId"]
            while (outcome := await script.call("sessions.wait", runId=run, timeoutSeconds=0.1))["status"] in UNENDED:
                if "cancelled" in text:
                    await script.call("sessions.cancel", runId=run)
            self.told[text] = outcome["status"]
            if key == "parent":
                await until(has_its_results, 60)
            await asyncio.sleep(pause)

    async def _edit(self):
        for text, pause in self._prompts(EDITED):
            try:
                assert await self.editors[EDITED].prompt(self._session_id, text) == "end_turn"
                self.told[text] = "done"
            except RpcError as error:
                self.told[text] = error.reason
            await asyncio.sleep(pause)

    async def _approve(self):
        script, rng = Script(self.daemon), random.Random(self._seed)
        while True:
            for approval in (await script.call("approvals.list", key="asking"))["approvals"]:
                choice = {"approvalId": approval["approvalId"], "optionId": rng.choice(["allow", "deny"])}
                with suppress(RpcError):  # the first try had been taken, or the agent is gone
                    await script.call("approvals.resolve", **choice)
                    self.choices[choice["approvalId"]] = choice["optionId"]
            await asyncio.sleep(rng.choice([0.02, 0.1]))

    async def _meddle(self):
        """Entries that no agent wrote, between those that a replay has to number again."""
        script, rng = Script(self.daemon), random.Random(self._seed)
        for number in itertools.count():
            await asyncio.sleep(rng.uniform(0, 1))
            await script.call("sessions.patch", key=rng.choice(list(JOBS)), title=rng.choice([None, f"Mine {number}"]))

    def _read_file(self, params):
        path = Path(params["path"])
        return {"content": path.read_text() if path.exists() else ""}

    def _write_file(self, params):
        self.writes[params["path"]] += 1
        Path(params["path"]).write_text(params["content"])
        return {}
