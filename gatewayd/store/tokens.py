"""Access tokens. Only hashes are stored; tokens are random, so a plain SHA-256 is enough."""

import hashlib
from typing import Literal

from gatewayd.codec import FrozenModel
from gatewayd.store.database import Database

TokenRole = Literal["operator", "viewer"]

_FIELDS = ("name", "role", "issuer", "single_use", "created_at", "expires_at")


class Token(FrozenModel, kw_only=True, frozen=True):
    name: str
    role: TokenRole
    issuer: str | None = None  # revoking the issuer revokes this one too
    single_use: bool = False
    created_at: int
    expires_at: int | None = None


def token_hash(secret: str) -> bytes:
    return hashlib.sha256(secret.encode(errors="replace")).digest()


class TokenRows:
    def __init__(self, database: Database) -> None:
        self._db = database

    def insert(self, token: Token, secret: str) -> None:
        query = f"INSERT INTO tokens (hash, {', '.join(_FIELDS)}) VALUES (?, ?, ?, ?, ?, ?, ?)"
        self._db.execute(query, (token_hash(secret), *(getattr(token, name) for name in _FIELDS)))

    def find(self, secret: str, now: int) -> Token | None:
        """Looking up by hash tells a timing attack nothing about any token."""
        return next(iter(self._valid(now, "hash = ?", token_hash(secret))), None)

    def all(self, now: int) -> list[Token]:
        return self._valid(now, "1")

    def delete(self, name: str) -> bool:
        return self._db.execute("DELETE FROM tokens WHERE name = ?", (name,)).rowcount > 0

    def delete_owners_browsers(self) -> None:
        self._db.execute("DELETE FROM tokens WHERE issuer IS NULL AND expires_at IS NOT NULL")

    def delete_oldest_expiring(self, issuer: str | None, single_use: bool, keep: int) -> None:
        theirs = "SELECT name FROM tokens WHERE expires_at IS NOT NULL AND issuer IS ? AND single_use = ?"
        query = f"DELETE FROM tokens WHERE name IN ({theirs} ORDER BY rowid DESC LIMIT -1 OFFSET ?)"
        self._db.execute(query, (issuer, single_use, keep))

    def expire(self, now: int) -> None:
        self._db.execute("DELETE FROM tokens WHERE expires_at <= ?", (now,))

    def _valid(self, now: int, condition: str, *values: object) -> list[Token]:
        query = f"SELECT {', '.join(_FIELDS)} FROM tokens WHERE (expires_at > ? OR expires_at IS NULL) AND {condition}"
        return [
            Token(name=name, role=role, issuer=issuer, single_use=bool(once), created_at=created, expires_at=expires)
            for name, role, issuer, once, created, expires in self._db.execute(query, (now, *values))
        ]
