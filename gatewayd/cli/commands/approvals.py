"""`gatewayd approvals …`."""

import click

from gatewayd.cli.commands.completion import complete_approval, complete_session
from gatewayd.cli.common import connect, find_session, gateway_options, json_option, resolve
from gatewayd.cli.display.questions import option_name, option_of_kind, question, title_of
from gatewayd.cli.display.tables import print_table, when
from gatewayd.cli.display.text import one_line, print_json, printable, tell
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json


@click.group()
def approvals() -> None:
    """List and answer what waits for a person."""


@approvals.command("list")
@click.argument("session", required=False, shell_complete=complete_session)
@click.option("-v", "--verbose", is_flag=True, help="Show each request in full, with its command or diff.")
@gateway_options
@json_option
def list_approvals(target: Target, session: str | None, verbose: bool, as_json: bool) -> None:
    """List the waiting requests: all, or those of a session and its sub-agents."""
    client = connect(target)
    result = client.call("approvals.list", key=session and resolve(client, session))
    if as_json:
        print_json(result)
    elif verbose and result["approvals"]:
        click.echo("\n\n".join(map(_in_full, result["approvals"])))
    else:
        rows = [
            (each["approvalId"], each["key"], when(each["createdAt"]), title_of(each["toolCall"]))
            for each in result["approvals"]
        ]
        print_table(("APPROVAL", "SESSION", "ASKED", "REQUEST"), rows, "Nothing is waiting.")


def _in_full(approval: Json) -> str:
    asked = question(approval["toolCall"], f"{approval['approvalId']}: {approval['key']}")
    return printable(f"{asked}\n  Options: {_options(approval)}")


def _options(approval: Json) -> str:
    return ", ".join(f"{one_line(each.get('optionId'))} ({option_name(each)})" for each in approval["options"])


def _answer_command(name: str, verb: str, summary: str) -> None:
    @approvals.command(name, help=f"{summary}\n\nAPPROVAL is its id or the start of it, or a session with one waiting.")
    @click.argument("approval", shell_complete=complete_approval)
    @click.option("--always", is_flag=True, help="Choose the option that the agent remembers.")
    @click.option("--option", "option_id", metavar="ID", help="Choose this one of the agent's options.")
    @gateway_options
    @json_option
    def answer(target: Target, approval: str, always: bool, option_id: str | None, as_json: bool) -> None:
        client = connect(target)
        found = _find(client, approval)
        option = _choose(found, verb, always, option_id)
        result = client.call("approvals.resolve", approvalId=found["approvalId"], optionId=option.get("optionId"))
        if as_json:
            print_json(result)
        else:
            tell(f"{option_name(option)}: {one_line(title_of(found['toolCall']))}")


_answer_command("allow", "allow", "Allow a request, once.")
_answer_command("deny", "reject", "Deny a request.")


def _choose(approval: Json, verb: str, always: bool, option_id: str | None) -> Json:
    kind = f"{verb}_{'always' if always else 'once'}"
    if option_id is None:
        option = option_of_kind(approval, kind)
    else:
        fitting = (each for each in approval["options"] if str(each.get("kind")).startswith(verb))
        option = next((each for each in fitting if each.get("optionId") == option_id), None)
    if option is None:
        wanted = f"{verb} option {option_id!r}" if option_id else f"{kind} option"
        raise GatewayError(
            "unknown_option", f"The agent offers no {wanted}. For --option it has: {_options(approval)}."
        )
    return option


def _find(client: RpcClient, name: str) -> Json:
    if not name.strip():
        raise click.UsageError("APPROVAL is empty.")
    pending: list[Json] = client.call("approvals.list")["approvals"]
    if key := find_session(client, name):
        matches = [each for each in pending if each["key"] == key]
    else:
        matches = [each for each in pending if each["approvalId"].startswith((name, f"approval-{name}"))]
    if not matches:
        raise NotFound("approval_not_found", f"No approval is waiting for {name!r}; it may have been answered.")
    if len(matches) > 1:
        ids = ", ".join(each["approvalId"] for each in matches)
        raise GatewayError("ambiguous_approval", f"{name!r} could be any of {ids}; give one of those.")
    return matches[0]
