"""Export and import. Both go in pieces, so neither the message limit nor the event loop bounds a history."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.call import Call
from gatewayd.api.table import Params, method
from gatewayd.errors import Refused
from gatewayd.names import absolute_directory
from gatewayd.transfer.exporting import PIECE_CHARACTERS
from gatewayd.transfer.importing import ImportChoices
from gatewayd.transfer.transfers import Exported, Imported

Piece = Annotated[int, Meta(ge=0, description="0 begins anew; then 1, 2, … on the same connection.")]


class ExportParams(Params, kw_only=True):
    piece: Piece = 0


@method("sessions.export", changes=True)  # it changes nothing, but is not for viewers
async def export_sessions(call: Call, params: ExportParams) -> Exported:
    """The next piece of the text of sessions.json."""
    _check_whole_gateway(call)
    return call.gateway.transfers.export_piece(call.client, params.piece)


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


@method("sessions.import", changes=True)
async def import_sessions(call: Call, params: ImportParams) -> Imported:
    """Take the next piece of an import. An error or a disconnect before `done` discards all of it."""
    _check_whole_gateway(call)
    gateway, client = call.gateway, call.client
    if params.piece == 0:
        agent_id = gateway.catalogue.choose(params.agent_id or gateway.catalogue.likeliest(client.env), client.env)
        cwd = absolute_directory(params.cwd) if params.cwd else client.cwd
        gateway.transfers.begin_import(client, ImportChoices(agent_id, cwd, params.skip_taken, params.trust))
    return await gateway.transfers.import_piece(client, params.piece, params.text, done=params.done)


def _check_whole_gateway(call: Call) -> None:
    if call.requester:
        raise Refused("forbidden", "Export and import concern every session, so they take no `requesterSessionKey`.")
