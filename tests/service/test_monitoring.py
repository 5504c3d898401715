"""Health endpoints, metrics and logs."""

import json
import stat

from prometheus_client.parser import text_string_to_metric_families

from gatewayd.daemon.logs import LOG_FILE_BYTES
from tests.service.rig import REPOSITORY, held_turn, http_get
from tests.support.waiting import until


async def test_health_needs_no_token_and_metrics_do(daemon, client):
    address = await daemon.address()
    viewer = (await client.call("tokens.create", name="prometheus", role="viewer"))["token"]

    assert await http_get(address, "/healthz") == (200, "ok\n")
    assert await http_get(address, "/readyz") == (200, "ready\n")
    assert [(await http_get(address, "/metrics", token))[0] for token in (None, "wrong", viewer)] == [401, 401, 200]


async def test_prometheus_reads_what_the_gateway_is_doing(daemon, client):
    await client.turn(await client.create("closed"), "hello")
    await client.call("sessions.close", key="closed")
    await client.wait(await client.send_to(await client.create("failed"), "!raise Fail(-1, 'no')"))
    await held_turn(client, await client.create("busy"))
    for _ in range(2):
        await client.send_to("busy", "later")

    _, text = await http_get(await daemon.address(), "/metrics", daemon.token)

    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    ours = {
        " ".join([sample.name.removeprefix("gatewayd_"), *sample.labels.values()]): sample.value
        for sample in samples
        if sample.name.startswith("gatewayd_")
    }
    assert 0 <= ours.pop("loop_lag_seconds") < 60
    assert ours.pop("connections") >= 1
    assert ours["runs_total killed"] == 0  # there from the start, so that `rate` sees the first one
    assert {name: value for name, value in ours.items() if value} == {
        "sessions idle": 1,
        "sessions error": 1,
        "sessions running": 1,
        "leases open": 2,
        "leases closed": 1,
        "runs_total done": 1,
        "runs_total failed": 1,
        "runtimes": 2,
        "active_runs": 1,
        "queue_depth": 2,
    }
    manual = (REPOSITORY / "docs/operating.md").read_text()
    assert {each.name for each in samples if each.name.startswith("gatewayd_") and each.name not in manual} == set()


async def test_logs_carry_ids_and_never_prompts_or_secrets(daemon):
    daemon.configure(agents={"scripted": daemon.agent(env={"API_KEY": "private-key"})})
    await daemon.start(spawn_options={"after": ["--log-level", "debug"]})
    client = await daemon.websocket()
    await client.create("main")
    scripts = [
        "private-prompt",
        "!raw(b'private-noise\\n'); raise Fail(-1, 'private-error')",
        "!print('private-stderr', file=sys.stderr, flush=True); os._exit(1)",
    ]
    run_ids = [(await client.wait(await client.send_to("main", script)))["runId"] for script in scripts]
    await client.write(b'{"private-malformed')
    await http_get(await daemon.address(), "/metrics?private-query", "private-token")
    [lease] = (await client.call("leases.list"))["leases"]
    await daemon.stop()

    assert [(event["session"], event["run_id"]) for event in daemon.events("run.ended")] == [
        ("main", run_id) for run_id in run_ids
    ]
    assert [(event["session"], event["lease_id"]) for event in daemon.events("agent.exited")] == [
        ("main", lease["leaseId"])
    ]
    assert all({"event", "level", "timestamp"} <= json.loads(line).keys() for line in daemon.log().splitlines())
    assert "private-" not in daemon.log()
    assert daemon.token not in daemon.log()


async def test_a_daemon_that_a_client_started_keeps_a_bounded_private_log(daemon):
    daemon.state_dir.mkdir()
    log, older = daemon.state_dir / "gatewayd.log", daemon.state_dir / "gatewayd.log.1"
    log.touch(0o600)
    log.write_text("-" * (LOG_FILE_BYTES - 10) + "\n")
    older.write_text("the generation before")

    await daemon.editor("stdio")

    await until(lambda: daemon.events("gateway.ready"))
    assert sorted(daemon.state_dir.glob("gatewayd.log*")) == [log, older]
    assert older.read_text().startswith("---")
    assert log.stat().st_size < 10_000
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
