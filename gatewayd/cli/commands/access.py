"""`token …` and `console`: who may reach the gateway over the network."""

from urllib.parse import urlsplit
lazy import webbrowser

import click

from gatewayd.cli.commands.completion import complete_token
from gatewayd.cli.common import connect, gateway_options, json_option
from gatewayd.cli.display.qr import print_qr
from gatewayd.cli.display.tables import print_table, when
from gatewayd.cli.display.text import one_line, print_json, tell
from gatewayd.client.target import Target
lazy from gatewayd.config import Address

_ONLY_HERE = (
    "A phone cannot open it: it is a loopback address, which only this machine reaches. Put an HTTPS proxy or tunnel "
    "in front of the port (`tailscale serve`, say), set `public_url` under [web] in the config to its address, and run "
    "`gatewayd restart`."
)


@click.group()
def token() -> None:
    """Create, list and revoke named tokens."""


@token.command()
@click.argument("name")
@click.option(
    "--role",
    type=click.Choice(["operator", "viewer"]),
    default="operator",
    show_default=True,
    help="A viewer can only read and watch.",
)
@gateway_options
@json_option
def create(target: Target, name: str, role: str, as_json: bool) -> None:
    """Make a token, and print it this once."""
    result = connect(target).call("tokens.create", name=name, role=role)
    if as_json:
        print_json(result)
    else:
        click.echo(one_line(result["token"]))
        tell(f"Keep this {role} token now: only its hash is stored. Clients take it as --token-file or GATEWAYD_TOKEN.")


@token.command("list")
@gateway_options
@json_option
def list_tokens(target: Target, as_json: bool) -> None:
    """List the named tokens and the console's log-ins."""
    result = connect(target).call("tokens.list")
    if as_json:
        return print_json(result)
    rows = [
        (
            each["name"],
            each["role"],
            when(each["createdAt"]),
            when(each["expiresAt"]) if each["expiresAt"] else "never",
            each["issuer"] or "owner",
        )
        for each in result["tokens"]
    ]
    nothing = "There are no named tokens. `gatewayd token create NAME` makes one."
    return print_table(("NAME", "ROLE", "CREATED", "EXPIRES", "ISSUER"), rows, nothing)


@token.command()
@click.argument("name", shell_complete=complete_token)
@gateway_options
@json_option
def revoke(target: Target, name: str, as_json: bool) -> None:
    """Delete a token, and close its connections."""
    result = connect(target).call("tokens.revoke", name=name)
    if as_json:
        print_json(result)
    else:
        tell(f"Revoked {name}, and closed its connections.")


@click.command()
@click.option("--viewer", is_flag=True, help="Log in as a viewer, who can only read and watch.")
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--qr", is_flag=True, help="Print the link as a QR code, for a phone.")
@gateway_options
@json_option
def console(target: Target, viewer: bool, no_browser: bool, qr: bool, as_json: bool) -> None:
    """Open the web console, logged in."""
    link = connect(target).call("tokens.link", role="viewer" if viewer else None)
    if target.url:  # behind a proxy or a tunnel, the gateway does not know the address that reaches it
        reached = urlsplit(target.url)
        link["url"] = f"{reached.scheme.replace('ws', 'http')}://{reached.netloc}/#{urlsplit(link['url']).fragment}"
    if qr:
        link["url"] = link.get("publicUrl") or link["url"]
    if as_json:
        return print_json(link)
    if qr:
        print_qr(link["url"])
    click.echo(one_line(link["url"]))
    tell("This link logs in once, within ten minutes.")
    if qr and _is_loopback(link["url"]):
        tell(_ONLY_HERE)
    if not (no_browser or qr) and not webbrowser.open(link["url"]):
        tell("No browser could be opened here; paste the link into one.")
    return None


def _is_loopback(url: str) -> bool:
    return Address(urlsplit(url).hostname or "", 0).is_loopback
