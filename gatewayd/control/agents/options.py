"""A session's modes, config options, commands, usage and title: what the agent reports, and what users chose.

A choice is kept in the session's record, and `LiveAgent.in_force` is what its process has on. While the two agree,
a change that the agent makes by itself becomes the choice. While they differ, the choice has yet to be applied.
"""

from functools import partial
from typing import Any

from gatewayd.control.agents.choices import Choice, choices_in, in_agents_terms
from gatewayd.control.agents.identity import merge_identity
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.control.transcript.entries import update_entry
from gatewayd.heads import parse
from gatewayd.names import clean_title
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.records import Identity, RuntimeOptions
from gatewayd.store.sessions import SessionRows
from gatewayd.tasks import unless_store_fails

MODES, MODELS, CONFIG, COMMANDS, USAGE = "modes", "models", "configOptions", "availableCommands", "usage"
_ONLY_SHOWN = {"available_commands_update": COMMANDS, "usage_update": USAGE}
_WANTS_DEFAULTS = "wantsDefaults"
_MODE_CATEGORIES = ("mode", "collaboration_mode")  # the second is Codex's plan mode


def config_params(config_id: str, value: str | bool) -> Json:
    typed = {"type": "boolean"} if isinstance(value, bool) else {}
    return {"sessionId": None, "configId": config_id, "value": value, **typed}


def current_values(options: object) -> dict[str, str | bool]:
    values = {str(option.get("id")): option.get("currentValue") for option in objects(options)}
    return {name: value for name, value in values.items() if isinstance(value, str | bool)}


def _text(value: object) -> str | None:
    return value if isinstance(value, str) else None


class Options:
    def __init__(self, rows: SessionRows, sessions: Sessions) -> None:
        self._rows = rows
        self._sessions = sessions

    def reported(self, session: Session, *names: str) -> Json:
        journal = session.feed.journal
        is_behind = (tail := journal.tails.get(session.row_id)) and not tail.writes.keys().isdisjoint(names)
        if is_behind and not journal.database.gate.is_shut():
            with unless_store_fails():
                session.feed.store_tail()
        return self._rows.controls(session.row_id, *names)

    def offered(self, session: Session) -> list[Json]:
        return objects(self.reported(session, CONFIG).get(CONFIG))

    def choices(self, session: Session) -> list[Choice]:
        return choices_in(self.reported(session, MODES, MODELS, CONFIG), session.record.acp.runtime_options)

    def ids_of(self, session: Session, category: str) -> list[str]:
        return [str(option.get("id")) for option in self.offered(session) if option.get("category") == category]

    def modes_of(self, session: Session) -> RuntimeOptions:
        """All that decides what its agent does unasked: its mode, and its options of the category `mode`."""
        chosen, offered = session.record.acp.runtime_options, self.offered(session)
        mode_id = chosen.mode_id or _text(dig(self.reported(session, MODES), MODES, "currentModeId"))
        # An option that the agent has not described yet may be one of them.
        others = {str(option.get("id")) for option in offered if option.get("category") not in _MODE_CATEGORIES}
        others.update(self._mirrors_of_mode(session))
        values = current_values(offered) | chosen.config
        return RuntimeOptions(mode_id=mode_id, config={name: values[name] for name in values if name not in others})

    def choose(self, session: Session, wanted: RuntimeOptions) -> None:
        """Without asking the agent: they are put in force before its next prompt."""
        chosen = session.record.acp.runtime_options
        chosen.model_id = wanted.model_id or chosen.model_id
        for config_id, value in wanted.config.items():
            self._choose_option(session, config_id, value)
        if wanted.mode_id is not None:
            self._choose_mode(session, wanted.mode_id)
        self._sessions.save(session)

    async def set_mode(self, agent: LiveAgent, params: Json, origin: Viewer | None = None) -> Any:
        result = await agent.runtime.request("session/set_mode", params)
        self.choose(agent.session, RuntimeOptions(mode_id=params["modeId"]))
        self.note_mode(agent, params["modeId"])
        entry = update_entry("current_mode_update", currentModeId=params["modeId"])
        agent.session.feed.append("agent", [entry], mixed=True, origin=origin)
        return {} if result is None else result

    async def set_model(self, agent: LiveAgent, params: Json) -> Any:
        result = await agent.runtime.request("session/set_model", params)
        chosen = agent.session.record.acp.runtime_options
        chosen.model_id = agent.in_force.model_id = params["modelId"]
        for name in self.ids_of(agent.session, "model"):  # the two choices must not disagree at the next wake
            chosen.config.pop(name, None)
        self._sessions.save(agent.session)
        return {} if result is None else result

    async def set_config_option(self, agent: LiveAgent, params: Json, origin: Viewer | None = None) -> Any:
        result = await agent.runtime.request("session/set_config_option", params)
        session, config_id, value = agent.session, params["configId"], params["value"]
        self.choose(session, RuntimeOptions(config={config_id: value}))
        agent.in_force.config[config_id] = value
        if config_id in self._mirrors_of_mode(session):
            self.note_mode(agent, value)
        if (options := dig(result, CONFIG)) is not None:
            self.note_config(agent, options)
            entry = update_entry("config_option_update", configOptions=options)
            session.feed.append("agent", [entry], mixed=True, origin=origin)
        return result

    def set_title(self, session: Session, title: str | None, origin: Viewer | None = None) -> None:
        session.feed.store_tail()  # the user's title is repeated after each of the agent's
        session.record.title = clean_title(title or "")
        session.record.title_is_users = session.record.title is not None
        self._sessions.save(session)
        entry = update_entry("session_info_update", title=session.record.title)
        session.feed.append("agent", [entry], mixed=True, origin=origin)

    def forget_choices(self, session: Session) -> None:
        """Its next process is left on the agent's defaults, the model too."""
        session.record.acp.runtime_options = RuntimeOptions()
        self._rows.set_control(session.row_id, _WANTS_DEFAULTS, True)

    def drop_option(self, session: Session, config_id: str) -> None:
        session.record.acp.runtime_options.config.pop(config_id, None)
        self._sessions.save(session)

    def note_opened(self, agent: LiveAgent, response: Json) -> None:
        model_before = self._model(agent.session)
        for name in (MODES, MODELS, CONFIG):
            if response.get(name) is not None:
                self._rows.set_control(agent.session.row_id, name, response[name])
        in_force = agent.in_force
        in_force.mode_id = _text(dig(response, MODES, "currentModeId")) or in_force.mode_id
        in_force.model_id = _text(dig(response, MODELS, "currentModelId"))
        in_force.config |= current_values(response.get(CONFIG))
        if self.reported(agent.session, _WANTS_DEFAULTS):
            self._rows.set_control(agent.session.row_id, _WANTS_DEFAULTS, None)
        elif model_before and agent.session.record.context_from is not None:
            self._keep_model(agent.session, str(model_before.current))

    def note_updates(self, agent: LiveAgent, updates: list[tuple[str, bytes]]) -> None:
        """Each is a kind and an entry. What is only ever shown is stored with the tail, or when it is asked for."""
        journal, at_once = agent.session.feed.journal, []
        tail = journal.tails.get(agent.session.row_id)
        for kind, entry in updates:
            if tail and kind in _ONLY_SHOWN:
                tail.writes[_ONLY_SHOWN[kind]] = partial(self._note_entries, agent, [entry])
            else:
                at_once.append(entry)
        if at_once:
            journal.database.gate.then(partial(self._note_entries, agent, at_once))

    def note_mode(self, agent: LiveAgent, mode_id: object) -> None:
        session, chosen = agent.session, agent.session.record.acp.runtime_options.mode_id
        if not isinstance(mode_id, str):
            return
        if isinstance(modes := self.reported(session, MODES).get(MODES), dict):
            self._rows.set_control(session.row_id, MODES, {**modes, "currentModeId": mode_id})
        was_in_force, agent.in_force.mode_id = chosen in (None, agent.in_force.mode_id), mode_id
        agent.in_force.config |= dict.fromkeys(self._mirrors_of_mode(session), mode_id)
        if was_in_force and mode_id != chosen and _speaks_for_itself(agent):
            self.choose(session, RuntimeOptions(mode_id=mode_id))

    def note_config(self, agent: LiveAgent, options: object) -> None:
        session, chosen = agent.session, agent.session.record.acp.runtime_options
        if not isinstance(options, list):
            return
        last_reported, values = current_values(self.offered(session)), current_values(options)
        self._rows.set_control(session.row_id, CONFIG, options)
        unapplied = {name: value for name, value in chosen.config.items() if agent.in_force.config.get(name) != value}
        agent.in_force.config = values.copy()
        kept = {name: values[name] for name in chosen.config if name in values} | unapplied
        if kept != chosen.config and _speaks_for_itself(agent):
            chosen.config = kept
            self._sessions.save(session)
        for name in self._mirrors_of_mode(session):
            if values.get(name) != last_reported.get(name):
                self.note_mode(agent, values.get(name))

    def _note_entries(self, agent: LiveAgent, entries: list[bytes]) -> None:
        session = agent.session
        for update in map(parse, entries):
            match update.pop("sessionUpdate"):
                case "available_commands_update":
                    self._rows.set_control(session.row_id, COMMANDS, update.get(COMMANDS))
                case "usage_update":
                    self._rows.set_control(session.row_id, USAGE, update)
                case "current_mode_update":
                    self.note_mode(agent, update.get("currentModeId"))
                case "config_option_update":
                    self.note_config(agent, update.get(CONFIG))
                case "session_info_update":
                    self._note_info(session, update)

    def _model(self, session: Session) -> Choice | None:
        return next((choice for choice in self.choices(session) if choice.kind == "model"), None)

    def _keep_model(self, session: Session, had: str) -> None:
        """Chosen or not. Codex resumes on its default, which a thread that never slept would not have moved to."""
        if (now := self._model(session)) and now.current != had and had in now.values:
            self.choose(session, in_agents_terms(RuntimeOptions(model_id=had), [now]))

    def _mirrors_of_mode(self, session: Session) -> list[str]:
        """The options that are the mode under another name. Others of that category, a switch say, stand alone."""
        modes = objects(dig(self.reported(session, MODES), MODES, "availableModes"))
        mode_ids = [mode.get("id") for mode in modes]
        return [
            str(option.get("id"))
            for option in self.offered(session)
            if option.get("category") == "mode"
            and (values := objects(option.get("options")))
            and all(value.get("value") in mode_ids for value in values)
        ]

    def _choose_option(self, session: Session, config_id: str, value: str | bool) -> None:
        session.record.acp.runtime_options.config[config_id] = value
        if isinstance(value, str) and config_id in self._mirrors_of_mode(session):
            self._choose_mode(session, value)

    def _choose_mode(self, session: Session, mode_id: str) -> None:
        chosen = session.record.acp.runtime_options
        chosen.mode_id = mode_id
        chosen.config |= {name: mode_id for name in self._mirrors_of_mode(session) if name in chosen.config}

    def _note_info(self, session: Session, update: Json) -> None:
        record = session.record
        before = (record.title, record.acp.identity)
        if isinstance(title := update.get("title"), str) and not record.title_is_users and title != record.title:
            record.title = clean_title(title) or record.title
        if isinstance(native_id := dig(update, "_meta", "agentSessionId"), str) and native_id:
            seen = Identity(state="resolved", source="event", agent_session_id=native_id)
            record.acp.identity = merge_identity(record.acp.identity, seen)
        if (record.title, record.acp.identity) != before:
            self._sessions.save(session)


def _speaks_for_itself(agent: LiveAgent) -> bool:
    """Until then it is only telling its defaults, or echoing gatewayd."""
    return agent.phase not in ("restoring", "configuring")
