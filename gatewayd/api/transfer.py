"""Export and import. Both go in pieces, so neither the message limit nor the event loop bounds a history."""

import asyncio
import sqlite3
from typing import Annotated
from weakref import WeakKeyDictionary

import structlog
from msgspec import Meta

from gatewayd.access.client import Client
from gatewayd.api.call import Call
from gatewayd.api.table import Params, method
from gatewayd.codec import Model
from gatewayd.errors import InvalidParams, Refused
from gatewayd.gateway import Gateway
from gatewayd.names import absolute_directory
from gatewayd.tasks import explain
from gatewayd.transfer.exporting import PIECE_CHARACTERS, Export
from gatewayd.transfer.importing import Import, ImportChoices, ImportNote

Piece = Annotated[int, Meta(ge=0, description="0 begins anew; then 1, 2, … on the same connection.")]

# What each connection has under way, with the number of the piece that comes next.
_exports: WeakKeyDictionary[Client, tuple[int, Export]] = WeakKeyDictionary()
_imports: WeakKeyDictionary[Client, tuple[int, Import]] = WeakKeyDictionary()

log = structlog.get_logger()


class ExportParams(Params, kw_only=True):
    piece: Piece = 0


class Exported(Model):
    text: str
    sessions: int  # written so far
    done: bool


@method("sessions.export", changes=True)  # it changes nothing, but is not for viewers
async def export_sessions(call: Call, params: ExportParams) -> Exported:
    """The next piece of the text of sessions.json."""
    _check_whole_gateway(call)
    expected, export = _exports.pop(call.client, (0, None))
    if params.piece == 0:
        export = Export(call.gateway.store, call.gateway.sessions)
    elif export is None or params.piece != expected:
        raise _out_of_order(params.piece)
    if text := export.read():
        _exports[call.client] = (params.piece + 1, export)
    return Exported(text, export.count, done=not text)


class ImportParams(Params, kw_only=True):
    text: Annotated[
        str,
        Meta(
            max_length=PIECE_CHARACTERS,
            description="Lines of JSON, cut anywhere: `{key, entry}` for a session of sessions.json, "
            "then `{batch}` for each item of its `transcript`.",
        ),
    ]
    piece: Piece = 0
    done: Annotated[bool, Meta(description="This is the last piece: add all the sessions, or none.")] = False
    agent_id: Annotated[str, Meta(description="For entries that name no agent. Read with piece 0.")] | None = None
    cwd: Annotated[str, Meta(description="For entries that name no directory. Read with piece 0.")] | None = None
    skip_taken: Annotated[bool, Meta(description="Leave out sessions whose key, label or id is taken.")] = False
    trust: Annotated[bool, Meta(description="Keep every mode, option, extra directory and system prompt.")] = False


class Imported(Model):
    imported: list[str]
    skipped: list[str]
    notes: list[ImportNote]


@method("sessions.import", changes=True)
async def import_sessions(call: Call, params: ImportParams) -> Imported:
    """Take the next piece of an import. An error or a disconnect before `done` discards all of it."""
    _check_whole_gateway(call)
    gateway, client = call.gateway, call.client
    if params.piece == 0:
        _begin_import(call, params)
    expected, work = _imports.get(client, (0, None))
    try:
        if work is None or params.piece != expected:
            raise _out_of_order(params.piece)
        work.write(params.text)
        if params.done:
            work.commit()
    except Exception:
        _abandon_import(gateway, client)
        raise
    if not params.done:
        _imports[client] = (params.piece + 1, work)
        return Imported([], [], [])
    del _imports[client]
    log.info("sessions.imported", count=len(work.staged))
    gateway.tasks.spawn(_announce(gateway, list(work.staged)))
    return Imported(list(work.staged), work.skipped, work.notes)


def _begin_import(call: Call, params: ImportParams) -> None:
    gateway, client = call.gateway, call.client
    _abandon_import(gateway, client)
    agent_id = gateway.agents.choose(params.agent_id, client.env)
    cwd = absolute_directory(params.cwd) if params.cwd else client.cwd
    _imports[client] = (0, Import(gateway, ImportChoices(agent_id, cwd, params.skip_taken, params.trust)))
    client.peer.on_close.append(lambda: _abandon_import(gateway, client))


def _abandon_import(gateway: Gateway, client: Client) -> None:
    _, work = _imports.pop(client, (0, None))
    if work is None:
        return
    try:
        work.abandon()
    except sqlite3.Error as error:  # the next start finds the reservations
        explain(error)
    if gateway.runs.accepting:
        gateway.tasks.spawn(gateway.store.journal.erase_deleted())


async def _announce(gateway: Gateway, keys: list[str]) -> None:
    for key in keys:
        if gateway.sessions.watchers and (session := gateway.sessions.get(key)):
            gateway.sessions.announce(session)
            await asyncio.sleep(0)


def _check_whole_gateway(call: Call) -> None:
    if call.requester:
        raise Refused("forbidden", "Export and import concern every session, so they take no `requesterSessionKey`.")


def _out_of_order(piece: int) -> InvalidParams:
    return InvalidParams("piece_out_of_order", f"Piece {piece} does not come next. Begin again with piece 0.")
