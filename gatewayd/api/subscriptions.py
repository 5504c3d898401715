"""Methods for watching: one session's updates, or every session's row."""

from typing import Annotated

from msgspec import Meta

from gatewayd.api.approvals import pending_approvals
from gatewayd.api.call import Call
from gatewayd.api.table import EXTENSION_PREFIX, Empty, Key, Params, method
from gatewayd.codec import Model, encode
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.errors import InvalidParams
from gatewayd.names import clean_key
from gatewayd.shapes import Json
from gatewayd.store.batch import Batch
from gatewayd.tasks import Tasks

_ROWS_PER_NOTIFICATION = 200


def _spelt_as_called(call: Call, name: str) -> str:
    return EXTENSION_PREFIX + name if call.request.method.startswith(EXTENSION_PREFIX) else name


class _Updates(Viewer):
    def __init__(self, call: Call, session: Session, after_seq: int, *, answers: bool) -> None:
        super().__init__(session, call.client, after_seq)
        self._answers = answers and call.client.role == "operator"
        name, key = encode(_spelt_as_called(call, "sessions.update")), encode(session.key).replace(b"%", b"%%")
        # Our members go last, so that none of the agent's can stand in for them.
        self._template = b'{"jsonrpc":"2.0","method":%b,"params":{"update":%%b,"key":%b,"seq":%%d' % (name, key)

    def can_answer(self, method: str, params: Json) -> bool:
        return self._answers

    def render(self, batch: Batch) -> list[bytes]:
        template = self._template + b',"source":"%b"}}' % batch.role.encode()
        return [template % (entry, seq) for seq, entry in enumerate(batch.entries, batch.first_seq)]


class _Changes:
    """Sends the newest state of what changed. A slow client gets fewer notifications, never a backlog."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._changed: dict[str, Session] = {}
        self._approvals_changed = False
        self._sending = False
        self._tasks = Tasks()
        call.gateway.sessions.watchers.add(self._on_session)
        call.gateway.approvals.watchers.add(self._on_approvals)
        call.client.peer.on_close.append(self.stop)

    def stop(self) -> None:
        call = self._call
        call.gateway.sessions.watchers.discard(self._on_session)
        call.gateway.approvals.watchers.discard(self._on_approvals)
        if self.stop in call.client.peer.on_close:
            call.client.peer.on_close.remove(self.stop)
        self._tasks.cancel()

    def _on_session(self, session: Session) -> None:
        if self._call.can_see(session.record):
            self._changed[session.key] = session
            self._send_soon()

    def _on_approvals(self) -> None:
        self._approvals_changed = True
        self._send_soon()

    def _send_soon(self) -> None:
        if not self._sending:
            self._sending = True
            self._tasks.spawn(self._send())

    async def _send(self) -> None:
        call, peer = self._call, self._call.client.peer
        while self._changed or self._approvals_changed:
            await peer.channel.drained()
            if sessions := [self._changed.pop(key) for key in list(self._changed)[:_ROWS_PER_NOTIFICATION]]:
                rows = [
                    call.gateway.overview.row(session.record)
                    for session in sessions
                    if call.gateway.overview.is_listed(session)
                ]
                deleted = [session.key for session in sessions if not call.gateway.overview.is_listed(session)]
                peer.notify(_spelt_as_called(call, "sessions.changed"), {"sessions": rows, "deleted": deleted})
            if self._approvals_changed:
                self._approvals_changed = False
                peer.notify(_spelt_as_called(call, "approvals.changed"), pending_approvals(call))
        self._sending = False


class UnsubscribeParams(Params, kw_only=True):
    key: Key | None = None


class SubscribeParams(UnsubscribeParams, kw_only=True):
    after_seq: (
        Annotated[int, Meta(ge=0, description="Start after this entry; 0 for all. Default: from now.")] | None
    ) = None
    answers: Annotated[bool, Meta(description="A person is here who can answer its questions.")] = False


class Subscribed(Model, omit_defaults=True):
    last_seq: int | None = None


@method("sessions.subscribe", changes=False)
async def subscribe(call: Call, params: SubscribeParams) -> Subscribed:
    """With `key`, get `sessions.update` for each journal entry. Without, `sessions.changed` and `approvals.changed`."""
    if params.key is None:
        _end(call, None)
        call.client.subscriptions[None] = _Changes(call).stop
        return Subscribed()
    session = call.session(params.key)
    head = session.feed.head
    if params.after_seq is not None and params.after_seq > head:
        raise InvalidParams("invalid_seq", f"`afterSeq` is past the end of this session, which is at {head}.")
    _end(call, session.key)
    viewer = _Updates(call, session, head if params.after_seq is None else params.after_seq, answers=params.answers)
    call.gateway.attention.looked_at(session, call.client)
    call.client.subscriptions[session.key] = viewer.detach
    call.request.after_response = viewer.start
    return Subscribed(head)


@method("sessions.unsubscribe", changes=False)
async def unsubscribe(call: Call, params: UnsubscribeParams) -> Empty:
    """End the subscription that was made with the same `key`, or with none."""
    _end(call, None if params.key is None else clean_key(params.key))
    return Empty()


def _end(call: Call, key: str | None) -> None:
    if stop := call.client.subscriptions.pop(key, None):
        stop()
