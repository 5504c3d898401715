"""Walking away and coming back in real Neovim, with real Claude and just what `gatewayd setup neovim` prints."""

import json
import re

import pytest

from tests.interop.editor import ASK_A_QUESTION, PATIENCE, answer_from_a_shell
from tests.interop.neovim import Neovim, what_is_missing

pytestmark = pytest.mark.skipif(what_is_missing() is not None, reason=f"Neovim is not tested: {what_is_missing()}")


@pytest.fixture
async def open_neovim(daemon, real_agents):
    """Its arguments are added to the bridge's command line."""
    await daemon.start(agents={"claude": real_agents["claude"]}, default_agent="claude")
    status, settings, err = await daemon.cli("setup", "neovim")
    assert status == 0, err
    editors = []

    async def start(*arguments):
        added = "".join(f", {json.dumps(each)}" for each in arguments)
        editors.append(editor := Neovim(daemon, f"nvim{len(editors)}", settings.replace('"acp"', f'"acp"{added}')))
        await editor.open_chat()
        return editor

    yield start
    for editor in editors:
        await editor.close()


async def come_back(open_neovim, prompt, quit_at):
    """A second Neovim, and its chat after `/resume`."""
    first = await open_neovim()
    await first.send(prompt)
    await first.until_in_chat(quit_at)
    await first.quit()
    second = await open_neovim()
    return second, await second.resume()


async def running_turn(daemon):
    """A function that waits for it to end, and gives its status."""
    client = await daemon.connect()
    statuses = [await client.status(row["key"]) for row in (await client.call("sessions.list"))["sessions"]]
    [run] = filter(None, (status.get("activeRunId") for status in statuses))

    async def ended():
        return (await client.wait(run, timeoutSeconds=PATIENCE))["status"]

    return ended


def prompts_of(model_requests):
    return model_requests[-1].prompts


async def test_the_rest_of_a_turn_is_shown(daemon, open_neovim, model_requests):
    prompt = f"hold it until {daemon.agent_home / 'go'}"
    neovim, chat = await come_back(open_neovim, prompt, "it begins.")
    assert "it begins." in chat
    assert "[gatewayd] A turn is still running in this session. Send /follow to see the rest of it." in chat

    await neovim.send("/follow")
    daemon.release("go")
    chat = await neovim.until_ready("it ends.")
    assert (chat.count("it begins."), chat.count("it ends.")) == (1, 1)

    await neovim.send("say still here")
    await neovim.until_ready("\nstill here")
    assert prompts_of(model_requests) == [prompt, "say still here"]


async def test_the_completed_command_shows_a_turn_that_ended_after_the_resume(daemon, open_neovim, model_requests):
    prompt = f"hold it until {daemon.agent_home / 'go'}"
    neovim, _ = await come_back(open_neovim, prompt, "it begins.")
    ended = await running_turn(daemon)
    daemon.release("go")
    assert await ended() == "done"

    await neovim.complete("\\foll", "\\follow")  # the plugin keeps `/` for its own commands
    await neovim.press("C-s")
    chat = await neovim.until_ready("it ends.")
    assert (chat.count("it begins."), chat.count("it ends.")) == (1, 1)
    assert prompts_of(model_requests) == [prompt]


async def test_a_followed_turn_is_stopped_from_the_editor(daemon, open_neovim, model_requests):
    neovim, before = await come_back(open_neovim, f"count until {daemon.agent_home / 'never'}", "0 1 2 ")
    await neovim.send("/follow")
    await neovim.until_in_chat(f" {int(before.partition('[gatewayd]')[0].split()[-1]) + 100} ")
    ended = await running_turn(daemon)
    await neovim.press("q")
    assert await ended() == "cancelled"

    await neovim.send("say still here")
    await neovim.until_ready("\nstill here")
    assert prompts_of(model_requests)[1:] == ["say still here"]


async def test_an_approval_that_was_left_open_is_answered_in_the_editor(daemon, open_neovim, model_requests):
    neovim, chat = await come_back(open_neovim, "run: echo made-$((6 * 7)) | tee -a proof", "Please select an option")
    assert "tee -a proof) is waiting for you. Send /follow to answer here." in chat

    await neovim.send("/follow")
    chat = await neovim.until_in_chat("Please select an option")
    assert not (daemon.cwd / "proof").exists()
    await neovim.type(re.search(r"`(g\d)` - Accept", chat)[1])
    chat = await neovim.until_ready("done: made-42")
    assert chat.count("Please select an option") == 1
    assert "Execute: echo made-" in chat.partition("You selected")[2]
    assert (daemon.cwd / "proof").read_text() == "made-42\n"
    assert model_requests[-1].outputs == ["made-42"]


async def test_a_session_joined_by_its_key_shows_its_history(daemon, open_neovim, model_requests):
    first = await open_neovim("--session", "main")
    await first.send("say the first answer")
    await first.until_ready("\nthe first answer")
    await first.quit()

    neovim = await open_neovim("--session", "main")
    await neovim.send("/follow")
    chat = await neovim.until_ready("\nthe first answer")
    assert "[gatewayd] Prompt: say the first answer\n\nthe first answer\n" in chat
    assert prompts_of(model_requests) == ["say the first answer"]


async def test_claude_has_no_tool_for_questions_in_a_thread_that_neovim_starts(open_neovim, model_requests):
    """The plugin cannot show a form and declares none, so Claude has to ask in the chat."""
    neovim = await open_neovim()
    await neovim.send("say hello")
    await neovim.until_ready("\nhello")
    assert "Bash" in model_requests[-1].tools
    assert "AskUserQuestion" not in model_requests[-1].tools


async def test_a_question_in_a_session_started_elsewhere_is_told_of_and_waits(daemon, open_neovim, model_requests):
    held = f"after {daemon.agent_home / 'go'} {ASK_A_QUESTION}"
    status, _, err = await daemon.cli("prompt", "--detach", "--session", "main", held)
    assert status == 0, err
    first = await open_neovim("--session", "main")
    await first.send("/follow")
    await first.until_in_chat("Prompt: after ")
    daemon.release("go")
    told = "(Which colour?) is waiting for you. This editor cannot show a question: run `gatewayd attach main`"
    await first.until_in_chat(told)
    await first.quit()

    neovim = await open_neovim()
    assert told in await neovim.resume()
    await neovim.send("/follow")
    await answer_from_a_shell(daemon, "main", "Blue")
    assert "Blue" in (await neovim.until_ready("done: ")).partition("done: ")[2]
    assert '"Which colour?"="Blue"' in model_requests[-1].outputs[-1]
