"""Changing a session's names, policy, mode, model and options."""

from dataclasses import dataclass
from typing import Any

from msgspec import UNSET, UnsetType

from gatewayd.config import Permissions
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options, config_params
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.waking import Waker
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.shapes import Json
from gatewayd.store.records import RuntimeOptions


@dataclass(eq=False)
class Changes:
    sessions: Sessions
    supervisor: Supervisor
    waker: Waker
    options: Options

    async def patch(
        self,
        session: Session,
        label: str | UnsetType | None,
        title: str | UnsetType | None,
        runtime_options: RuntimeOptions | UnsetType | None,
        permissions: Permissions | UnsetType | None,
    ) -> None:
        record = session.record
        if label is not UNSET:
            self.sessions.free_label(label, session.key)  # before the agent is asked for anything
        if runtime_options is not UNSET:
            record.follows = None
        if runtime_options is None:
            record.acp.runtime_options = RuntimeOptions()
        elif runtime_options is not UNSET:
            await self._patch_options(session, runtime_options)
        if label is not UNSET:
            record.label = self.sessions.free_label(label, session.key)
        if permissions is not UNSET:
            record.permissions = permissions
        if title is not UNSET:
            self.options.set_title(session, title)
        self.sessions.save(session)

    async def set_mode(self, session: Session, params: Json, origin: Viewer | None = None) -> Any:
        return await self.options.set_mode(await self._agent_to_set(session), params, origin)

    async def set_model(self, session: Session, params: Json) -> Any:
        return await self.options.set_model(await self._agent_to_set(session), params)

    async def set_config_option(self, session: Session, params: Json, origin: Viewer | None = None) -> Any:
        return await self.options.set_config_option(await self._agent_to_set(session), params, origin)

    async def _agent_to_set(self, session: Session) -> LiveAgent:
        session.record.follows = None  # a person's choice stands until an ancestor gives it work again
        agent = await self.waker.agent_for_request(session)
        self.supervisor.excuse_output(agent)
        return agent

    async def _patch_options(self, session: Session, wanted: RuntimeOptions) -> None:
        if not self.waker.can_be_asked(session):
            self.options.choose(session, wanted)
            return
        if wanted.model_id is not None:
            await self.set_model(session, {"sessionId": None, "modelId": wanted.model_id})
        for config_id, value in wanted.config.items():
            await self.set_config_option(session, config_params(config_id, value))
        if wanted.mode_id is not None:
            await self.set_mode(session, {"sessionId": None, "modeId": wanted.mode_id})
