"""The sessions that one ACP connection is attached to, and how an attachment goes live."""

from contextlib import suppress

from gatewayd.access.client import Client
from gatewayd.acp.capabilities import with_supported_options
from gatewayd.acp.session_store import AcpSessionStore
from gatewayd.acp.viewer import AcpViewer
from gatewayd.api.call import Call
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import COMMANDS, CONFIG, MODELS, MODES
from gatewayd.control.sessions.session import Session
from gatewayd.control.transcript.entries import update_entry
from gatewayd.errors import Refused
from gatewayd.gateway import Gateway
from gatewayd.shapes import Json, dig, objects


class Attachments:
    def __init__(self, gateway: Gateway, client: Client, ids: AcpSessionStore) -> None:
        self.ids = ids
        self._gateway = gateway
        self._client = client
        self._viewers: dict[str, AcpViewer] = {}

    def session(self, call: Call, session_id: str) -> Session:
        entry = self.ids.get(session_id)
        if entry and (session := call.find(entry.session_key)) and session.row_id == entry.row_id:
            return session
        session = call.session_by_id(session_id)
        with suppress(Refused):  # an id that exists always works, in memory or not
            if entry is None:
                self.ids.create(session_id, session.key, session.row_id)
        return session

    def viewer(self, session_id: str) -> AcpViewer | None:
        viewer = self._viewers.get(session_id)
        return viewer if viewer and viewer.attached else None

    def live_agents(self) -> list[LiveAgent]:
        supervisor = self._gateway.supervisor
        sessions = {viewer.session: None for viewer in self._viewers.values() if viewer.attached}
        return [agent for session in sessions if (agent := supervisor.agent_of(session)) and agent.phase != "stuck"]

    def attach(self, session: Session, session_id: str, position: int | None = None) -> AcpViewer:
        """From `position`, else from now. Nothing is sent until `go_live`."""
        self.detach(session_id)
        head = session.feed.head
        viewer = AcpViewer(session, self._client, session_id, head if position is None else min(position, head))
        self._viewers[session_id] = viewer
        self._gateway.approvals.offer_pending(viewer)
        return viewer

    def go_live(self, viewer: AcpViewer) -> None:
        viewer.start()
        if (run := self._gateway.scheduler.active_run(viewer.session)) and run.viewer is not viewer:
            viewer.tell("turn_running", "A turn is still running in this session.")

    def detach(self, session_id: str) -> None:
        if viewer := self._viewers.pop(session_id, None):
            viewer.detach()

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
        """The same as updates, with the commands: how a replay ends."""
        controls = self.controls(session) | self._gateway.options.reported(session, COMMANDS)
        current = (
            ("available_commands_update", COMMANDS, controls.get(COMMANDS)),
            ("current_mode_update", "currentModeId", dig(controls, MODES, "currentModeId")),
            ("config_option_update", CONFIG, controls.get(CONFIG)),
        )
        return [update_entry(kind, **{name: value}) for kind, name, value in current if value is not None]
