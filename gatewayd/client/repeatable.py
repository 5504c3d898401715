"""Which requests may be sent again when it is not known whether the daemon took them."""

from gatewayd.client.messages import new_key, with_meta
lazy from gatewayd.client.messages import Json

PROMPT = "session/prompt"

_KEYED = frozenset({"sessions.send", "sessions.create", "sessions.spawn"})
_HARMLESS = frozenset(
    {
        *("initialize", "providers/list", "providers/set", "providers/disable"),
        *("session/new", "session/load", "session/resume", "session/list", "session/delete"),
        *("session/set_mode", "session/set_model", "session/set_config_option", "session/set_title"),
        *("gateway.hello", "gateway.status", "rpc.discover", "agents.list", "leases.list", "tokens.list"),
        *("sessions.list", "sessions.get", "sessions.status", "sessions.resolve", "sessions.threads", "sessions.wait"),
        *("sessions.patch", "sessions.subscribe", "sessions.unsubscribe", "subagents.list", "sessions.diff"),
        *("approvals.list", "approvals.resolve"),
    }
)


def keyed(method: str, params: Json) -> Json | None:
    """The params with an idempotency key, for a method that takes one. A key of the client's own stays."""
    if method != PROMPT:
        return {**params, "idempotencyKey": _key_in(params)} if method in _KEYED else None
    if (meta := params.get("_meta")) is None:
        return {**params, "_meta": {"idempotencyKey": new_key()}}
    return with_meta(params, {"idempotencyKey": _key_in(meta), "keepMeta": True}) if isinstance(meta, dict) else None


def is_harmless(method: str, params: Json) -> bool:
    if method in ("sessions.cancel", "sessions.kill"):  # without a run's id, a repeat could stop a later run
        return params.get("runId") is not None
    return method in _HARMLESS


def _key_in(fields: Json) -> object:
    return new_key() if (key := fields.get("idempotencyKey")) is None else key
