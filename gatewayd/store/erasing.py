"""What is left of deleted sessions, until it has been erased and its space given back.

Each step shrinks the database by what it deletes, so erasing needs little room however long the journal is.
"""

import asyncio
import sqlite3

from gatewayd.store.database import Database
from gatewayd.store.failures import is_failed_write
from gatewayd.store.journal import places

_STEP_BYTES = 512 * 1024  # short enough not to hold up a turn
_STEP_ROWS = 512
_STEPS_PER_CHECKPOINT = 8


class Eraser:
    def __init__(self, database: Database) -> None:
        self._db = database

    async def erase_deleted(self) -> None:
        steps = 0
        while (session := self._db.value("SELECT session FROM erasing LIMIT 1")) is not None:
            steps += 1
            try:
                self._erase_newest(session, _STEP_BYTES)
                if steps % _STEPS_PER_CHECKPOINT == 0:
                    await self._db.checkpoint()
            except sqlite3.OperationalError as error:
                if not is_failed_write(error):
                    raise
                await self._db.make_room()
                self._erase_newest(session, 0)
            await asyncio.sleep(0)
            await self._db.gate.opened()
        if steps:
            await self._db.release_free_pages()

    def _erase_newest(self, session: int, most_bytes: int) -> None:
        """At least one row. The newest tend to be at the file's end, where nothing has to move into their place."""
        query = "SELECT place, length(entries) FROM journal WHERE place BETWEEN ? AND ? ORDER BY place DESC LIMIT ?"
        rows = self._db.execute(query, (*places(session), _STEP_ROWS)).fetchall()
        if not rows:
            self._db.execute("DELETE FROM erasing WHERE session = ?", (session,))
            return
        highest, size = rows[0]
        lowest = highest
        for place, length in rows[1:]:
            if (size := size + length) > most_bytes:
                break
            lowest = place
        self._db.shrink(f"DELETE FROM journal WHERE place BETWEEN {lowest} AND {highest}")
