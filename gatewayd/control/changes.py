"""Changing a session's names, policy, mode, model and options."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType

from gatewayd.config import Permissions
from gatewayd.control.agents.choices import in_agents_terms
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import Options, config_params
from gatewayd.control.agents.supervisor import Supervisor
from gatewayd.control.agents.waking import Waker
from gatewayd.control.endings import Endings
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import InvalidParams
from gatewayd.shapes import Json
from gatewayd.store.records import RuntimeOptions


class Patch(NamedTuple):
    label: str | UnsetType | None
    title: str | UnsetType | None
    runtime_options: RuntimeOptions | UnsetType | None
    permissions: Permissions | UnsetType | None
    cwd: str | None
    check: bool


@dataclass(eq=False)
class Changes:
    sessions: Sessions
    supervisor: Supervisor
    waker: Waker
    options: Options
    endings: Endings

    async def patch(self, session: Session, patch: Patch) -> None:
        record = session.record
        if patch.label is not UNSET:
            self.sessions.free_label(patch.label, session.key)  # before the agent is asked for anything
        if patch.cwd is not None:
            self.endings.move(session, patch.cwd)
        if patch.runtime_options is None:
            self.options.forget_choices(session)
            record.follows = None
        elif patch.runtime_options is not UNSET:
            await self._patch_options(session, patch.runtime_options, check=patch.check)
        if patch.label is not UNSET:
            record.label = self.sessions.free_label(patch.label, session.key)
        if patch.permissions is not UNSET:
            record.permissions = patch.permissions
        if patch.title is not UNSET:
            self.options.set_title(session, patch.title)
        record.is_draft &= record.label is None and record.title is None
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

    async def _patch_options(self, session: Session, wanted: RuntimeOptions, *, check: bool) -> None:
        if check:
            wanted = await self._checked(session, wanted)
        elif not self.waker.can_be_asked(session) and (choices := self.options.choices(session)):
            wanted = in_agents_terms(wanted, choices)  # as no agent is there to refuse it
        if not self.waker.can_be_asked(session):
            session.record.follows = None
            self.options.choose(session, wanted)
            return
        if wanted.model_id is not None:
            await self.set_model(session, {"sessionId": None, "modelId": wanted.model_id})
        for config_id, value in wanted.config.items():
            await self.set_config_option(session, config_params(config_id, value))
        if wanted.mode_id is not None:
            await self.set_mode(session, {"sessionId": None, "modeId": wanted.mode_id})

    async def _checked(self, session: Session, wanted: RuntimeOptions) -> RuntimeOptions:
        """What a sleeping agent last offered may be out of date, and its model decides what else it offers."""
        with suppress(InvalidParams):
            return in_agents_terms(wanted, self.options.choices(session))
        await self.waker.agent_for_request(session)
        if wanted.model_id is not None and wanted != (model := RuntimeOptions(model_id=wanted.model_id)):
            await self._patch_options(session, model, check=True)
        return in_agents_terms(wanted, self.options.choices(session))
