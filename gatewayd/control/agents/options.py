"""A session's modes, config options, commands, usage and title: what the agent reports, and what users chose."""

from typing import Any

from gatewayd.control.agents.identity import merge_identity
from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.sessions.registry import Sessions
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.control.transcript.entries import update_entry
from gatewayd.errors import AUTH_REQUIRED, GatewayError, RemoteError
from gatewayd.names import clean_title
from gatewayd.shapes import Json, dig, objects
from gatewayd.store.records import Identity, RuntimeOptions
from gatewayd.store.sessions import SessionRows

MODES, MODELS, CONFIG, COMMANDS, USAGE = "modes", "models", "configOptions", "availableCommands", "usage"


def config_params(config_id: str, value: str | bool) -> Json:
    typed = {"type": "boolean"} if isinstance(value, bool) else {}
    return {"sessionId": None, "configId": config_id, "value": value, **typed}


class Options:
    def __init__(self, rows: SessionRows, sessions: Sessions) -> None:
        self._rows = rows
        self._sessions = sessions

    def reported(self, session: Session, *names: str) -> Json:
        return self._rows.controls(session.row_id, *names)

    def current_mode(self, session: Session) -> str | None:
        mode = session.record.acp.runtime_options.mode_id or dig(self.reported(session, MODES), MODES, "currentModeId")
        return mode if isinstance(mode, str) else None

    def note_opened(self, session: Session, response: Json) -> None:
        for name in (MODES, MODELS, CONFIG):
            if response.get(name) is not None:
                self._rows.set_control(session.row_id, name, response[name])

    def note_update(self, awake: LiveAgent, update: Json) -> None:
        session = awake.session
        match update.pop("sessionUpdate"):
            case "available_commands_update":
                self._rows.set_control(session.row_id, COMMANDS, update.get(COMMANDS))
            case "usage_update":
                self._rows.set_control(session.row_id, USAGE, update)
            case "current_mode_update":
                self._note_mode(awake, update.get("currentModeId"))
            case "config_option_update":
                self._note_config(awake, update.get(CONFIG))
            case "session_info_update":
                self._note_info(session, update)

    async def set_mode(self, awake: LiveAgent, params: Json, origin: Viewer | None = None) -> Any:
        result = await awake.runtime.request("session/set_mode", params)
        self._choose_mode(awake.session, params["modeId"])
        self._note_mode(awake, params["modeId"])
        entry = update_entry("current_mode_update", currentModeId=params["modeId"])
        awake.session.feed.append("agent", [entry], mixed=True, origin=origin)
        return {} if result is None else result

    async def set_model(self, awake: LiveAgent, params: Json) -> Any:
        result = await awake.runtime.request("session/set_model", params)
        chosen = awake.session.record.acp.runtime_options
        chosen.model_id = params["modelId"]
        for name in self._options_of(awake.session, "model"):
            chosen.config.pop(name, None)
        self._sessions.save(awake.session)
        return {} if result is None else result

    async def set_config_option(self, awake: LiveAgent, params: Json, origin: Viewer | None = None) -> Any:
        result = await awake.runtime.request("session/set_config_option", params)
        session, config_id, value = awake.session, params["configId"], params["value"]
        session.record.acp.runtime_options.config[config_id] = value
        if config_id in self._options_of(session, "mode") and self.reported(session, MODES):
            self._choose_mode(session, value)
        self._sessions.save(session)
        if (options := dig(result, CONFIG)) is not None:
            self._note_config(awake, options)
            entry = update_entry("config_option_update", configOptions=options)
            session.feed.append("agent", [entry], mixed=True, origin=origin)
        return result

    def choose(self, session: Session, wanted: RuntimeOptions) -> None:
        """For a session that has no process: they are put in force when it wakes."""
        chosen = session.record.acp.runtime_options
        chosen.config.update(wanted.config)
        chosen.model_id = wanted.model_id or chosen.model_id
        if wanted.mode_id is not None:
            self._choose_mode(session, wanted.mode_id)

    def set_title(self, session: Session, title: str | None, origin: Viewer | None = None) -> None:
        session.record.title = clean_title(title or "")
        session.record.title_is_users = session.record.title is not None
        self._sessions.save(session)
        entry = update_entry("session_info_update", title=session.record.title)
        session.feed.append("agent", [entry], mixed=True, origin=origin)

    async def apply(self, awake: LiveAgent) -> None:
        """Put the chosen options in force in a new process. The mode goes last: changing the model may reset it."""
        chosen = awake.session.record.acp.runtime_options
        what, awake.configuring = "", True
        try:
            if chosen.model_id is not None:
                what = f"model to {chosen.model_id!r}"
                await awake.runtime.request("session/set_model", {"sessionId": None, "modelId": chosen.model_id})
            models = self._options_of(awake.session, "model")  # first: the model decides what else there is
            for config_id, value in sorted(chosen.config.items(), key=lambda item: item[0] not in models):
                what = f"option {config_id!r} to {value!r}"
                await self._apply_option(awake, config_id, value)
            if chosen.mode_id is not None:
                what = f"mode to {chosen.mode_id!r}"
                await awake.runtime.request("session/set_mode", {"sessionId": None, "modeId": chosen.mode_id})
                self._note_mode(awake, chosen.mode_id)
        except RemoteError as error:
            if error.code == AUTH_REQUIRED:
                raise
            message = (
                f"The prompt was not sent, because the agent would not set its {what}: {error.message} "
                "Choose another value in the editor, or with `sessions.patch`."
            )
            raise GatewayError("options_not_applied", message) from None
        finally:
            awake.configuring = False
        awake.configured = True

    async def _apply_option(self, awake: LiveAgent, config_id: str, value: str | bool) -> None:
        session = awake.session
        try:
            result = await awake.runtime.request("session/set_config_option", config_params(config_id, value))
        except RemoteError as error:
            offered = [option.get("id") for option in objects(self.reported(session, CONFIG).get(CONFIG))]
            if error.code == AUTH_REQUIRED or config_id in offered or session.record.context_from is None:
                raise
            # An upgrade has removed it, so no editor would show the user a way to choose again.
            session.feed.notice("option_dropped", f"The agent no longer has the option {config_id!r}.")
            session.record.acp.runtime_options.config.pop(config_id, None)
            self._sessions.save(session)
        else:
            self._note_config(awake, dig(result, CONFIG))

    def _options_of(self, session: Session, category: str) -> list[str]:
        """Modes and models may be config options too, and the two choices must not disagree at the next wake."""
        options = objects(self.reported(session, CONFIG).get(CONFIG))
        return [str(option.get("id")) for option in options if option.get("category") == category]

    def _choose_mode(self, session: Session, mode_id: str) -> None:
        chosen = session.record.acp.runtime_options
        chosen.mode_id = mode_id
        chosen.config.update({name: mode_id for name in self._options_of(session, "mode") if name in chosen.config})
        self._sessions.save(session)

    def _note_mode(self, awake: LiveAgent, mode_id: object) -> None:
        session = awake.session
        if not isinstance(mode_id, str):
            return
        if isinstance(modes := self.reported(session, MODES).get(MODES), dict):
            self._rows.set_control(session.row_id, MODES, {**modes, "currentModeId": mode_id})
        # Until then the process is only telling its defaults.
        if awake.configured and mode_id != session.record.acp.runtime_options.mode_id:
            self._choose_mode(session, mode_id)

    def _note_config(self, awake: LiveAgent, options: object) -> None:
        session = awake.session
        if not isinstance(options, list):
            return
        self._rows.set_control(session.row_id, CONFIG, options)
        chosen = session.record.acp.runtime_options
        values = {str(option.get("id")): option.get("currentValue") for option in objects(options)}
        kept = {name: value for name in chosen.config if isinstance(value := values.get(name), str | bool)}
        if awake.configured and kept != chosen.config:
            chosen.config = kept
            self._sessions.save(session)

    def _note_info(self, session: Session, update: Json) -> None:
        record = session.record
        before = (record.title, record.acp.identity)
        if isinstance(title := update.get("title"), str) and not record.title_is_users:
            record.title = clean_title(title) or record.title
        if isinstance(native_id := dig(update, "_meta", "agentSessionId"), str) and native_id:
            seen = Identity(state="resolved", source="event", agent_session_id=native_id)
            record.acp.identity = merge_identity(record.acp.identity, seen)
        if (record.title, record.acp.identity) != before:
            self._sessions.save(session)
