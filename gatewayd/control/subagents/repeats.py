"""Requests that are repeated under an idempotency key, and take effect once."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gatewayd.control.sessions.session import Session
from gatewayd.errors import GatewayError


def session_id_for(maker_id: str, idempotency_key: str) -> str:
    """The session's own row then says that it has been made, so no crash can come between the two."""
    return str(uuid.uuid5(uuid.NAMESPACE_URL, f"gatewayd:{maker_id}:{idempotency_key}"))


class Attempts:
    """A request may wait for a person, who must not be asked again by its repeat."""

    def __init__(self) -> None:
        self._under_way: dict[tuple[Session, str], asyncio.Future[GatewayError | None]] = {}

    @asynccontextmanager
    async def one_at_a_time(self, session: Session, idempotency_key: str | None) -> AsyncIterator[None]:
        """A repeat shares the refusal of the attempt that it waited for, and takes over from one that was withdrawn."""
        if idempotency_key is None:
            yield
            return
        slot = session, idempotency_key
        while earlier := self._under_way.get(slot):
            if refusal := await asyncio.shield(earlier):
                raise refusal
        outcome, refusal = self._under_way.setdefault(slot, asyncio.Future()), None
        try:
            yield
        except GatewayError as error:
            refusal = error
            raise
        finally:
            del self._under_way[slot]
            outcome.set_result(refusal)
