"""The export and the import that each connection has under way."""

import asyncio
from weakref import WeakKeyDictionary

import structlog

from gatewayd.access.client import Client
from gatewayd.codec import Model
from gatewayd.control.agents.catalogue import Catalogue
from gatewayd.control.endings import Endings
from gatewayd.control.sessions.registry import Sessions
from gatewayd.errors import InvalidParams
from gatewayd.store.store import Store
from gatewayd.tasks import Tasks
from gatewayd.transfer.exporting import Export, Loss
from gatewayd.transfer.importing import Import, ImportChoices, ImportNote

log = structlog.get_logger()


class Exported(Model):
    text: str
    sessions: int  # written so far
    done: bool
    lost: list[Loss]  # to damage; given with `done`


class Imported(Model):
    imported: list[str]
    skipped: list[str]
    notes: list[ImportNote]


class Transfers:
    def __init__(self, store: Store, sessions: Sessions, catalogue: Catalogue, endings: Endings, tasks: Tasks) -> None:
        self._store = store
        self._sessions = sessions
        self._catalogue = catalogue
        self._endings = endings
        self._tasks = tasks
        # Each with the number of the piece that comes next.
        self._exports: WeakKeyDictionary[Client, tuple[int, Export]] = WeakKeyDictionary()
        self._imports: WeakKeyDictionary[Client, tuple[int, Import]] = WeakKeyDictionary()

    def export_piece(self, client: Client, piece: int) -> Exported:
        expected, export = self._exports.pop(client, (0, None))
        if piece == 0:
            export = Export(self._store, self._sessions)
        elif export is None or piece != expected:
            raise _out_of_order(piece)
        if text := export.read():
            self._exports[client] = (piece + 1, export)
        return Exported(text, export.count, done=not text, lost=[] if text else export.lost)

    def begin_import(self, client: Client, choices: ImportChoices) -> None:
        self._abandon_import(client)
        self._imports[client] = (0, Import(self._store, self._sessions, self._catalogue, choices))
        client.peer.on_close.append(lambda: self._abandon_import(client))

    async def import_piece(self, client: Client, piece: int, text: str, *, done: bool) -> Imported:
        expected, work = self._imports.get(client, (0, None))
        try:
            if work is None or piece != expected:
                raise _out_of_order(piece)
            work.write(text)
        except Exception:
            self._abandon_import(client)
            raise
        if not done:
            self._imports[client] = (piece + 1, work)
            return Imported([], [], [])
        del self._imports[client]  # so that no other request of this client can reach it meanwhile
        try:
            await work.commit()
        except BaseException:
            self._endings.abandon_reserved(work.row_ids)
            raise
        log.info("sessions.imported", count=len(work.staged))
        self._tasks.spawn(self._announce(list(work.staged)))
        return Imported(list(work.staged), work.skipped, work.notes)

    def _abandon_import(self, client: Client) -> None:
        _, work = self._imports.pop(client, (0, None))
        if work is not None:
            self._endings.abandon_reserved(work.row_ids)

    async def _announce(self, keys: list[str]) -> None:
        for key in keys:
            if self._sessions.watchers and (session := self._sessions.get(key)):
                self._sessions.announce(session)
                await asyncio.sleep(0)


def _out_of_order(piece: int) -> InvalidParams:
    return InvalidParams("piece_out_of_order", f"Piece {piece} does not come next. Begin again with piece 0.")
