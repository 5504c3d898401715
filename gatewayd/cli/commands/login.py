"""`gatewayd login`: the agent's own log-in, in this terminal. gatewayd sees no credential."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import click

from gatewayd.cli.commands.completion import complete_agent
from gatewayd.cli.common import asking_agent, command_line, gateway_options, json_option
from gatewayd.cli.display.progress import while_slow
from gatewayd.cli.display.text import one_line, print_json, tell
from gatewayd.client.options import LOGIN_MARKER
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
from gatewayd.shapes import Json, dig, objects

_IN_A_TERMINAL = {"auth": {"terminal": True}, "_meta": {"terminal-auth": True}}


@click.command()
@click.argument("agent", shell_complete=complete_agent)
@click.argument("arguments", metavar="[-- ARGUMENT...]", nargs=-1)
@click.option("--method", metavar="ID", help="One of the log-in methods that the agent offers to editors.")
@gateway_options
@json_option
def login(target: Target, agent: str, arguments: tuple[str, ...], method: str | None, as_json: bool) -> None:
    """Run an agent's own log-in, in this terminal.

    Each ARGUMENT goes to the agent's log-in command, and the exit status is that command's.
    """
    if target.url:
        raise GatewayError("forbidden", "A log-in has to run on the gateway's own machine. Run this command there.")
    client = RpcClient(target.connect(start=True))
    client.request("gateway.hello", {**target.introduction(), "agentId": agent})
    found = client.call("agents.loginCommand")
    agent_id, env = found["agentId"], {**os.environ, **found["env"]}
    try:
        if found["login"] and method is None and shutil.which(found["login"][0], path=env.get("PATH", os.defpath)):
            status = _run([*found["login"], *arguments], env, as_json)
        else:
            status = _log_in_as_offered(
                client, found, _choose(_offered(client, target, agent_id), method), arguments, as_json
            )
    finally:
        with suppress(GatewayError):  # the daemon may have gone, and its spares with it
            client.call("agents.loginCommand")  # ends any spare that was started on the old account meanwhile
    if as_json:
        print_json({"agentId": agent_id, "exitStatus": status})
    elif status == 0:
        tell(f"To check it: {command_line(target, 'doctor', '--agent', agent_id)}")
    sys.exit(status)


def _offered(client: RpcClient, target: Target, agent_id: str) -> list[Json]:
    with asking_agent(target, agent_id):
        info = client.call("initialize", protocolVersion=1, clientCapabilities=_IN_A_TERMINAL)
        if methods := objects(info["authMethods"]):
            return methods
        check = client.call("agents.check", agentId=agent_id)  # `initialize` hides why an agent did not start
    if check["status"] == "failed" and check["reason"] != "login_needed":
        raise GatewayError(check["reason"], check["message"])
    message = f"{agent_id} offers no log-in. Give it a key in its environment, or as its own manual says."
    raise GatewayError("no_login_method", message)


def _choose(methods: list[Json], wanted: str | None) -> Json:
    if wanted is not None:
        fitting = [each for each in methods if each.get("id") == wanted]
    else:
        in_terminal = [
            each for each in methods if each.get("type") == "terminal" or dig(each, "_meta", "terminal-auth")
        ]
        fitting = in_terminal[:1] or methods
    if len(fitting) == 1:
        return fitting[0]
    listed = "".join(f"\n  {one_line(each.get('id'))}: {_description(each)}" for each in methods)
    raise GatewayError("unknown_method", f"Give --method one of these:{listed}")


def _description(method: Json) -> str:
    return one_line(method.get("description") or method.get("name") or method.get("id"))


def _log_in_as_offered(client: RpcClient, found: Json, method: Json, arguments: tuple[str, ...], as_json: bool) -> int:
    """As an editor would. `terminal-auth` is the older way to ask for a terminal, and names a whole command."""
    older = dig(method, "_meta", "terminal-auth")
    if isinstance(dig(older, "command"), str):
        program, asked = [older["command"]], older
    elif method.get("type") == "terminal":
        program, asked = found["command"], method
    elif arguments:
        raise click.UsageError("This log-in method runs no command, so it takes no ARGUMENT.")
    else:
        tell(_description(method))
        with while_slow("Waiting for the log-in"):
            client.call("authenticate", methodId=method.get("id"))
        return 0
    own = [str(word) for word in asked.get("args") or () if word != LOGIN_MARKER]
    extra = {name: str(value) for name, value in asked["env"].items()} if isinstance(asked.get("env"), dict) else {}
    return _run([*program, *own, *arguments], {**os.environ, **found["env"], **extra}, as_json)


def _run(argv: list[str], env: dict[str, str], as_json: bool) -> int:
    signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl-C is for the log-in, which has the terminal
    try:
        status = subprocess.run(argv, env=env, stdout=sys.stderr if as_json else None, check=False).returncode
    except OSError as error:
        raise GatewayError("spawn_failed", f"{argv[0]} cannot be run: {error.strerror}.") from None
    return status if status >= 0 else 128 - status
