"""A model, mode, option or attachment that the agent would not take is refused before anything is sent."""

import pytest

from tests.support.client import refusal

OFFERS_MORE = """
CONFIG.append({'id': 'fast', 'name': 'Fast', 'type': 'boolean', 'currentValue': False})
groups = [{'group': 'g', 'name': 'G', 'options': [{'value': name, 'name': name} for name in ('low', 'high')]}]
CONFIG.append({'id': 'effort', 'name': 'Effort', 'type': 'select', 'currentValue': 'low', 'options': groups})
"""
IMAGE = {"type": "image", "mimeType": "image/png", "data": "aGk="}


@pytest.mark.parametrize("state", ["never started", "asleep", "awake"])
async def test_a_wrong_value_is_refused_with_the_right_ones_and_changes_nothing(daemon, state):
    client = await (await daemon.start(OFFERS_MORE)).connect()
    await client.create("main", mode="oneshot" if state == "asleep" else "persistent")
    if state != "never started":
        await client.turn("main", "hello")
    for options, right in (
        ({"modeId": "plna"}, "default, plan"),
        ({"modelId": "huge"}, "small, large"),
        ({"config": {"fast": "true", "effort": "max"}}, "low, high"),
        ({"config": {"speed": "1"}}, "model, fast, effort"),
    ):
        error = await refusal(
            client.call("sessions.patch", key="main", runtimeOptions=options, check=state != "asleep")
        )
        assert (error.code, error.message.endswith(f": {right}.")) == (-32602, True), error.message
    assert (await client.status("main"))["runtimeOptions"] == {}

    options = {"modelId": "large", "modeId": "plan", "config": {"fast": "true"}}
    await client.call("sessions.patch", key="main", runtimeOptions=options, check=True)
    assert [choice["current"] for choice in (await client.status("main"))["choices"]] == ["plan", "large", True, "low"]
    in_force = "!say([MODES['currentModeId'], *(option['currentValue'] for option in CONFIG)])"
    assert await client.turn("main", in_force) == '["plan", "large", true, "low"]'


async def test_an_image_goes_only_to_an_agent_that_takes_images(daemon):
    sighted = daemon.agent("INFO['agentCapabilities']['promptCapabilities'] = {'image': True}")
    client = await (await daemon.start(agents={"sighted": sighted})).connect()
    error = await refusal(client.send_to(await client.create("blind"), "look", attachments=[IMAGE]))
    assert (error.reason, await client.history("blind")) == ("unsupported_content", [])
    await client.wait(await client.send_to(await client.create(agentId="sighted"), "look", attachments=[IMAGE]))
    [prompt] = daemon.agent_received("session/prompt")
    assert prompt["params"]["prompt"] == [{"type": "text", "text": "look"}, IMAGE]


async def test_a_thread_wakes_on_the_model_that_it_had_though_the_agents_default_has_moved(daemon):
    client = await (await daemon.start("if (HOME / 'moved').exists(): CONFIG[0]['currentValue'] = 'large'")).connect()
    model = "!say(CONFIG[0]['currentValue'])"
    assert await client.turn(await client.create("old", mode="oneshot"), model) == "small"
    daemon.release("moved")
    assert [await client.turn(key, model) for key in ("old", await client.create("new"))] == ["small", "large"]
