"""`--model`, `--mode` and `--option`, as the `runtimeOptions` of `sessions.patch`."""

import functools
from collections.abc import Callable
from typing import Any

import click

from gatewayd.cli.common import ask_if_running
from gatewayd.cli.display.text import is_plain_word
from gatewayd.shapes import Json


def choice_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `chosen`, which is empty if none was given."""

    @click.option("--model", metavar="ID", shell_complete=_complete, help="One of the agent's models.")
    @click.option("--mode", metavar="ID", shell_complete=_complete, help="One of the agent's modes, such as plan.")
    @click.option(
        "--option",
        metavar="ID=VALUE",
        multiple=True,
        callback=_pairs,
        shell_complete=_complete,
        help="One of the agent's options. May be repeated.",
    )
    @functools.wraps(command)
    def with_choices(*arguments: Any, model: str | None, mode: str | None, option: Json, **others: Any) -> None:
        given = {"modelId": model, "modeId": mode, "config": option or None}
        command(*arguments, chosen={name: value for name, value in given.items() if value is not None}, **others)

    return with_choices


def spelt(value: object) -> str:
    """As it is typed after `ID=`."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _pairs(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> Json:
    pairs = [each.partition("=") for each in given]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.BadParameter("It takes ID=VALUE. `gatewayd sessions show SESSION` lists the options.")
    return {name: value for name, _, value in pairs}


def _complete(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """From what the session's agent last offered."""
    name = ctx.params.get("session") or next(iter(ctx.args), None)
    key = isinstance(name, str) and ask_if_running(ctx, "sessions.resolve", name=name, allowPrefix=True).get("key")
    choices = ask_if_running(ctx, "sessions.status", key=key).get("choices", []) if key else []
    words = [
        f"{choice['optionId']}={spelt(value)}" if param.name == "option" else spelt(value)
        for choice in choices
        if choice["kind"] == param.name
        for value in choice["values"]
    ]
    return [word for word in words if word.startswith(incomplete) and is_plain_word(word.replace("=", ""))]
