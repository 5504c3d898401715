"""Shell completion. It asks a daemon that is running, and never starts one."""

from collections.abc import Iterable
from typing import Any

import click
lazy from click.shell_completion import CompletionItem, shell_complete

from gatewayd.cli.common import ask_if_running, gateway_options
from gatewayd.cli.display.text import is_plain_word, one_line
from gatewayd.client.target import Target
from gatewayd.shapes import Json


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@gateway_options
def completion(_: Target, shell: str) -> None:
    """Print the completion script for a shell.

    \b
    bash, in ~/.bashrc:  eval "$(gatewayd completion bash)"
    zsh, in ~/.zshrc:    eval "$(gatewayd completion zsh)"
    fish:                gatewayd completion fish > ~/.config/fish/completions/gatewayd.fish
    """
    root = click.get_current_context().find_root()
    shell_complete(root.command, {}, "gatewayd", "_GATEWAYD_COMPLETE", f"{shell}_source")


def complete_session(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    def name(row: Json) -> str | None:
        names = (row["label"], row["key"], row["sessionId"])
        return next((name for name in names if name and _is_offered(name, incomplete)), None)

    rows = _ask(ctx, "sessions.list", "sessions", limit=1000)
    return _items(((name(row), row["title"]) for row in rows), incomplete)


def complete_agent(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    return _items(((each["id"], None) for each in _ask(ctx, "agents.list", "agents") if each["available"]), incomplete)


def complete_approval(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    pending = _ask(ctx, "approvals.list", "approvals")
    return _items(
        ((each["approvalId"], each.get("message") or each["toolCall"].get("title")) for each in pending), incomplete
    )


def complete_token(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    return _items(((each["name"], each["role"]) for each in _ask(ctx, "tokens.list", "tokens")), incomplete)


def _ask(ctx: click.Context, method: str, member: str, **params: Any) -> list[Json]:
    return list(ask_if_running(ctx, method, **params).get(member, []))


def _is_offered(name: str, incomplete: str) -> bool:
    """A shell that passes on a typed colon does not split words there."""
    word = name.replace(":", "") if ":" in incomplete else name
    return name.startswith(incomplete) and is_plain_word(word)


def _items(described: Iterable[tuple[str | None, object]], incomplete: str) -> list[CompletionItem]:
    return [
        CompletionItem(name, help=one_line(about) if about else None)
        for name, about in described
        if name and _is_offered(name, incomplete)
    ]
