"""Notifications on their way. Each notifier has a queue of its own, so one that hangs holds up no other."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable

import structlog

from gatewayd.control.notifying.notification import Notification, about
from gatewayd.control.notifying.notifiers import Notifier, Notifiers
from gatewayd.control.sessions.attention import Attention, Event
from gatewayd.control.sessions.brought import BroughtBySession
from gatewayd.control.sessions.session import Session
from gatewayd.tasks import Tasks, explain

AT_ONCE = 2
MAX_QUEUED = 100

log = structlog.get_logger()


class Outbox:
    def __init__(
        self,
        attention: Attention,
        notifiers: Notifiers,
        brought: BroughtBySession,
        console_url: Callable[[], str | None],
        tasks: Tasks,
    ) -> None:
        self._attention = attention
        self._notifiers = notifiers
        self._brought = brought
        self._console_url = console_url
        self._tasks = tasks
        self._unsent: Counter[str] = Counter()
        self._slots: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(AT_ONCE))

    @property
    def is_busy(self) -> bool:
        """Whether a notification would be lost if this daemon ended now."""
        due = (self._notifiers.in_force(self._brought.of(each).env) for each in self._attention.about_to_be_told())
        return self._unsent.total() > 0 or any(due)

    def post(self, event: Event, session: Session) -> None:
        env = self._brought.of(session).env
        for notifier in self._notifiers.in_force(env):
            if self._unsent[notifier.name] >= AT_ONCE + MAX_QUEUED:
                log.warning("notify.dropped", notifier=notifier.name, about=event, session=session.key)
            else:
                self._unsent[notifier.name] += 1
                self._tasks.spawn(self._send(notifier, about(event, session.record, env, self._console_url())))

    async def _send(self, notifier: Notifier, notification: Notification) -> None:
        """Never twice: one that failed may have arrived all the same."""
        facts = {"notifier": notifier.name, "about": notification.event, "session": notification.key}
        try:
            async with self._slots[notifier.name]:
                await notifier.send(notification)
        except Exception as error:
            failure = explain(error)
            log.error("notify.failed", **facts, reason=failure.reason, error=failure.message)
        else:
            log.info("notify.sent", **facts)
        finally:
            self._unsent[notifier.name] -= 1
