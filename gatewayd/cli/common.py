"""What every client command shares: its options, its connection, and the argument that names a session."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
lazy import shlex

import click

from gatewayd.cli.display.progress import starting, while_slow
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import AUTH_REQUIRED, GatewayError
from gatewayd.shapes import Json, dig
lazy from gatewayd.client.lasting import LastingLink

PERMISSIONS = ("ask", "approve-reads", "approve-all", "deny-all")
_LARGEST_PAGE = 1000

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")


def gateway_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that choose a gateway. The command gets them as its first argument, a `Target`."""

    @click.option("--state-dir", metavar="DIR", help="The state directory (GATEWAYD_STATE_DIR).")
    @click.option("--config", metavar="FILE", help="The config, if the daemon has to start (GATEWAYD_CONFIG).")
    @click.option("--url", help="A remote gateway, ws://… or wss://… (GATEWAYD_URL).")
    @click.option("--token-file", metavar="FILE", help="Its token (or the token itself in GATEWAYD_TOKEN).")
    @functools.wraps(command)
    def with_target(
        state_dir: str | None, config: str | None, url: str | None, token_file: str | None, **options: Any
    ) -> None:
        command(Target(state_dir, config, url, token_file), **options)

    return with_target


def connect(target: Target, *, start: bool = True) -> RpcClient:
    client = RpcClient(target.connect(start=start))
    client.request("gateway.hello", target.introduction())
    return client


def connect_lastingly(target: Target) -> RpcClient:
    """For a command that must ride out a restart, a crash or a cut link."""
    return RpcClient(LastingLink(target))


def all_pages(client: RpcClient, method: str, field: str, params: Json, limit: int | None) -> Json:
    """As one page, with at most `limit` items in that field."""
    items: list[Json] = []
    page: Json = {}
    while True:
        wanted = min(limit - len(items), _LARGEST_PAGE) if limit else _LARGEST_PAGE
        page = client.call(method, limit=wanted, cursor=page.get("nextCursor"), **params)
        items += page[field]
        if "nextCursor" not in page or len(items) == limit:
            return {**page, field: items}


def resolve(client: RpcClient, name: str, *, allow_prefix: bool = True) -> str:
    """The key of a SESSION argument."""
    return str(client.call("sessions.resolve", name=name, allowPrefix=allow_prefix)["key"])


def find_session(client: RpcClient, name: str) -> str | None:
    """The key of the session with exactly this key, label or id, if there is one."""
    try:
        return resolve(client, name, allow_prefix=False)
    except GatewayError as error:
        if error.reason != "session_not_found":
            raise
        return None


def command_line(target: Target, *words: str) -> str:
    """A command to suggest, which reaches the same gateway as this one did."""
    given = click.get_current_context().params
    names = ("url", "token_file") if target.url else ("state_dir",)
    options = [word for name in names if given.get(name) for word in (f"--{name.replace('_', '-')}", given[name])]
    return shlex.join(["gatewayd", *words, *options])


def answering_commands(target: Target, approval: Json) -> tuple[str, str]:
    """The one that says yes or fills in the form, and the one that says no."""
    yes = ("answer", "FIELD=VALUE") if dig(approval, "schema", "properties") else ("allow",)
    approval_id = approval["approvalId"]
    return (
        command_line(target, "approvals", yes[0], approval_id, *yes[1:]),
        command_line(target, "approvals", "deny", approval_id),
    )


def ask_if_running(ctx: click.Context, method: str, **params: Any) -> Json:
    """For shell completion, which starts no daemon and shows no error."""
    given = (ctx.params.get(name) for name in ("state_dir", "config", "url", "token_file"))
    try:
        return dict(connect(Target(*given), start=False).call(method, **params))
    except GatewayError:
        return {}


def login_advice(target: Target, agent_id: str) -> str:
    if target.url:
        return f"To log in, on the gateway's machine: {shlex.join(['gatewayd', 'login', agent_id])}"
    return f"To log in: {command_line(target, 'login', agent_id)}"


@contextmanager
def asking_agent(target: Target, agent_id: str | None) -> Iterator[None]:
    """Around a request for which the agent may have to start."""
    try:
        with while_slow(starting(agent_id)):
            yield
    except GatewayError as error:
        if error.code == AUTH_REQUIRED and agent_id:
            error.add_note(login_advice(target, agent_id))
        raise
