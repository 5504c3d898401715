"""Finding the user's desktop, and the command that shows a notification on it."""

import os
import sys

from gatewayd.control.notifying.notification import Notification
from gatewayd.environment import Environment

_SIGNS = ("DBUS_SESSION_BUS_ADDRESS", "DISPLAY", "WAYLAND_DISPLAY")
_VARIABLES = (*_SIGNS, "XAUTHORITY", "XDG_RUNTIME_DIR")
_APPLESCRIPT = "on run argv\ndisplay notification (item 1 of argv) with title (item 2 of argv)\nend run"


def desktop_variables(brought: Environment | None) -> dict[str, str] | None:
    """None if there is no desktop. A client's comes first, as the daemon may be older than the user's log-in."""
    if sys.platform == "darwin":
        return {} if os.stat("/dev/console").st_uid == os.geteuid() else None  # whoever is logged in at the screen
    for source in (brought.variables if brought else {}, os.environ):
        found = {name: source[name] for name in _VARIABLES if source.get(name)}
        if "XDG_RUNTIME_DIR" in found and os.path.exists(bus := os.path.join(found["XDG_RUNTIME_DIR"], "bus")):
            found.setdefault("DBUS_SESSION_BUS_ADDRESS", f"unix:path={bus}")
        if not found.keys().isdisjoint(_SIGNS):
            return found
    return None


def desktop_program() -> str:
    return "osascript" if sys.platform == "darwin" else "notify-send"


def desktop_arguments(notification: Notification) -> tuple[str, ...]:
    """The name is an argument after `--`: never part of a script, nor of the body, which is read as markup."""
    if sys.platform == "darwin":
        return ("-e", _APPLESCRIPT, "--", notification.text, notification.name)
    return ("--app-name=gatewayd", "--", notification.name, notification.body)
