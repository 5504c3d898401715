"""Who may connect over the network: the owner's token, named tokens, and the console's log-in links."""

import hmac
import os
import secrets
from collections.abc import Iterable
from pathlib import Path

from gatewayd.access.client import Client
from gatewayd.errors import InvalidParams, NotFound, Refused
from gatewayd.names import clean_name
from gatewayd.paths import write_private
from gatewayd.store.tokens import Token, TokenRole, TokenRows, token_hash
from gatewayd.tasks import now_ms

OWNER = Token(name="owner", role="operator", created_at=0)
LINK_MS = 10 * 60 * 1000
_PER_ISSUER = 50  # open links, and logged-in browsers
BROWSER_MS = 30 * 24 * 3600 * 1000


def _new_secret() -> str:
    return f"gwd_{secrets.token_urlsafe(32)}"


class Tokens:
    def __init__(self, rows: TokenRows, owner_token_path: str, clients: Iterable[Client]) -> None:
        self._rows = rows
        self._clients = clients
        path = Path(owner_token_path)
        if not path.exists() or not path.read_bytes().strip():
            write_private(owner_token_path, f"{_new_secret()}\n".encode())
            rows.delete_owners_browsers()  # replacing the token is how the owner revokes it
        os.chmod(path, 0o600)
        self._owner_hash = token_hash(path.read_text(encoding="utf-8-sig").strip())

    def find(self, secret: str) -> Token | None:
        if hmac.compare_digest(token_hash(secret), self._owner_hash):
            return OWNER
        return self._rows.find(secret, now_ms())

    def all(self) -> list[Token]:
        return [token for token in self._rows.all(now_ms()) if not token.single_use]

    def create(self, name: str, role: TokenRole) -> str:
        name = clean_name(name, "token name")
        if name == OWNER.name or any(token.name == name for token in self.all()):
            raise InvalidParams("token_name_taken", f"There already is a token named {name!r}.")
        return self._issue(Token(name=name, role=role, created_at=now_ms()))

    def link(self, role: TokenRole, issuer: Token | None) -> str:
        """A code that is good for one `exchange`, so that no lasting token is ever in a URL."""
        if issuer and issuer.expires_at is not None:
            raise Refused("forbidden", "A console log-in cannot make links, or it would never expire.")
        issuer_name = issuer.name if issuer and issuer != OWNER else None
        return self._for_browser(role, issuer_name, LINK_MS, single_use=True)

    def exchange(self, link: Token) -> str:
        if not self._rows.delete(link.name):
            raise NotFound("link_used", "This link was used already. Run `gatewayd console` for a new one.")
        return self._for_browser(link.role, link.issuer, BROWSER_MS, single_use=False)

    def revoke(self, name: str) -> None:
        if not self._rows.delete(name):
            hint = " To replace the owner's token, delete its file and restart gatewayd." if name == OWNER.name else ""
            raise NotFound("token_not_found", f"There is no named token {name[:200]!r}.{hint}")

    def disconnect_invalid(self) -> None:
        self._rows.expire(now_ms())
        valid = {None, OWNER, *self._rows.all(now_ms())}
        for client in [client for client in self._clients if client.token not in valid]:
            client.peer.close()

    def _for_browser(self, role: TokenRole, issuer: str | None, lifetime: int, *, single_use: bool) -> str:
        self._rows.delete_oldest_expiring(issuer, single_use, keep=_PER_ISSUER - 1)
        name, now = f"console-{secrets.token_hex(4)}", now_ms()
        token = Token(
            name=name, role=role, issuer=issuer, single_use=single_use, created_at=now, expires_at=now + lifetime
        )
        return self._issue(token)

    def _issue(self, token: Token) -> str:
        secret = _new_secret()
        self._rows.insert(token, secret)
        return secret
