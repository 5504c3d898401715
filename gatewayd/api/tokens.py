"""Methods that give and take away network access."""

from gatewayd.api.call import Call
from gatewayd.api.table import Empty, Params, method
from gatewayd.codec import Model
from gatewayd.errors import Refused
from gatewayd.gateway import Gateway
from gatewayd.store.tokens import Token, TokenRole


class NameParams(Params, kw_only=True):
    name: str


class CreateParams(NameParams, kw_only=True):
    role: TokenRole = "operator"


class Secret(Model):
    token: str
    role: TokenRole


@method("tokens.create", changes=True)
async def create(call: Call, params: CreateParams) -> Secret:
    """Make a named token. It is shown this once: only its hash is stored."""
    return Secret(call.gateway.tokens.create(params.name, params.role), params.role)


class TokenList(Model):
    tokens: list[Token]


@method("tokens.list", changes=True)
async def list_tokens(call: Call, params: Params) -> TokenList:
    """The named tokens, and the browsers that are logged in to the console."""
    return TokenList(call.gateway.tokens.all())


@method("tokens.revoke", changes=True)
async def revoke(call: Call, params: NameParams) -> Empty:
    """Delete a token and the console log-ins made with it, and close their connections."""
    call.gateway.tokens.revoke(params.name)
    call.request.after_response = call.gateway.tokens.disconnect_invalid
    return Empty()


class LinkParams(Params, kw_only=True):
    role: TokenRole | None = None


class Link(Model):
    url: str
    code: str
    public_url: str | None  # the same link at `web.public_url`


def console_link(gateway: Gateway, role: TokenRole, issuer: Token | None) -> Link:
    if gateway.web_url is None:
        raise Refused("not_listening", "The console needs the WebSocket listener, and `listen` is off.")
    code = gateway.tokens.link(role, issuer)
    public = gateway.settings.current.web.public_origin
    return Link(f"{gateway.web_url}/#code={code}", code, public and f"{public}/#code={code}")


@method("tokens.link", changes=False)
async def link(call: Call, params: LinkParams) -> Link:
    """A console link that logs in once, within ten minutes, with the caller's role or as a viewer."""
    role: TokenRole = "viewer" if "viewer" in (params.role, call.client.role) else "operator"
    return console_link(call.gateway, role, call.client.token)


@method("tokens.exchange", changes=False)
async def exchange(call: Call, params: Params) -> Secret:
    """On a connection opened with a link's code as its token: spend the code, and get a token for 30 days."""
    code = call.client.token
    if code is None or not code.single_use:
        raise Refused("not_a_link", "This connection was not opened with a console link's code.")
    secret = Secret(call.gateway.tokens.exchange(code), code.role)
    call.request.after_response = call.client.peer.close
    return secret


@method("tokens.logout", changes=False)
async def logout(call: Call, params: Params) -> Empty:
    """End the token that this connection got from `tokens.exchange`."""
    token = call.client.token
    if token is None or token.expires_at is None:
        raise Refused("not_a_browser", "Only a console log-in can log out; `tokens.revoke` ends a named token.")
    return await revoke(call, NameParams(name=token.name))
