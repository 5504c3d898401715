"""`gatewayd setup`: settings for editors and service managers, which search no PATH and expand no tilde."""

import json
import os
import re
import sys
from collections.abc import Callable
from typing import NamedTuple

import click

from gatewayd.cli.commands import service_files
from gatewayd.cli.common import gateway_options, json_option
from gatewayd.cli.display.text import print_json
from gatewayd.client.target import Target


class Invocation(NamedTuple):
    argv: list[str]
    name: str  # what an editor shows
    search_path: str
    home: str


def _json_settings(run: Invocation, **extra: str) -> str:
    server = {**extra, "command": run.argv[0], "args": run.argv[1:], "env": {}}
    return json.dumps({"agent_servers": {run.name: server}}, indent=2, ensure_ascii=False) + "\n"


def zed_settings(run: Invocation) -> str:
    return _json_settings(run, type="custom")


def _lua_string(text: str) -> str:
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\{ord(match[0]):03d}", text) + '"'


def neovim_settings(run: Invocation) -> str:
    # CodeCompanion's adapter for OpenCode is the one to extend: it is plain ACP, and forces no log-in.
    return f"""\
require("codecompanion").setup({{
  adapters = {{
    acp = {{
      gatewayd = function()
        return require("codecompanion.adapters").extend("opencode", {{
          name = "gatewayd",
          formatted_name = {_lua_string(run.name)},
          commands = {{ default = {{ {", ".join(map(_lua_string, run.argv))} }} }},
        }})
      end,
    }},
  }},
  interactions = {{ chat = {{ adapter = "gatewayd" }} }},
}})
"""


class _Kind(NamedTuple):
    render: Callable[[Invocation], str]
    is_service: bool
    advice: str


_KINDS = {
    "zed": _Kind(zed_settings, False, "Merge this into Zed's settings.json (`zed: open settings file`)."),
    "jetbrains": _Kind(_json_settings, False, "Merge this into ~/.jetbrains/acp.json."),
    "neovim": _Kind(neovim_settings, False, "Merge this into your setup of codecompanion.nvim."),
    "systemd": _Kind(service_files.systemd_unit, True, service_files.SYSTEMD_ADVICE),
    "launchd": _Kind(service_files.launchd_plist, True, service_files.LAUNCHD_ADVICE),
}


@click.command()
@click.argument("kind", type=click.Choice(list(_KINDS)))
@click.option("--agent", metavar="ID", help="For an editor: the agent. Default: the gateway's default agent.")
@json_option
@gateway_options
def setup(target: Target, kind: str, agent: str | None, as_json: bool) -> None:
    """Print the settings for an editor or a service manager. It changes no file."""
    render, is_service, advice = _KINDS[kind]
    if is_service:
        if agent or click.get_current_context().params["url"]:
            raise click.UsageError("--agent and --url are for editors. A service runs the daemon on this machine.")
        arguments = ["serve", *_local_arguments(target)]
    else:
        arguments = ["acp", *(_remote_arguments(target) if target.url else _local_arguments(target))]
        arguments += ["--agent", agent] if agent else []
    directories = dict.fromkeys(filter(os.path.isabs, os.get_exec_path()))
    name = f"gatewayd ({agent})" if agent else "gatewayd"
    run = Invocation([*_program(), *arguments], name, os.pathsep.join(directories), os.path.expanduser("~"))
    if as_json:
        print_json({"snippet": render(run), "command": [*_program(), *arguments], "advice": advice})
        return
    click.echo(render(run), nl=False)
    click.echo(advice, err=True)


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
