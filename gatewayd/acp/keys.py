"""Which session a `session/new` means."""

from collections.abc import Callable

from gatewayd.access.client import SessionChoice
from gatewayd.names import clean_key, clean_name, no_such_session


def resolve_session_key(
    explicit: SessionChoice,
    defaults: SessionChoice,
    session_id: str,
    key_of_label: Callable[[str], str | None],
    exists: Callable[[str], bool],
) -> str:
    """The first match wins: explicit label, explicit key, default label, default key, a key of its own."""
    require_existing = defaults.require_existing if explicit.require_existing is None else explicit.require_existing
    for choice in (explicit, defaults):
        if choice.label and choice.label.strip():
            label = clean_name(choice.label, "label")
            if (key := key_of_label(label)) is None or not exists(key):
                raise no_such_session("label", label)
            return key
        if choice.key and choice.key.strip():
            key = clean_key(choice.key)
            if require_existing and not exists(key):
                raise no_such_session("key", key)
            return key
    return f"acp:{session_id}"
