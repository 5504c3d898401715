"""Puts a session's chosen model, options and mode in force in its live agent. A value that is on is not set."""

from gatewayd.control.agents.live_agent import LiveAgent
from gatewayd.control.agents.options import CONFIG, Options, config_params
from gatewayd.errors import AUTH_REQUIRED, GatewayError, RemoteError
from gatewayd.shapes import dig


def is_configured(agent: LiveAgent) -> bool:
    chosen, in_force = agent.session.record.acp.runtime_options, agent.in_force
    return (
        chosen.mode_id in (None, in_force.mode_id)
        and chosen.model_id in (None, in_force.model_id)
        and chosen.config.items() <= in_force.config.items()
    )


async def configure(agent: LiveAgent, options: Options) -> None:
    """The model goes first, as it decides what else there is, and the mode last, as the others may reset it."""
    if is_configured(agent):
        return
    chosen, what = agent.session.record.acp.runtime_options, ""
    try:
        with agent.configuring():
            model_changes = chosen.model_id not in (None, agent.in_force.model_id)
            if model_changes:
                what, model_id = f"model to {chosen.model_id!r}", chosen.model_id
                await agent.runtime.request("session/set_model", {"sessionId": None, "modelId": model_id})
                agent.in_force.model_id = model_id
            models, accepted = options.ids_of(agent.session, "model"), {}
            for config_id, value in sorted(chosen.config.items(), key=lambda item: item[0] not in models):
                if agent.in_force.config.get(config_id) != value:
                    what, model_changes = f"option {config_id!r} to {value!r}", model_changes or config_id in models
                    await _set_option(agent, options, config_id, value)
                    accepted[config_id] = value
            agent.in_force.config |= accepted  # it may report a value that it took in other words
            # A new model may reset the mode without a word.
            if chosen.mode_id is not None and (model_changes or chosen.mode_id != agent.in_force.mode_id):
                what = f"mode to {chosen.mode_id!r}"
                await _set_mode(agent, options, chosen.mode_id)
    except RemoteError as error:
        if error.code == AUTH_REQUIRED:
            raise
        message = (
            f"The prompt was not sent, because the agent would not set its {what}: {error.message} "
            "Choose another value in the editor, or with `sessions.patch`."
        )
        raise GatewayError("options_not_applied", message) from None


async def _set_option(agent: LiveAgent, options: Options, config_id: str, value: str | bool) -> None:
    session = agent.session
    try:
        result = await agent.runtime.request("session/set_config_option", config_params(config_id, value))
    except RemoteError as error:
        is_offered = any(option.get("id") == config_id for option in options.offered(session))
        if error.code == AUTH_REQUIRED or is_offered or session.record.context_from is None:
            raise
        # An upgrade has removed it, so no editor would show the user a way to choose again.
        session.feed.notice("option_dropped", f"The agent no longer has the option {config_id!r}.")
        options.drop_option(session, config_id)
    else:
        options.note_config(agent, dig(result, CONFIG))


async def _set_mode(agent: LiveAgent, options: Options, mode_id: str) -> None:
    try:
        await agent.runtime.request("session/set_mode", {"sessionId": None, "modeId": mode_id})
    except RemoteError:
        if agent.in_force.mode_id != mode_id:  # some refuse the mode that they are in
            raise
    options.note_mode(agent, mode_id)
