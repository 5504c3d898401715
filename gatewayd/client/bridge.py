"""`gatewayd acp`: joins an editor's stdio to the daemon, and carries on when the daemon restarts."""

import os
import threading
import time
from collections.abc import Callable
from functools import partial

from gatewayd.client.conversation import Conversation
from gatewayd.client.link import LineReader, Link, Unreachable
from gatewayd.client.options import parse_acp
from gatewayd.client.stdio import warn, write_out
from gatewayd.client.target import Target
from gatewayd.errors import MAX_MESSAGE_BYTES, Disconnected, GatewayError

_COMEBACK_SECONDS = 3  # for a service manager, or the network, before a request gives up on them
_FIRST_RETRY_SECONDS, _LAST_RETRY_SECONDS = 0.05, 2
_LAST_ANSWERS_SECONDS = 30

_LINK_LOST = Disconnected(
    "The connection to gatewayd was lost before it answered. Nothing that you saw is lost, and you can carry on."
)


class Bridge:
    """One thread reads the editor and one the daemon. Each blocks on its own writes, which is the back-pressure."""

    def __init__(self, target: Target, conversation: Conversation) -> None:
        self._target = target
        self._conversation = conversation
        self._link: Link | None = None
        self._lost_at = -float("inf")
        # Taken in this order. `_state` is never held over I/O, so a cancel gets past an editor that is not reading.
        self._sending = threading.Lock()  # connecting, and writes to the link
        self._writing = threading.Lock()  # stdout
        self._state = threading.Condition()  # the conversation

    def run(self) -> None:
        with self._sending:
            self._connect(start=True)
        stdin = LineReader(0, MAX_MESSAGE_BYTES)
        while lines := stdin.read():
            for line in lines[:-1].split(b"\n"):
                self._to_daemon(line)
        if stdin.unfinished:
            self._to_daemon(bytes(stdin.unfinished))
        with self._state:
            self._state.wait_for(lambda: not self._conversation.awaits_answers, _LAST_ANSWERS_SECONDS)
        self._writing.acquire(timeout=1)
        os._exit(0)

    def _to_daemon(self, line: bytes) -> None:
        if len(line) > MAX_MESSAGE_BYTES:
            for_editor, for_daemon = self._conversation.refuse_too_large(line)
            self._to_editor(lambda: for_editor)
            line = for_daemon.rstrip()
        with self._sending:
            with self._state:
                is_request = self._conversation.from_editor(line)
            try:
                if link := self._link or (is_request and self._reconnect()):
                    link.send(line + b"\n")
            except GatewayError as error:
                self._to_editor(partial(self._conversation.link_lost, error))

    def _to_editor(self, step: Callable[[], bytes]) -> None:
        with self._writing:
            with self._state:
                lines = step()
                self._state.notify()
            write_out(lines)
            while self._conversation.warnings:
                warn(self._conversation.warnings.pop(0))

    def _reconnect(self) -> Link:
        """Only a request starts a daemon: one that was stopped on purpose stays stopped while the editor is idle."""
        managed = not self._conversation.daemon.get("startedByClient")
        deadline = (time.monotonic() if self._target.url else self._lost_at) + _COMEBACK_SECONDS
        while (managed or self._target.url) and time.monotonic() < deadline:
            try:
                return self._connect(start=False)
            except Unreachable:
                time.sleep(_FIRST_RETRY_SECONDS)
        return self._connect(start=True)

    def _connect(self, *, start: bool) -> Link:
        link = self._target.connect(start=start)
        with self._state:
            greeting = self._conversation.greeting()
        self._link = link
        threading.Thread(target=self._from_daemon, args=(link,), daemon=True).start()
        link.send(greeting)
        return link

    def _from_daemon(self, link: Link) -> None:
        while lines := link.receive():
            self._to_editor(partial(self._conversation.from_daemon, lines))
        with self._sending:
            link.close()
            self._link = None
            self._lost_at = lost_at = time.monotonic()
            self._to_editor(partial(self._conversation.link_lost, _LINK_LOST))
        self._reattach_when_back(lost_at)

    def _reattach_when_back(self, lost_at: float) -> None:
        pause = _FIRST_RETRY_SECONDS
        while True:
            time.sleep(pause)
            pause = min(1.5 * pause, _LAST_RETRY_SECONDS)
            with self._sending:
                if self._link or self._lost_at != lost_at:
                    return
                try:
                    self._connect(start=False)
                except Unreachable:
                    continue
                except GatewayError as error:  # a revoked token, say: leave it to the next request
                    warn(error.message)
                return


def _log_in(target: Target, hello: dict[str, object], arguments: list[str]) -> None:
    """The editor ran us again with a terminal log-in's arguments: become the agent."""
    from gatewayd.client.rpc import RpcClient

    client = RpcClient(target.connect(start=True))
    client.request("gateway.hello", hello)
    agent = client.call("agents.loginCommand")
    try:
        os.execvpe(agent["command"][0], [*agent["command"], *arguments], {**os.environ, **agent["env"]})
    except OSError as error:
        raise GatewayError("spawn_failed", f"{agent['command'][0]} cannot be run: {error.strerror}.") from None


def _exit_on_bug(failure: threading.ExceptHookArgs) -> None:
    """An editor notices an exit, and would wait for ever on a bridge that had lost a thread."""
    threading.__excepthook__(failure)
    os._exit(1)


def main(arguments: list[str]) -> None:
    options = parse_acp(arguments)
    target = Target(options.state_dir, options.config, options.url, options.token_file)
    if options.command and target.url:
        raise GatewayError("forbidden", "`-- COMMAND` needs a local gateway; on a remote one, configure the agent.")
    hello = {
        **target.introduction(),
        "agentId": options.agent,
        "command": options.command,
        "sessionKey": options.session,
        "sessionLabel": options.session_label,
        "requireExisting": options.require_existing,
        "resetSession": options.reset_session,
    }
    if options.login is not None:
        _log_in(target, hello, options.login)
    os.set_blocking(0, True)
    threading.excepthook = _exit_on_bug
    Bridge(target, Conversation(hello)).run()
