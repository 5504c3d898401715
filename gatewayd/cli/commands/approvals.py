"""`gatewayd approvals …`."""

import click

from gatewayd.cli.commands.completion import complete_approval, complete_session
from gatewayd.cli.common import (
    answering_commands,
    command_line,
    connect,
    find_session,
    gateway_options,
    json_option,
    resolve,
)
from gatewayd.cli.display.forms import fields_of, read_answer, whole_form
from gatewayd.cli.display.questions import answer_text, is_question, option_name, option_of_kind, request_text, subject
from gatewayd.cli.display.tables import on_terminal, print_table, when
from gatewayd.cli.display.text import one_line, print_json, printable, shortened, tell
from gatewayd.client.rpc import RpcClient
from gatewayd.client.target import Target
from gatewayd.errors import GatewayError, NotFound
from gatewayd.shapes import Json

_NAME_LENGTH = 24
_APPROVAL_HELP = "APPROVAL is its id or the start of it, or a session with one waiting."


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
    waiting = result["approvals"]
    if as_json:
        print_json(result)
    elif verbose and waiting:
        click.echo("\n\n".join(_in_full(target, each) for each in waiting))
    else:
        print_table(("APPROVAL", "SESSION", "ASKED", "REQUEST"), map(_row, waiting), "Nothing is waiting.")
        if on_terminal():
            click.echo("".join(f"\n{_in_full(target, each)}\n" for each in waiting if is_question(each)), nl=False)


def _row(approval: Json) -> tuple[object, ...]:
    asked = when(approval["createdAt"]), subject(approval)
    if on_terminal():
        return approval["approvalId"], shortened(approval["name"], _NAME_LENGTH), *asked
    form = approval.get("url") or " | ".join(f"{field.name}: {field.takes}" for field in fields_of(approval))
    return approval["approvalId"], approval["key"], *asked, approval["kind"], approval["name"], form


def _in_full(target: Target, approval: Json) -> str:
    asked = request_text(approval, f"{approval['approvalId']}: {one_line(approval['name'])}")
    if not is_question(approval):
        return printable(f"{asked}\n  Options: {_options(approval)}")
    lines = [asked, whole_form(approval), f"  To answer: {answering_commands(target, approval)[0]}"]
    return printable("\n".join(filter(None, lines)))


def _options(approval: Json) -> str:
    return ", ".join(f"{one_line(each.get('optionId'))} ({option_name(each)})" for each in approval["options"])


def _answer_command(name: str, verb: str, summary: str) -> None:
    @approvals.command(name, help=f"{summary}\n\n{_APPROVAL_HELP}")
    @click.argument("approval", shell_complete=complete_approval)
    @click.option("--always", is_flag=True, help="Choose the option that the agent remembers.")
    @click.option("--option", "option_id", metavar="ID", help="Choose this one of the agent's options.")
    @gateway_options
    @json_option
    def answer(target: Target, approval: str, always: bool, option_id: str | None, as_json: bool) -> None:
        client = connect(target)
        found = _find(client, approval)
        if not is_question(found):
            option = _choose(found, verb, always, option_id)
            params, done = {"optionId": option.get("optionId")}, option_name(option)
        elif always or option_id:
            raise click.UsageError("That is a question: --always and --option are for permissions.")
        elif verb == "reject":
            params, done = {"action": "decline"}, "Declined"
        elif fields_of(found):
            raise _needs_fields(target, found)
        else:
            params, done = {"action": "accept"}, "Accepted"
        _resolve(client, found, params, f"{done}: {subject(found)}", as_json)


_answer_command("allow", "allow", "Allow a request, once.")
_answer_command("deny", "reject", "Deny a request, or decline a question.")


@approvals.command("answer", epilog=_APPROVAL_HELP)
@click.argument("approval", shell_complete=complete_approval)
@click.argument("pairs", metavar="FIELD=VALUE…", nargs=-1)
@gateway_options
@json_option
def answer_question(target: Target, approval: str, pairs: tuple[str, ...], as_json: bool) -> None:
    """Answer a question. `approvals list` shows its fields.

    Give a choice by its value, title or number. For several choices, repeat the field or use commas. A field that is
    left out gets its default.
    """
    if bare := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"{bare[0]!r} is not FIELD=VALUE. `gatewayd approvals list` shows the fields.")
    client = connect(target)
    found = _find(client, approval)
    if not is_question(found):
        allow = command_line(target, "approvals", "allow", found["approvalId"])
        raise GatewayError("not_a_question", f"That asks permission, and has no fields. To allow it: {allow}")
    try:
        content = read_answer(found, [(name, text) for name, _, text in (pair.partition("=") for pair in pairs)])
    except GatewayError as error:
        error.add_note("The question is still open.")
        raise
    if fields_of(found) and not content:  # Claude's fields are all optional, and it would take this for an answer
        raise _needs_fields(target, found)
    params = {"action": "accept", "content": None if found.get("url") else content}
    _resolve(client, found, params, f"Answered: {answer_text(content) or subject(found)}", as_json)


def _needs_fields(target: Target, question: Json) -> GatewayError:
    return GatewayError("answer_needed", f"That is a question, and needs an answer.\n{_in_full(target, question)}")


def _resolve(client: RpcClient, approval: Json, params: Json, remark: str, as_json: bool) -> None:
    result = client.call("approvals.resolve", approvalId=approval["approvalId"], **params)
    if as_json:
        print_json(result)
    else:
        tell(one_line(remark))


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
