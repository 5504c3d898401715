"""docs/methods.md lists what `rpc.discover` does. `python -m tests.test_method_reference` rewrites its table."""

import re
from pathlib import Path

import jsonschema

from gatewayd.api.discover import openrpc_document

PAGE = Path(__file__).parent.parent / "docs" / "methods.md"
TABLE = re.compile(r"(?<=\| method \| params \| result \| roles \| does \|\n\|---\|---\|---\|---\|---\|\n)(\|.*\n)*")


def table_rows(document):
    def names(fields, required):
        return ", ".join(f"`{name}{'' if name in required else '?'}`" for name in fields)

    for method in document["methods"]:
        params = {param["name"]: param["required"] for param in method["params"]}
        del params["requesterSessionKey"]
        reference = method["result"]["schema"].get("$ref", "").rpartition("/")[2]
        fields = document["components"]["schemas"].get(reference, {}).get("properties", {})
        result = ", ".join(
            f"`{name}`" for name in fields if "lineage" not in fields or name not in row_fields(document)
        )
        if "lineage" in fields:
            result = ", ".join(filter(None, ["a row", result]))
        required = [name for name in params if params[name]]
        cells = (
            f"`{method['name']}`",
            names(params, required),
            result,
            ", ".join(method["x-roles"]),
            method["summary"],
        )
        yield f"| {' | '.join(cells)} |\n"


def row_fields(document):
    return document["components"]["schemas"]["Row"]["properties"]


async def test_the_reference_is_what_the_daemon_reports(client):
    document = await client.call("rpc.discover")
    page = PAGE.read_text()
    assert TABLE.search(page)[0] == "".join(table_rows(document))
    assert [name for name in row_fields(document) if f"`{name}`" not in page] == []


async def test_results_fit_the_schemas_that_are_published(client):
    document = await client.call("rpc.discover")
    schemas = {method["name"]: method["result"]["schema"] for method in document["methods"]}
    key = await client.create()
    run = await client.send_to(key, "!update('tool_call', toolCallId='a', title='read'); say('done')")
    calls = {"sessions.wait": {"runId": run}, "sessions.get": {"key": key}, "sessions.status": {"key": key}}
    calls |= {name: {} for name in ("sessions.list", "gateway.status", "agents.list", "leases.list", "approvals.list")}
    for name, params in calls.items():
        jsonschema.validate(await client.call(name, **params), {**schemas[name], "components": document["components"]})


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(lambda _: "".join(table_rows(openrpc_document())), PAGE.read_text()))
