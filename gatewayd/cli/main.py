"""The tree of commands. Each is imported only when it runs, so that none pays for another's libraries."""

from importlib import import_module

import click

from gatewayd import __version__

_COMMANDS = {"serve": "serve"}  # command -> its module in this package


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = _COMMANDS.get(cmd_name)
        return getattr(import_module(f"gatewayd.cli.{module}"), cmd_name) if module else None


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="gatewayd %(version)s")
def gatewayd() -> None:
    """A daemon between editors and coding agents."""


def run() -> None:
    gatewayd(prog_name="gatewayd")
