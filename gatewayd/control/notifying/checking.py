"""What `doctor` says of the notifiers."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from gatewayd.checks import Check
from gatewayd.control.notifying.desktop import desktop_program, desktop_variables
from gatewayd.control.notifying.notification import for_a_test
from gatewayd.control.notifying.notifiers import Notifier, Notifiers
from gatewayd.environment import Environment
from gatewayd.errors import GatewayError


@dataclass(eq=False)
class NotifierChecks:
    notifiers: Notifiers
    console_url: Callable[[], str | None]

    async def check(self, brought: Environment | None, *, send: bool) -> list[Check]:
        in_force = self.notifiers.in_force(brought)
        checks = list(await asyncio.gather(*(self._check(notifier, send) for notifier in in_force)))
        if self.notifiers.settings.current.notify.desktop and all(each.name != "desktop" for each in in_force):
            checks.append(_without_desktop(brought))
        if send and not in_force:
            message = "Nothing was sent. Set `notify.command` or `notify.urls` in the config."
            checks.append(Check("notify", "failed", message, "no_notifier"))
        return checks

    async def _check(self, notifier: Notifier, send: bool) -> Check:
        name = f"notify {notifier.name}"
        try:
            if not send:
                return Check(name, "ok", await notifier.check())
            await notifier.send(for_a_test(self.console_url()))
        except GatewayError as error:
            return Check(name, "failed", error.message, error.reason)
        return Check(name, "ok", "sent a test")


def _without_desktop(brought: Environment | None) -> Check:
    if desktop_variables(brought) is None:
        return Check("notify desktop", "ok", "not used, as there is no desktop here")
    message = f"{desktop_program()} is not on the daemon's PATH. Install it, or set `notify.desktop = false`."
    return Check("notify desktop", "warning", message, "no_desktop_notifier")
