"""`gatewayd doctor`."""

import sys
from collections.abc import Iterator
from typing import Any

import click
lazy from msgspec import to_builtins

from gatewayd import __version__
from gatewayd.cli.commands.completion import complete_agent
from gatewayd.cli.commands.reaching import connect_for_status
from gatewayd.cli.common import gateway_options, json_option
from gatewayd.cli.display.text import print_json, printable
from gatewayd.client.lock_holder import HELD_ELSEWHERE
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError
lazy from gatewayd.control.diagnosis import check_files

_Check = dict[str, Any]

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}
_STATUS_WIDTH, _NAME_WIDTH = 8, 16


@click.command()
@click.option(
    "--agent",
    "agents",
    metavar="ID",
    multiple=True,
    shell_complete=complete_agent,
    help="Start only this agent. May be repeated.",
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 3600, min_open=True),
    default=30,
    metavar="SECONDS",
    show_default=True,
    help="How long each agent may take to open a session.",
)
@click.option("--notify", is_flag=True, help="Send a test notification through each notifier.")
@json_option
@gateway_options
def doctor(target: Target, agents: tuple[str, ...], timeout: float, notify: bool, as_json: bool) -> None:
    """Start each agent, check the installation, and say what is wrong.

    The exit status is 1 if a check failed. Warnings do not count.
    """
    checks = []
    for check in _checks(target, agents, timeout, notify):
        checks.append(check)
        if not as_json:
            _show(check)
    failed = sum(check["status"] == "failed" for check in checks)
    if as_json:
        print_json({"ok": not failed, "checks": checks})
    else:
        click.echo(f"\n{failed} of {len(checks)} checks failed." if failed else "\nNo check failed.")
    sys.exit(1 if failed else 0)


def _checks(target: Target, agents: tuple[str, ...], timeout: float, notify: bool) -> Iterator[_Check]:
    try:
        client, status = connect_for_status(target, start=True)
    except GatewayError as error:
        yield _failure("daemon", error)
        if not target.url and error.reason != HELD_ELSEWHERE:  # SQLite cannot share a WAL between hosts
            yield from _checks_without_daemon(target)
        return
    yield _check_daemon(target, status)
    try:
        yield from client.call("gateway.check", **({"notify": True} if notify else {}))["checks"]
        listed = client.call("agents.list")
    except GatewayError as error:
        yield _failure("daemon", error)
        return
    if not agents and listed.get("advice"):
        yield _check("agent", "failed", listed["advice"], "no_agent")
    for agent_id in agents or [each["id"] for each in listed["agents"] if each["configured"] or each["default"]]:
        try:
            yield client.call("agents.check", agentId=agent_id, timeoutSeconds=timeout)
        except GatewayError as error:
            yield _failure(f"agent {agent_id}", error)


def _checks_without_daemon(target: Target) -> list[_Check]:
    return [to_builtins(check) for check in check_files(target.paths, None)]


def _check_daemon(target: Target, status: dict[str, Any]) -> _Check:
    running, advice = f"version {status['version']}, pid {status['pid']}", "`gatewayd stop --drain` ends it."
    if status["version"] != __version__:
        message = f"{running}, but this command is {__version__}. `gatewayd restart` moves it to its installed version."
        return _check("daemon", "warning", message, "other_version")
    if not target.url and target.paths.chosen_config not in (None, status["config"]):
        message = f"{running}, but it was started with the config {status['config']}. {advice}"
        return _check("daemon", "warning", message, "other_config")
    return _check("daemon", "ok", running, None)


def _failure(name: str, error: GatewayError) -> _Check:
    return _check(name, "failed", error.message, error.reason)


def _check(name: str, status: str, message: str, reason: str | None) -> _Check:
    return {"name": name, "status": status, "message": message, "reason": reason}


def _show(check: _Check) -> None:
    status = click.style(printable(check["status"]).ljust(_STATUS_WIDTH), fg=_COLOURS.get(check["status"]))
    message = printable(check["message"]).replace("\n", "\n" + " " * (_STATUS_WIDTH + _NAME_WIDTH + 2))
    click.echo(f"{status} {printable(check['name']):<{_NAME_WIDTH}} {message}")
