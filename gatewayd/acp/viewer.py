"""An ACP client's attachment to a session, under the id that this client knows it by."""

import asyncio
from typing import Any

from gatewayd.access.client import Client
from gatewayd.access.withheld import shows_terminals
from gatewayd.acp.capabilities import for_client, supported_entries
from gatewayd.acp.replay import history
from gatewayd.acp.retelling import drops_prompts, open_tool_calls, with_prompts_as_notices
from gatewayd.acp.terminals import TerminalsAsText
from gatewayd.acp.waiting import what_waits, where_to_answer
from gatewayd.client.options import ALL_OFFERED, OFFERING, POSITION
from gatewayd.codec import encode
from gatewayd.control.agents.unclaimed import with_request_id
from gatewayd.control.sessions.session import Session, Viewer
from gatewayd.control.transcript.entries import notice_entries, update_entry
from gatewayd.errors import Disconnected
from gatewayd.rpc.peer import notification
from gatewayd.shapes import Json, dig
from gatewayd.store.batch import Batch

_MAX_WAITING_NOTIFICATIONS = 256
_UPDATE_BEGINS = b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":%b,"update":'


class AcpViewer(Viewer):
    session_id: str

    def __init__(self, session: Session, client: Client, session_id: str, position: int) -> None:
        super().__init__(session, client, position)
        self.session_id = session_id
        self.shown = position  # it is sure to have shown this much: many editors drop what comes outside their prompts
        self.is_told_to_stop = False  # since its last `/follow` began
        self.first_replay: asyncio.Task[None] | None = None  # of a session that it has joined
        self._replayed: int | None = None  # how far a replay has got, which is where a broken link takes it up
        self._terminals: TerminalsAsText | None = None
        self._before = b""  # each update; most attachments are never sent anything

    @property
    def answers_requests(self) -> bool:
        return self.client.role == "operator"

    def can_answer(self, method: str, params: Json) -> bool:
        return self.client.accepts(method, params)

    def cannot_be_asked(self, kind: str, asked: Json) -> None:
        if self.open_prompts:  # which would seem to hang
            self.tell("waiting", f"{what_waits(kind, asked)} {where_to_answer(self.session)}")

    def render(self, batch: Batch) -> list[bytes]:
        if batch.role == "end":
            return []
        entries = for_client(batch, self.client.capabilities) if batch.mixed else batch.entries
        return self._without_terminals(entries) if self.session.record.has_terminals else entries

    def offer_text(self, entries: list[bytes]) -> None:
        if self.started and self._catching_up is None and self._channel.writable:
            self.position = self.feed.head
            self.send(entries)
        else:
            super().offer_text(entries)

    def send(self, rendered: list[bytes]) -> None:
        position = None
        if self.client.wants_positions:
            seq = self.position if self._replayed is None else self._replayed
            position = notification(POSITION, {"sessionId": self.session_id, "seq": seq})
        if rendered:
            self._before = self._before or _UPDATE_BEGINS % encode(self.session_id)
            self._channel.send_each(self._before, rendered, b"}}", position)
        elif position:
            self._channel.send([position])

    def start(self) -> None:
        super().start()
        self.send([])

    def start_with(self, entries: list[bytes]) -> None:
        self.send(entries)
        self.start()

    def relay(self, method: str, params: Any) -> None:
        # These are not journalled, so a client that is far behind misses some rather than growing our memory.
        if len(self._waiting) < _MAX_WAITING_NOTIFICATIONS:
            self.in_order(lambda: self.client.peer.notify(method, self._addressed(params)))

    async def ask(self, method: str, params: Json, approval_id: str | None = None) -> Any:
        if not self.attached:
            raise Disconnected
        peer = self.client.peer
        if approval_id and self.client.wants_positions:
            offer = {"sessionId": self.session_id, "requestId": peer.next_request_id, "approvalId": approval_id}
            peer.notify(OFFERING, offer)
        answer = peer.start_request(method, self._addressed(params))
        waiting = self._tasks.spawn(asyncio.wait([answer]))  # which detaching cancels
        try:
            await asyncio.wait([waiting])
        finally:
            answer.cancel()
        if answer.cancelled():
            raise Disconnected
        return answer.result()

    async def tell_all_offered(self) -> None:
        """The approvals that were open when it attached wait for the same moment, and began to wait first."""
        await self.caught_up()
        self.client.peer.notify(ALL_OFFERED, {"sessionId": self.session_id})

    async def replay(
        self,
        controls: list[bytes],
        notices: list[bytes],
        after: int = 0,
        *,
        in_prompt: bool = False,
        joins: bool = False,
    ) -> None:
        """Send the history up to this viewer's position. Call it before `start`."""
        self._replayed, through = after, self.position
        controls = supported_entries(controls, self.client.capabilities)
        # Taken up on another link, it never comes to its end, and no answer has told the editor the commands.
        early = controls[:1] if joins and self.client.wants_positions else []
        async for entries, reached in history(self.feed, after, through, self.client.capabilities):
            await self._channel.drained()
            if not self.attached:
                return
            told = with_prompts_as_notices(entries) if in_prompt and drops_prompts(self.client) else entries
            self._replayed, rest = (None, notices + controls) if reached == through else (reached, early)
            self.send(self._without_terminals(told) + rest)
            early = []

    async def send_again_what_it_may_have_dropped(self, controls: list[bytes], turn_began: int | None) -> None:
        """In the place of whatever it has yet to be sent."""
        self.pause()
        if self.first_replay:
            self.first_replay.cancel()
        self.position, self.known, self._terminals = self.feed.head, [], None
        self._replayed, capabilities = self.shown, self.client.capabilities
        try:
            if turn_began and turn_began <= self.shown:
                self.send(await open_tool_calls(self.feed, turn_began - 1, self.shown, capabilities))
            if self.shown < self.position:
                if turn_began:  # it may just have shown a live update, which crossed its prompt
                    self.send(notice_entries("catching_up", "Catching up."))
                await self.replay(controls, [], self.shown, in_prompt=True)
        finally:
            self._replayed = None
            self.start()

    def tell(self, reason: str, text: str) -> None:
        self.in_order(lambda: self.send([self.notice(reason, text)]))

    def notice(self, reason: str, text: str) -> bytes:
        if dig(self.client.capabilities, "session", "notices") is None:
            return notice_entries(reason, text)[0]
        return update_entry("notice", severity="info", title=text, _meta={"gatewayd": {"notice": reason}})

    def _without_terminals(self, entries: list[bytes]) -> list[bytes]:
        if shows_terminals(self.client.capabilities):
            return entries
        self._terminals = self._terminals or TerminalsAsText()
        return self._terminals.convert(entries)

    def _addressed(self, params: Any) -> Any:
        if isinstance(params, dict) and "sessionId" in params:
            return {**params, "sessionId": self.session_id}
        return with_request_id(params, self.client)
