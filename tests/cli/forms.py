"""Questions for the scriptable agent to ask."""

EVERY_KIND = {
    "name": {"type": "string", "title": "Name"},
    "port": {"type": "integer", "title": "Port", "minimum": 1, "maximum": 65535, "default": 8080},
    "share": {"type": "number"},
    "tls": {"type": "boolean"},
    "size": {"type": "string", "enum": ["2", "4", "8"]},
    "zones": {
        "type": "array",
        "items": {"anyOf": [{"const": "eu", "title": "Europe"}, {"const": "us", "title": "America"}]},
    },
}
LINK = {"mode": "url", "url": "http://127.0.0.1/log-in", "elicitationId": "e"}


def asking(fields=None, required=(), **request):
    """A script that asks, and says the answer as JSON."""
    form = {"mode": "form", "requestedSchema": {"type": "object", "properties": fields, "required": list(required)}}
    params = {"message": "How shall it be?", **(form if fields else {}), **request}
    return f"!import json; say(json.dumps(request('elicitation/create', sessionId=session_id, **{params!r})['result']))"
