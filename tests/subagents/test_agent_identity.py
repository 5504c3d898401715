"""A process inside an agent's tree is that session, whatever it says."""

import json

from tests.subagents.methods import ALL_METHODS, spellings, valid_params
from tests.subagents.support import HOLD, as_agent, prompted, reason, say_after, spawn, stored_sessions
from tests.support.waiting import until

FOR_AGENTS = {
    *("sessions.list", "sessions.resolve", "sessions.status", "sessions.get", "sessions.send", "sessions.wait"),
    *("sessions.spawn", "sessions.cancel", "sessions.kill", "sessions.search", "subagents.list"),
    *("sessions.diff", "sessions.merge", "sessions.discard"),
    *("agents.list", "gateway.hello", "gateway.mcp", "rpc.discover"),
}


def test_the_table_marks_only_these_methods_for_agents():
    assert {name for name, entry in ALL_METHODS.items() if entry.for_agents} == FOR_AGENTS


async def test_every_other_method_is_refused(client):
    row = await client.status(await client.create("me"))
    names = {"key": "me", "sessionId": row["sessionId"], "cwd": client.cwd, "runId": "run", "approvalId": "approval"}
    calls = {name: valid_params(method, **names) for method in ALL_METHODS for name in spellings(method)}

    responses = dict(zip(calls, await as_agent(client, "me", *calls.items()), strict=True))

    let_in = {name for name, response in responses.items() if reason(response) != "forbidden"}
    assert let_in == {name for method in FOR_AGENTS for name in spellings(method)}


async def test_with_tools_off_an_agent_gets_no_server_and_no_method(daemon):
    await daemon.start(tools={"enabled": False})
    client = await daemon.connect()
    responses = await as_agent(client, await client.create(), *((method, {}) for method in FOR_AGENTS))
    assert set(map(reason, responses)) == {"forbidden"}
    assert [opened["params"]["mcpServers"] for opened in daemon.agent_received("session/new")] == [[]]


async def test_it_cannot_pose_as_another_session_or_read_a_hidden_one(client):
    await client.create("me")
    run = await client.send_to(await client.create("covert"), "a secret")
    for claimed in ("covert", None, "nobody"):
        posing = {"requesterSessionKey": claimed}
        listed, own, spawned, *refused = await as_agent(
            client,
            "me",
            ("sessions.list", posing),
            ("sessions.status", posing),
            ("sessions.spawn", posing | {"task": HOLD}),
            ("sessions.get", posing | {"key": "covert"}),
            ("sessions.send", posing | {"key": "covert", "message": "hello"}),
            ("sessions.kill", posing | {"key": "covert"}),
            ("sessions.wait", posing | {"runId": run}),
        )
        assert {row["ownerSessionKey"] for row in listed["result"]["sessions"]} == {"me"}
        assert own["result"]["key"] == "me"
        assert (await client.status(spawned["result"]["childSessionKey"]))["parentSessionKey"] == "me"
        assert list(map(reason, refused)) == ["session_not_found"] * 3 + ["run_not_found"]


async def test_it_can_stop_its_descendants_and_no_other_session_that_it_sees(daemon):
    with stored_sessions(daemon) as add:
        add("parent", permissions="approve-all")
        for key, parent in (("me", "parent"), ("sibling", "parent"), ("child", "me"), ("grandchild", "child")):
            add(key, parent=parent)
    await daemon.start(tools={"visibility": "agent"})
    client = await daemon.connect()
    runs = {key: await client.send_to(key, say_after("go")) for key in ("parent", "sibling")}
    doomed = await client.send_to("grandchild", HOLD)

    def ways_to_stop(key, run):
        yield "sessions.cancel", {"runId": run} if run else {"key": key}
        yield "sessions.cancel", {"key": key}
        yield "sessions.send", {"key": key, "message": HOLD, "mode": "interrupt"}
        yield "sessions.kill", {"key": key}

    for key in ("parent", "sibling", "me"):
        assert set(map(reason, await as_agent(client, "me", *ways_to_stop(key, runs.get(key))))) == {"not_descendant"}
    responses = await as_agent(client, "me", *ways_to_stop("grandchild", doomed))
    assert set(map(reason, responses)) == {None}
    assert responses[-1]["result"] == {"killed": ["grandchild"]}
    daemon.release("go")
    assert [(await client.wait(run))["status"] for run in runs.values()] == ["done", "done"]


async def test_it_cannot_name_a_command_or_cancel_by_notification(daemon, client):
    run = await client.send_to(await client.create("neighbour"), say_after("go"))
    await prompted(daemon, 1)
    session_id = (await client.status("neighbour"))["sessionId"]
    script = f"""!connection = socket.socket(socket.AF_UNIX)
connection.connect(os.environ["AGENT_GATEWAY_SOCKET"])
connection.sendall(line(method="session/cancel", params={{"sessionId": {session_id!r}}}))
connection.sendall(line(id=1, method="gateway.hello", params={{"command": ["true"]}}))
say(connection.makefile().readline())"""
    assert reason(json.loads(await client.turn(await client.create("me"), script))) == "forbidden"
    assert daemon.agent_received("session/cancel") == []
    daemon.release("go")
    assert (await client.wait(run))["status"] == "done"


async def test_a_detached_process_with_an_empty_environment_is_still_the_session(daemon, client):
    answer = daemon.root / "answer"
    program = f"""
import os, socket, time
starter = os.getpid()
if os.fork():
    os._exit(0)
os.setsid()
while os.getppid() == starter:
    time.sleep(0.005)
connection = socket.socket(socket.AF_UNIX)
connection.connect({str(daemon.socket)!r})
connection.sendall(b'{{"jsonrpc": "2.0", "id": 1, "method": "sessions.status"}}\\n')
print(connection.makefile().readline(), file=open({str(answer)!r}, "w"), flush=True)
"""
    await client.turn(await client.create("me"), f"!subprocess.run([sys.executable, '-c', {program!r}], env={{}})")
    response = json.loads(await until(lambda: answer.exists() and answer.read_text()))
    assert response["result"]["key"] == "me"


async def test_an_agent_that_was_started_as_a_spare_becomes_the_session_that_claims_it(daemon):
    await daemon.start(agents={"scripted": daemon.agent(warm=True)})
    client = await daemon.connect()
    await client.turn(await client.create("first"), "hello")

    async def has_a_spare():
        return (await client.call("gateway.status"))["spares"] and len(daemon.agent_received("initialize")) == 2

    await until(has_a_spare)
    spare = daemon.agent_received("initialize")[1]["pid"]
    script = "!say([os.getpid(), gateway('sessions.status')['result']['key']])"
    assert json.loads(await client.turn(await client.create("second"), script)) == [spare, "second"]


async def test_the_command_line_is_no_way_around_it(daemon, client):
    await spawn(client, await client.create("neighbour"), HOLD)
    script = f"""!def run(*words):
    command = [sys.executable, "-m", "gatewayd", *words, "--state-dir", {str(daemon.state_dir)!r}]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    return done.returncode, done.stdout + done.stderr
say([run("sessions", "list", "--json"), run("token", "create", "mine"), run("stop")])"""
    listed, *refused = json.loads(await client.turn(await client.create("myself"), script))

    assert listed[0] == 0 and "myself" in listed[1] and "neighbour" not in listed[1]
    for status, output in refused:
        assert status != 0 and "inside an agent's session" in output
    assert await client.call("tokens.list") == {"tokens": []}
