"""`gatewayd sessions adopt`."""

import json

HAS_THREADS = """
INFO["agentCapabilities"]["sessionCapabilities"]["list"] = {}
days = {"new": 3, "old": 1, "broken": 2}
for name in ("new", "old"):
    (HOME / name).write_text(json.dumps(f"about {name}") + "\\n")
HANDLERS["session/list"] = lambda _: {"sessions": [
    {"sessionId": name, "cwd": str(HOME), "title": "\\x1b[2J" + name, "updatedAt": f"2020-01-0{day}T00:00:00Z"}
    for name, day in days.items()
]}
"""


async def test_it_lists_threads_and_adopts_the_named_one(daemon, output_of):
    await daemon.start(HAS_THREADS)
    listed = (await output_of("sessions", "adopt")).splitlines()
    assert listed[0] == f"new\t2020-01-03T00:00:00Z\t{daemon.agent_home}\t\ufffd[2Jnew" and len(listed) == 3

    key = (await output_of("sessions", "adopt", "old")).strip()

    assert "about old" in await output_of("sessions", "history", key)
    left = (await output_of("sessions", "adopt", "--json"))["threads"]
    assert [each["threadId"] for each in left] == ["new", "broken"]
    assert (await daemon.cli("sessions", "adopt", "typo"))[0] == 4
    assert (await daemon.cli("sessions", "adopt", "new", "--all"))[0] == 2


async def test_all_goes_oldest_first_and_past_a_failure(daemon):
    await daemon.start(HAS_THREADS)

    status, out, err = await daemon.cli("sessions", "adopt", "--all", "--json")

    assert status == 1 and "broken was not adopted" in err
    assert [each["params"]["sessionId"] for each in daemon.agent_received("session/load")] == ["old", "broken", "new"]
    result = json.loads(out)
    assert (len(result["sessions"]), [each["threadId"] for each in result["failed"]]) == (2, ["broken"])
