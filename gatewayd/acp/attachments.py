"""The sessions that one ACP connection is attached to."""

from contextlib import suppress

from gatewayd.access.client import Client
from gatewayd.access.withheld import REPLAY_END, air_capabilities
from gatewayd.acp.capabilities import with_supported_options
from gatewayd.acp.session_store import AcpSessionStore
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.agents.options import COMMANDS, CONFIG, MODELS, MODES
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import update_entry
from gatewayd.errors import NotFound, Refused
from gatewayd.gateway import Gateway
from gatewayd.shapes import Json, dig, objects


class Attachments:
    def __init__(self, gateway: Gateway, client: Client, ids: AcpSessionStore) -> None:
        self.ids = ids
        self._gateway = gateway
        self._client = client
        self._viewers: dict[str, AcpViewer] = {}
        self.open_params: dict[str, Json] = {}  # by sessionId: what it brought, to bring again when it prompts
        self.listed_threads: dict[str | None, list[Json]] = {}  # the agent's, for the directory that is being paged
        client.peer.on_close.append(self._client_left)  # these run last first, so its viewers have detached by then

    def session(self, call: Call, session_id: str) -> Session:
        entry = self.ids.get(session_id)
        if entry and (session := call.find(entry.session_key)) and session.row_id == entry.row_id:
            return session
        session = call.session_by_id(session_id)
        with suppress(Refused):  # an id that exists always works, in memory or not
            if entry is None:
                self.ids.create(session_id, session.key, session.row_id)
        return session

    def find(self, call: Call, session_id: str) -> Session | None:
        with suppress(NotFound):
            return self.session(call, session_id)
        return None

    def viewer(self, session_id: str) -> AcpViewer | None:
        viewer = self._viewers.get(session_id)
        return viewer if viewer and viewer.attached else None

    def sessions(self) -> list[Session]:
        return list({viewer.session: None for viewer in self._viewers.values() if viewer.attached})

    def attach(self, session: Session, session_id: str, position: int | None = None) -> AcpViewer:
        """From `position`, else from now. Nothing is sent until it is started."""
        self.detach(session_id)
        head = session.feed.head
        viewer = AcpViewer(session, self._client, session_id, head if position is None else min(position, head))
        self._viewers[session_id] = viewer
        self._gateway.approvals.offer_pending(viewer)
        self._gateway.attention.looked_at(session, self._client)
        return viewer

    def detach(self, session_id: str) -> None:
        if viewer := self._viewers.pop(session_id, None):
            viewer.detach()

    def _client_left(self) -> None:
        for viewer in self._viewers.values():
            if self._gateway.scheduler.accepting:
                self._gateway.opening.editor_left(viewer.session)

    def controls(self, session: Session) -> Json:
        """The modes and config options for a response. What the user chose counts, since waking restores it."""
        reported = self._gateway.options.reported(session, MODES, MODELS, CONFIG)
        chosen = session.record.acp.runtime_options
        if chosen.mode_id is not None and isinstance(reported.get(MODES), dict):
            reported[MODES]["currentModeId"] = chosen.mode_id
        if chosen.model_id is not None and isinstance(reported.get(MODELS), dict):
            reported[MODELS]["currentModelId"] = chosen.model_id
        for option in objects(reported.get(CONFIG)):
            option["currentValue"] = chosen.config.get(str(option.get("id")), option.get("currentValue"))
        controls: Json = with_supported_options(reported, self._client.capabilities)
        return controls

    def control_entries(self, session: Session) -> list[bytes]:
        """The same as updates, with the commands first: how a replay ends."""
        controls = self.controls(session) | self._gateway.options.reported(session, COMMANDS)
        current = (
            ("available_commands_update", COMMANDS, controls.get(COMMANDS) or []),
            ("current_mode_update", "currentModeId", dig(controls, MODES, "currentModeId")),
            ("config_option_update", CONFIG, controls.get(CONFIG)),
        )
        entries = [update_entry(kind, **{name: value}) for kind, name, value in current if value is not None]
        if REPLAY_END in air_capabilities(self._client.capabilities):
            entries.append(
                update_entry("session_info_update", _meta={"jetbrains": {"air": {"version": 1, REPLAY_END: True}}})
            )
        return entries
