"""`status`, `stop`, `agents` and `leases`."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

import click
lazy import psutil
lazy from rich.console import Console

from gatewayd import __version__
from gatewayd.cli import exit_status
from gatewayd.cli.commands.reaching import connect_for_status
from gatewayd.cli.common import command_line, connect, gateway_options, json_option
from gatewayd.cli.display.tables import on_terminal, print_fields, print_table, short_path, size, tree, when
from gatewayd.cli.display.text import counted, print_json, tell
from gatewayd.client.link import Unreachable
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import START_SECONDS, Target
from gatewayd.errors import Disconnected
from gatewayd.shapes import Json

_PROGRESS_SECONDS = 0.05
_EXIT_POLL_SECONDS = 0.005
_SHORT_ID = 8


@click.command()
@gateway_options
@json_option
def status(target: Target, as_json: bool) -> None:
    """Show the daemon at a glance.

    Starts no daemon: the exit status is 3 if none is running.
    """
    _, now = connect_for_status(target)
    if as_json:
        return print_json(now)
    state = "stopping" if now["stopping"] else "restarting" if now.get("restarting") else "running"
    print_fields(
        {
            "State": f"{state}, pid {now['pid']}",
            "Started": when(now["startedAt"]),
            "Version": now["version"],
            "Sessions": now["sessions"],
            "Turns": f"{now['activeRuns']} running, {now['queuedRuns']} queued",
            "Approvals": f"{now['pendingApprovals']} waiting",
            "Agents": f"{now['runtimes']} awake of at most {now['maxRuntimes']}, {now['spares']} spare",
            "Connections": now["connections"],
            "WebSocket": now["url"] or "off",
            "State dir": now["stateDir"],
            "Config": now["config"] + ("" if target.url or os.path.exists(now["config"]) else " (no such file)"),
            "Instance": now["gatewayInstanceId"],
            "Your role": now["role"] if target.url else None,
        }
    )
    if now["version"] != __version__ and not target.url:
        tell(f"This command is version {__version__}. `{command_line(target, 'restart')}` moves the daemon to it.")
    return None


@click.command()
@gateway_options
@click.option("--drain", is_flag=True, help="Let running turns finish first, and take no new ones.")
def stop(target: Target, drain: bool) -> None:
    """Stop the daemon and its agents.

    Returns once the daemon has exited. It is no error if none is running.
    """
    try:
        client, now = connect_for_status(target, START_SECONDS)
    except Unreachable as error:
        if target.url or error.reason != "not_running":
            raise
        return tell(error.message)
    pid = now["pid"]
    is_running = None if target.url else _watch_process(pid)
    try:
        with _progress() as report:
            _wait_for_the_end(_ask_to_stop(target, client, drain), drain, report)
            while is_running and is_running():  # it holds its lock until the very end
                time.sleep(_EXIT_POLL_SECONDS)
    except KeyboardInterrupt:
        tell(f"\ngatewayd is still stopping. `{command_line(target, 'stop')}` interrupts the turns that are left.")
        sys.exit(exit_status.CANCELLED)
    return tell("gatewayd has stopped.")


def _ask_to_stop(target: Target, client: RpcClient, drain: bool) -> RpcClient:
    """The connection that it was heard on. A restart drops what it has not read."""
    try:
        client.call("gateway.stop", drain=drain)
    except Disconnected:
        with contextlib.suppress(Unreachable):
            return _ask_to_stop(target, connect_for_status(target)[0], drain)
    return client


def _wait_for_the_end(client: RpcClient, drain: bool, report: Callable[[str], None]) -> None:
    """The daemon closes the connection once its agents' processes are gone."""
    with contextlib.suppress(Disconnected):
        while drain and (now := client.call("gateway.status"))["activeRuns"]:
            waiting = now["pendingApprovals"]
            blocked = f"; {counted(waiting, 'approval')} to answer (`gatewayd approvals list`)" if waiting else ""
            report(f"Waiting for {counted(now['activeRuns'], 'turn')} to finish{blocked}")
            time.sleep(_PROGRESS_SECONDS)
        report("Ending the agents' processes")
        while True:
            client.next_notification()


def _watch_process(pid: int) -> Callable[[], bool] | None:
    try:
        process = psutil.Process(pid)
        if "serve" not in process.cmdline():  # the daemon is in another pid namespace
            return None
    except psutil.Error:
        return None

    def is_running() -> bool:
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return False

    return is_running


@contextlib.contextmanager
def _progress() -> Iterator[Callable[[str], None]]:
    """A spinner on a terminal; otherwise a line for each change."""
    if sys.stderr.isatty():
        with Console(stderr=True).status("Stopping") as spinner:
            yield spinner.update
        return
    last = None

    def report(message: str) -> None:
        nonlocal last
        if message != last:
            tell(f"{message}.")
        last = message

    yield report


@click.command()
@gateway_options
@json_option
def agents(target: Target, as_json: bool) -> None:
    """List the agents, and where each is installed."""
    result = connect(target).call("agents.list")
    if as_json:
        return print_json(result)
    rows = [
        (
            agent["id"],
            "ready" if agent["available"] else "missing",
            agent["permissions"],
            ",".join(note for note in ("default", "configured", "sandboxed") if agent[note]),
            *_whereabouts(agent),
        )
        for agent in sorted(result["agents"], key=lambda agent: (not agent["default"], not agent["available"]))
    ]
    return print_table(
        ("AGENT", "STATE", "PERMISSIONS", "NOTES", "PROGRAM, OR HOW TO INSTALL IT"), rows, "There are no agents."
    )


def _whereabouts(agent: Json) -> tuple[str | None, ...]:
    program, install = short_path(agent["path"] or agent["program"]), agent.get("install")
    if not on_terminal():
        return program, install
    return (program if agent["available"] else install or program,)


@click.command()
@gateway_options
@click.option(
    "--limit", type=click.IntRange(0, 10_000), default=20, show_default=True, help="How many settled leases to add."
)
@json_option
def leases(target: Target, limit: int, as_json: bool) -> None:
    """List the agents' process trees, live and ended."""
    result = connect(target).call("leases.list", limit=limit)
    if as_json:
        return print_json(result)
    if on_terminal():
        rows = [row for lease in result["leases"] for row in _lease_tree(lease)]
    else:
        rows = [
            (*_lease_cells(lease), lease["sessionKey"], lease["agentId"], len(lease["processes"]), lease["closeReason"])
            for lease in result["leases"]
        ]
    headers = ("LEASE", "STATE", "PID", "MEMORY", "STARTED", "AGENT AND SESSION")
    return print_table(headers, rows, "No agent has been started yet.")


def _lease_cells(lease: Json) -> tuple[object, ...]:
    memory = size(sum(process["rssBytes"] for process in lease["processes"])) if lease["processes"] else None
    return lease["leaseId"], lease["state"], lease["rootPid"], memory, when(lease["startedAt"])


def _lease_tree(lease: Json) -> Iterator[tuple[object, ...]]:
    lease_id, *cells = _lease_cells(lease)
    about = ", ".join(filter(None, (lease["agentId"], lease["closeReason"])))
    yield str(lease_id)[:_SHORT_ID], *cells, f"{about}: {lease['sessionKey'] or '(spare)'}"
    processes = {str(process["pid"]): process for process in lease["processes"]}
    parents = {pid: str(each["parentPid"]) for pid, each in processes.items()}
    parents = {pid: parent if parent in processes else "lease" for pid, parent in parents.items()}
    for pid, guide in tree({"lease": None, **parents})[1:]:
        program = "wrapper" if pid == str(lease["rootPid"]) else os.path.basename(processes[pid]["program"])
        yield None, None, pid, size(processes[pid]["rssBytes"]), None, guide + program
