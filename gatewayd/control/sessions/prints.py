"""What is stored of a session's environment: each variable's name, and a keyed hash to know its value again."""

import hmac
import os
import secrets
from pathlib import Path

import msgspec

from gatewayd.codec import Model
from gatewayd.control.sessions.session import Session
from gatewayd.environment import Environment, ProcessSettings
from gatewayd.paths import write_private
from gatewayd.store.sessions import SessionRows

_CONTROL = "environment"
_HASH_BYTES = 8


class EnvironmentPrint(Model):
    hashes: dict[str, str]
    settings: ProcessSettings
    from_editor: bool
    is_loose: bool = False  # after a reset: a variable whose value is lost may take another, or go


class Prints:
    def __init__(self, rows: SessionRows, secret_path: str) -> None:
        """The secret is not in the database, so a copy of that is no help in guessing a value."""
        if not os.path.exists(secret_path):
            write_private(secret_path, secrets.token_bytes(32))
        self._secret = Path(secret_path).read_bytes()
        self._rows = rows

    def hash(self, name: str, value: str) -> str:
        return hmac.digest(self._secret, f"{name}={value}".encode(errors="surrogatepass"), "sha256")[:_HASH_BYTES].hex()

    def of(self, session: Session) -> EnvironmentPrint | None:
        stored = self._rows.controls(session.row_id, _CONTROL).get(_CONTROL)
        return msgspec.convert(stored, EnvironmentPrint) if stored else None

    def nearest(self, session: Session, ancestors: list[Session]) -> EnvironmentPrint | None:
        return next(filter(None, map(self.of, (session, *ancestors))), None)

    def take(self, session: Session, env: Environment, *, from_editor: bool) -> None:
        hashes = {name: self.hash(name, value) for name, value in env.without_noise().variables.items()}
        if (taken := EnvironmentPrint(hashes, env.settings, from_editor)) != self.of(session):
            # Loading a session is a read, which goes on while the database is locked.
            session.feed.journal.database.gate.then(lambda: self._rows.set_control(session.row_id, _CONTROL, taken))

    def copy(self, session: Session, ancestors: list[Session], to_row_id: int) -> None:
        self._rows.set_control(to_row_id, _CONTROL, self.nearest(session, ancestors))

    def loosen(self, session: Session, ancestors: list[Session]) -> None:
        if known := self.nearest(session, ancestors):
            self._rows.set_control(session.row_id, _CONTROL, msgspec.structs.replace(known, is_loose=True))
