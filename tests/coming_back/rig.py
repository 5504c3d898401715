"""An editor that, as many do, drops whatever arrives outside a load or a prompt of its own."""

from tests.support.client import is_notice

QUESTION = "elicitation/create"
FORMS = {"elicitation": {"form": {}}}
SCHEMA = {
    "type": "object",
    "properties": {
        "colour": {"type": "string", "oneOf": [{"const": name, "title": name} for name in ("red", "blue")]},
        "count": {"type": "integer", "minimum": 1},
    },
    "required": ["colour"],
}
ASK = (
    f"request({QUESTION!r}, sessionId=session_id, mode='form', message='Which?', requestedSchema={SCHEMA!r})['result']"
)


class Forgetful:
    def __init__(self, client):
        self.client = client

    @property
    def shown(self):
        """Everything that came between a load or a prompt and its answer."""
        messages, open_ids = [], set()
        for was_sent, message in self.client.log:
            if was_sent and message.get("method") in ("session/load", "session/prompt"):
                open_ids.add(message["id"])
            elif not was_sent and "method" not in message:
                open_ids.discard(message["id"])
            elif not was_sent and open_ids:
                messages.append(message)
        return messages

    def requests(self, method):
        return [message for message in self.shown if message["method"] == method]

    def text(self):
        return "".join(each["content"]["text"] for each in self._chunks() if not is_notice(each))

    def notices(self):
        return [each["content"]["text"].strip() for each in self._chunks() if is_notice(each)]

    def _chunks(self):
        updates = (message["params"]["update"] for message in self.requests("session/update"))
        return [update for update in updates if update["sessionUpdate"] == "agent_message_chunk"]


async def reopened(daemon, session, transport="socket", **capabilities):
    """A new editor that has loaded the session, and what it shows."""
    editor = await daemon.editor(transport, **capabilities)
    await editor.load(session)
    return editor, Forgetful(editor)
