"""What is left of deleted sessions, until it has been erased and its space given back."""

import asyncio

from gatewayd.store.database import Database
from gatewayd.store.journal import places

_ERASE_ROWS = 16


class Eraser:
    def __init__(self, database: Database) -> None:
        self._db = database

    async def erase_deleted(self) -> None:
        """Erase the journals of deleted sessions, in steps short enough not to hold up a turn."""
        step = "DELETE FROM journal WHERE place IN (SELECT place FROM journal WHERE place BETWEEN ? AND ? LIMIT ?)"
        erased = False
        while (session := self._db.value("SELECT session FROM erasing LIMIT 1")) is not None:
            erased = True
            if self._db.execute(step, (*places(session), _ERASE_ROWS)).rowcount < _ERASE_ROWS:
                self._db.execute("DELETE FROM erasing WHERE session = ?", (session,))
            await asyncio.sleep(0)
            await self._db.gate.opened()
        if erased:
            await self._db.release_free_pages()
