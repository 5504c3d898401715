"""`gatewayd setup`: settings for editors and service managers, which search no PATH and expand no tilde."""

import os
import sys
from typing import NamedTuple

import click
lazy from msgspec import to_builtins

from gatewayd.cli.commands import editor_settings, service_files
from gatewayd.cli.commands.completion import complete_agent
from gatewayd.cli.commands.editor_settings import Entry
from gatewayd.cli.common import connect, gateway_options, json_option
from gatewayd.cli.display.text import print_json, tell
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, InvalidParams
from gatewayd.shapes import Json
lazy from gatewayd.backend import load_backend
lazy from gatewayd.config import Settings, load_config
lazy from gatewayd.control.agents.catalogue import Catalogue

_EDITORS = {
    "zed": (editor_settings.zed, "Merge this into Zed's settings.json (`zed: open settings file`)."),
    "jetbrains": (editor_settings.jetbrains, "Merge this into ~/.jetbrains/acp.json."),
    "neovim": (editor_settings.neovim, "Merge this into your setup of codecompanion.nvim."),
    "emacs": (editor_settings.emacs, "Add this to your init file, then choose the agent in `M-x agent-shell`."),
}
_SERVICES = {
    "systemd": (service_files.systemd_unit, service_files.SYSTEMD_ADVICE),
    "launchd": (service_files.launchd_plist, service_files.LAUNCHD_ADVICE),
}


class _Service(NamedTuple):
    argv: list[str]
    search_path: str
    home: str


@click.command()
@click.argument("kind", type=click.Choice([*_EDITORS, *_SERVICES]))
@click.option(
    "--agent",
    metavar="ID",
    shell_complete=complete_agent,
    help="For an editor: only this agent.  [default: each installed]",
)
@json_option
@gateway_options
def setup(target: Target, kind: str, agent: str | None, as_json: bool) -> None:
    """Print the settings for an editor or a service manager. It changes no file."""
    if kind in _SERVICES and (agent or click.get_current_context().params["url"]):
        raise click.UsageError("--agent and --url are for editors. A service runs the daemon on this machine.")
    result = _for_service(target, kind) if kind in _SERVICES else _for_editor(target, kind, agent)
    if as_json:
        return print_json(result)
    click.echo(result["snippet"], nl=False)
    return tell(result["advice"])


def _for_service(target: Target, kind: str) -> Json:
    render, advice = _SERVICES[kind]
    argv = [*_program(), "serve", *_local_arguments(target)]
    search_path = os.pathsep.join(dict.fromkeys(filter(os.path.isabs, os.get_exec_path())))
    return {"snippet": render(_Service(argv, search_path, os.path.expanduser("~"))), "command": argv, "advice": advice}


def _for_editor(target: Target, kind: str, agent: str | None) -> Json:
    render, advice = _EDITORS[kind]
    bridge = [*_program(), "acp", *(_remote_arguments(target) if target.url else _local_arguments(target))]
    entries = [
        Entry(each, [*bridge, "--agent", each] if each else bridge, not target.url)
        for each in _agent_ids(target, agent)
    ]
    if kind == "zed" and any(entry.zed_variables for entry in entries):
        advice += f"\n{editor_settings.BLANKED_KEY_ADVICE}"
    agents = [{"agentId": entry.agent_id, "command": entry.argv} for entry in entries]
    return {"snippet": render(entries), "command": entries[0].argv, "agents": agents, "advice": advice}


def _agent_ids(target: Target, wanted: str | None) -> list[str | None]:
    """The default agent first."""
    try:
        listed = connect(target, start=False).call("agents.list")
    except GatewayError as error:
        if target.url:  # the settings may well be made before the gateway can be reached
            tell(f"{error.message}\nSo its agents are unknown, and this is one entry, for {wanted or 'its default'}.")
            return [wanted]
        listed = _agents_without_daemon(target)
    agents = sorted(listed["agents"], key=lambda each: not each["default"])
    if wanted is not None:
        return [_named(agents, wanted)]
    if listed.get("advice"):
        raise GatewayError("no_agent", listed["advice"])
    if not agents[0]["available"]:
        _tell_of_missing(agents[0])
    return [each["id"] for each in agents if each["default"] or (each["available"] and not each.get("builtIn"))]


def _named(agents: list[Json], name: str) -> str:
    agent = next((each for each in agents if name in (each["id"], *each.get("aliases", ()))), None)
    if agent is None:
        known = ", ".join(each["id"] for each in agents)
        raise InvalidParams("unknown_agent", f"There is no agent {name[:200]!r}. The known agents are: {known}.")
    if not agent["available"]:
        _tell_of_missing(agent)
    return str(agent["id"])


def _tell_of_missing(agent: Json) -> None:
    how = f" To install it: {agent['install']}" if agent.get("install") else ""
    tell(f"{agent['program']}, the command of {agent['id']}, was not found.{how}")


def _agents_without_daemon(target: Target) -> Json:
    """Starting one would write its state directory."""
    catalogue = Catalogue(Settings(load_config(target.paths)), load_backend().catalogue(target.paths.state_dir))
    return dict(to_builtins(catalogue.describe(None)))


def _program() -> list[str]:
    """Symlinks stay as they are: a virtualenv's Python is one, and so is pipx's `gatewayd`."""
    if os.path.basename(sys.argv[0]) == "gatewayd":
        return [os.path.abspath(sys.argv[0])]
    return [sys.executable, "-P", "-m", "gatewayd"]


def _local_arguments(target: Target) -> list[str]:
    """Spelt out, since this shell's variables will not be there."""
    paths = target.paths
    has_config = paths.chosen_config or os.path.exists(paths.config)
    return ["--state-dir", paths.state_dir, *(["--config", paths.config] if has_config else [])]


def _remote_arguments(target: Target) -> list[str]:
    if not target.token_file:
        raise click.UsageError("A remote gateway needs --token-file, so that the token stays out of the settings.")
    return ["--url", str(target.url), "--token-file", os.path.abspath(os.path.expanduser(target.token_file))]
