"""The systemd unit and the launchd job that `gatewayd setup` prints."""

import os
import plistlib
import re
from typing import Protocol

from gatewayd.errors import ALREADY_RUNNING_STATUS

_STOP_SECONDS = 30
# Only a user's manager sets MANAGERPID. This kills itself too, hence the `-` before it.
_KILL_THE_REST = (
    "case $$SERVICE_RESULT in success|timeout) exec systemctl $${MANAGERPID:+--user} kill --signal=KILL %n;; esac"
)

SYSTEMD_ADVICE = (
    "Save this as ~/.config/systemd/user/gatewayd.service, then run:\n"
    "  gatewayd stop; systemctl --user enable --now gatewayd"
)
LAUNCHD_ADVICE = (
    "Save this as ~/Library/LaunchAgents/gatewayd.plist, then run:\n"
    "  gatewayd stop; launchctl bootstrap gui/$(id -u) ~/Library/LaunchAgents/gatewayd.plist"
)


class Service(Protocol):
    @property
    def argv(self) -> list[str]: ...
    @property
    def search_path(self) -> str: ...
    @property
    def home(self) -> str: ...


def _systemd_word(word: str) -> str:
    """systemd.syntax(7), with `%` kept from being a specifier."""
    if re.fullmatch(r"[\w/.:=-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'[\x00-\x1f"\\]', lambda match: f"\\x{ord(match[0]):02x}", word).replace("%", "%%") + '"'


def systemd_unit(run: Service) -> str:
    program, *arguments = run.argv
    words = [program, *(argument.replace("$", "$$") for argument in arguments)]  # only arguments have variables
    return f"""\
[Unit]
Description=gatewayd, the daemon between editors and coding agents
# By default the limit is 5 starts in 10 s, which a daemon that fails slowly never reaches.
StartLimitIntervalSec=120
StartLimitBurst=10

[Service]
Type=notify
ExecStart={" ".join(map(_systemd_word, words))}
ExecReload=/bin/sh -c 'kill -HUP $MAINPID'
Environment={_systemd_word(f"PATH={run.search_path}")}
Restart=on-failure
RestartSec=1
# A daemon that a client started is running. Run `gatewayd stop`, then start this again.
RestartPreventExitStatus={ALREADY_RUNNING_STATUS}
# Agents outlive a crash, for the next daemon to adopt. At a stop TERM goes to the daemon, which ends them.
KillMode=process
# After a stop, also one that timed out, nothing may be left.
ExecStopPost=-/bin/sh -c '{_KILL_THE_REST}'
TimeoutStopSec={_STOP_SECONDS}
# An agent that runs out of memory must not take the other sessions with it.
OOMPolicy=continue

[Install]
WantedBy=default.target
"""


def launchd_plist(run: Service) -> str:
    job = {
        "Label": "gatewayd",
        "ProgramArguments": run.argv,
        "EnvironmentVariables": {"PATH": run.search_path},
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},  # so that `gatewayd stop` stops it
        "AbandonProcessGroup": True,  # what outlives a crash is for the next daemon to adopt
        "ExitTimeOut": _STOP_SECONDS,
        "ProcessType": "Interactive",  # or macOS throttles the agents' builds
        "StandardErrorPath": os.path.join(run.home, "Library/Logs/gatewayd.log"),
    }
    return plistlib.dumps(job, sort_keys=False).decode()
