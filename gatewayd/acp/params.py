"""The parts of ACP's requests that gatewayd reads. The rest of each request goes on to the agent as it came."""

from typing import Annotated, Any

from msgspec import Meta, field

from gatewayd.access.client import SessionChoice
from gatewayd.api.table import IdempotencyKey
from gatewayd.codec import Model
from gatewayd.control.transcript.entries import check_blocks
from gatewayd.shapes import Json


class GatewayMeta(Model, kw_only=True):
    """What gatewayd reads from `_meta`, and does not pass on."""

    session_key: str | None = None
    session_label: str | None = None
    require_existing: bool | None = None
    reset_session: bool | None = None
    requester_session_key: str | None = None
    after_seq: Annotated[int, Meta(ge=0)] | None = None
    shown_seq: Annotated[int, Meta(ge=0)] | None = None  # where its last load or prompt ended
    own_prompts: dict[IdempotencyKey, bool] | None = None  # for each: whether the editor gets its answer

    @property
    def choice(self) -> SessionChoice:
        return SessionChoice(self.session_key, self.session_label, self.require_existing, self.reset_session)


class KeyedMeta(GatewayMeta, kw_only=True):
    idempotency_key: IdempotencyKey | None = None
    keep_meta: bool = False  # the editor sent a `_meta` of its own, which may be empty


class AcpParams(Model, kw_only=True):
    requester_session_key: str | None = None
    meta: GatewayMeta | None = field(default=None, name="_meta")

    def __post_init__(self) -> None:
        if self.meta and self.requester_session_key is None:
            self.requester_session_key = self.meta.requester_session_key


class Initialize(AcpParams, kw_only=True):
    protocol_version: int
    client_capabilities: Json | None = None


class Authenticate(AcpParams, kw_only=True):
    method_id: str


class NewSession(AcpParams, kw_only=True):
    cwd: str
    mcp_servers: list[Json] | None = None
    additional_directories: list[str] | None = None
    system_prompt: Any = None


class OpenSession(NewSession, kw_only=True):
    session_id: str


class ForkSession(OpenSession, kw_only=True):
    cursor_id: str | None = None


class ListSessions(AcpParams, kw_only=True):
    cwd: str | None = None
    cursor: str | None = None


class InSession(AcpParams, kw_only=True):
    session_id: str


class Unknown(AcpParams, kw_only=True):
    session_id: str | None = None


class Prompt(InSession, kw_only=True):
    prompt: Annotated[list[Json], Meta(min_length=1)]

    def __post_init__(self) -> None:
        super().__post_init__()
        check_blocks(self.prompt)


class KeyedPrompt(Prompt, kw_only=True):
    meta: KeyedMeta | None = field(default=None, name="_meta")


class Cancel(InSession, kw_only=True):
    meta: KeyedMeta | None = field(default=None, name="_meta")


class SetMode(InSession, kw_only=True):
    mode_id: str


class SetModel(InSession, kw_only=True):
    model_id: str


class SetConfigOption(InSession, kw_only=True):
    config_id: str
    value: str | bool


class SetTitle(InSession, kw_only=True):
    title: str


def for_agent(params: Json, *dropped: str) -> Json:
    ours, passed = GatewayMeta.__struct_encode_fields__, params.copy()
    for name in (*dropped, "requesterSessionKey"):
        passed.pop(name, None)
    if isinstance(meta := passed.get("_meta"), dict) and not meta.keys().isdisjoint(ours):
        passed["_meta"] = {name: value for name, value in meta.items() if name not in ours}
    return passed


def without_key(passed: Json, meta: KeyedMeta) -> Json:
    """Of what `for_agent` returned. A `_meta` that was made only to carry the key goes too."""
    rest = {name: value for name, value in passed.pop("_meta").items() if name not in ("idempotencyKey", "keepMeta")}
    if rest or meta.keep_meta:
        passed["_meta"] = rest
    return passed
