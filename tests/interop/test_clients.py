"""Clients that others wrote: the official TypeScript SDK, and acpx."""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.interop.agents import MODULES, NODE, plain_environment
from tests.support.daemon import GATEWAYD


async def node(daemon, *arguments, **env):
    """The stdout of a program that must succeed, and its stderr."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        NODE,
        *arguments,
        env=plain_environment(daemon.root) | env,
        cwd=daemon.cwd,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=pipe,
        stderr=pipe,
    )
    out, err = (output.decode() for output in await process.communicate())
    assert process.returncode == 0, out + err + daemon.log()
    return out, err


def where(daemon):
    return {"GATEWAYD_STATE_DIR": str(daemon.state_dir), "GATEWAYD_CONFIG": str(daemon.config)}


@pytest.mark.parametrize("transport", ["stdio", "header", "subprotocol"])
async def test_the_typescript_sdk_approves_cancels_loads_and_lists(daemon, transport):
    await daemon.start()
    # Node looks for packages beside the script.
    script = shutil.copy(Path(__file__).with_name("sdk_client.mjs"), daemon.root)
    (daemon.root / "node_modules").symlink_to(MODULES)
    target = [*GATEWAYD, "acp"] if transport == "stdio" else [f"ws://{await daemon.address()}/acp"]

    out, err = await node(daemon, script, transport, *target, TOKEN=daemon.token, **where(daemon))
    assert json.loads(out) == {
        "agent": "gatewayd",
        "stopReasons": ["end_turn", "cancelled"],
        "live": ["allow", "waiting"],  # whoever cancels is not told so
        "replayed": ["allow", "waiting", "\n\n[gatewayd] The turn was cancelled.\n\n"],
        "listed": True,
    }
    assert err == ""  # where the SDK reports a message that it refuses


async def acpx(daemon, *arguments):
    path = f"{Path(sys.executable).parent}:{plain_environment(daemon.root)['PATH']}"
    options = ["--agent", "gatewayd acp", "--format", "quiet"]
    out, _ = await node(daemon, MODULES / "acpx/dist/cli.js", *options, *arguments, PATH=path, **where(daemon))
    return out.strip()


async def test_acpx_starts_the_daemon_and_runs_an_approved_command_on_claude(daemon, real_agents):
    daemon.configure(agents=real_agents, default_agent="claude")
    assert await acpx(daemon, "--approve-all", "exec", "run: echo made-$((6 * 7)) | tee proof") == "done: made-42"
    assert (daemon.cwd / "proof").read_text() == "made-42\n"

    # acpx clears away its agent's processes as it exits, and the daemon is not one of them.
    [row] = (await (await daemon.connect()).call("sessions.list"))["sessions"]
    assert (row["agentId"], row["state"]) == ("claude", "idle")


async def test_an_acpx_session_keeps_its_conversation_and_mode_across_a_restart(daemon):
    await daemon.start()
    await acpx(daemon, "sessions", "new")
    await acpx(daemon, "set-mode", "plan")
    assert await acpx(daemon, "prompt", "first") == "echo: first"
    await daemon.restart()
    assert await acpx(daemon, "prompt", "!say(history()[0] + ' ' + MODES['currentModeId'])") == "first plan"
    await acpx(daemon, "sessions", "close")  # ends the process in which acpx keeps the bridge between prompts
    assert len((await (await daemon.connect()).call("sessions.list"))["sessions"]) == 1
