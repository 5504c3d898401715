"""`rpc.discover`: the method table as an OpenRPC document."""

from functools import cache

import msgspec

from gatewayd import __version__
from gatewayd.api.call import Call
from gatewayd.api.table import METHODS, Method, Params, method
from gatewayd.shapes import Json

_REFERENCE = "#/components/schemas/"


def params_schema(entry: Method) -> Json:
    schema: Json = msgspec.json.schema(entry.params)["$defs"][entry.params.__name__]
    return schema


@cache
def openrpc_document() -> Json:
    entries = sorted(METHODS.values(), key=lambda entry: entry.name)
    types = [kind for entry in entries for kind in (entry.params, entry.result)]
    schemas, components = msgspec.json.schema_components(types, ref_template=_REFERENCE + "{name}")
    methods = []
    for entry, params, result in zip(entries, schemas[::2], schemas[1::2], strict=True):
        fields = components[params["$ref"].removeprefix(_REFERENCE)]
        methods.append(
            {
                "name": entry.name,
                "summary": entry.summary,
                "paramStructure": "by-name",
                "params": sorted(
                    (
                        {"name": name, "required": name in fields["required"], "schema": schema}
                        for name, schema in fields["properties"].items()
                        if name != "_meta"
                    ),
                    key=lambda param: (not param["required"], param["name"] == "requesterSessionKey"),
                ),
                "result": {"name": "result", "schema": result},
                "x-roles": ["operator"] + ["viewer"] * (not entry.changes) + ["agent"] * entry.for_agents,
            }
        )
    info = {"title": "gatewayd", "version": __version__}
    return {"openrpc": "1.3.2", "info": info, "methods": methods, "components": {"schemas": components}}


@method("rpc.discover", changes=False, for_agents=True)
async def discover(call: Call, params: Params) -> Json:
    """These methods, as an OpenRPC document."""
    return openrpc_document()
