"""One playing of the script: the editor's part, and the record of what the editor and the model were sent."""

import json
from pathlib import Path

from gatewayd.shapes import dig
from tests.interop.differential.editors import EDITORS
from tests.interop.editor import PATIENCE, REQUEST_PERMISSION, allow_once
from tests.support.waiting import until

ELICIT = "elicitation/create"


def text(words):
    return {"type": "text", "text": words}


def advertised_in(initialized):
    """Each capability in an answer to `initialize`, by its dotted path. What is false is not advertised."""

    def leaves(value, path):
        if isinstance(value, dict) and value:
            return {leaf for name, inner in value.items() for leaf in leaves(inner, (*path, name))}
        if isinstance(value, list):
            return {".".join((*path, str(name))) for name in value}
        return set() if value is False or value is None else {".".join(path)}

    methods = initialized.get("authMethods", [])
    kinds = {kind for method in methods for kind in (method.get("type"), *method.get("_meta", {})) if kind}
    about_itself = ("protocolVersion", "agentInfo", "authMethods", "agentCapabilities")
    rest = {name: value for name, value in initialized.items() if name not in about_itself}
    found = leaves({**initialized["agentCapabilities"], "authMethods": sorted(kinds)}, ()) | leaves(rest, ())
    return {path.replace("_meta.jetbrains.air.", "air.").replace("air.capabilities.", "air.") for path in found} - {""}


class Play:
    def __init__(self, routes, editor_name, *, bare):
        self.routes, self.agent, self.bare = routes, routes.agent, bare
        self.introduction = EDITORS[editor_name]
        self.cwd = routes.daemon.cwd
        self.editor = None
        self.initialized = {}
        self.threads = {}  # the script's name for each -> its id
        self.opened = {}  # the same -> the answer to `session/new`
        self._named = set()
        self._editors = []  # each connection, and how many of its messages have been taken
        self._requests_taken = 0

    def offers(self, capability):
        return capability in advertised_in(self.initialized)

    async def connect(self):
        self.editor = await self.routes.connect(bare=self.bare)
        self._editors.append([self.editor, 0])
        self.editor.handlers |= {
            REQUEST_PERMISSION: allow_once,
            ELICIT: _first_choices,
            "fs/read_text_file": lambda params: {"content": _buffer(Path(params["path"]))},
            "fs/write_text_file": _save,
        }
        self.initialized = await self.editor.call("initialize", protocolVersion=1, **self.introduction)

    async def quit(self):
        await self.routes.quit(self.editor)

    def mcp_servers(self, *transports):
        url, guest = f"{self.routes.server.url}/mcp", [{"name": "X-Guest", "value": "Ada"}]
        offered = [name for name in transports if self.offers(f"mcpCapabilities.{name}")]
        return [{"type": name, "name": name, "url": f"{url}/{name}", "headers": guest} for name in offered]

    async def new(self, name, **params):
        setup = {"cwd": str(self.cwd), "mcpServers": self.mcp_servers("http"), **params}
        self.opened[name] = await self.editor.call("session/new", **setup)
        self.threads[name] = self.opened[name]["sessionId"]
        await self.until_update("available_commands_update", name)  # each agent sends it after its answer

    async def call(self, method, thread="first", /, **params):
        return await self.editor.call(method, sessionId=self.threads[thread], **params)

    async def start(self, words, *blocks, thread="first", **params):
        prompt = [*blocks, text(words)]
        return await self.editor.start("session/prompt", sessionId=self.threads[thread], prompt=prompt, **params)

    async def turn(self, words, *blocks, **params):
        """All that the agent says in it."""
        before = len(self.editor.text())
        assert (await (await self.start(words, *blocks, **params)))["stopReason"] == "end_turn"
        answer, thread = self.editor.text()[before:], params.get("thread", "first")
        if self.agent in ("claude", "codex") and thread not in self._named:  # they name it after its first turn
            await self.until_update("session_info_update", thread, having="Mock title")
            self._named.add(thread)
        return answer

    async def use_tool(self, tool, arguments, **params):
        answer = await self.turn(f"call {tool} {json.dumps(arguments)}", **params)
        assert "done: " in answer, answer
        return answer

    async def sleep(self, thread):
        """A bare agent never does."""
        if not self.bare:
            await self.routes.put_to_sleep(self.threads[thread])

    async def agents_id_of(self, thread):
        return self.threads[thread] if self.bare else await self.routes.agents_id_of(self.threads[thread])

    async def until_update(self, kind, thread="first", having="", about=None):
        def found():
            sent = (message["params"] for message in self.editor.messages("session/update"))
            updates = (params["update"] for params in sent if params["sessionId"] == self.threads[thread])
            of_kind = (each for each in updates if each["sessionUpdate"] == kind)
            return [each for each in of_kind if having in json.dumps(each) and about in (None, each.get("toolCallId"))]

        return (await until(found, PATIENCE))[-1]

    def prompted(self):
        """Every block of every prompt so far."""
        sent = (message.get("params", {}) for editor, _ in self._editors for message in editor.sent)
        return [block for params in sent for block in params.get("prompt", [])]

    def last_request(self):
        return self.routes.server.requests[-1]

    def model_was_sent(self, words):
        return words in json.dumps(self.last_request())

    def editor_was_sent(self, words):
        return words in json.dumps(self.editor.received)

    def take(self):
        """What has been sent since the last call. An answer is given the method of its request."""
        received = []
        for entry in self._editors:
            editor, taken = entry
            methods = {sent["id"]: sent["method"] for sent in editor.sent if "method" in sent and "id" in sent}
            received += [
                message if "method" in message else {"answers": methods[message["id"]], **message}
                for message in editor.received[taken:]
            ]
            entry[1] = len(editor.received)
        requests = self.routes.server.requests[self._requests_taken :]
        self._requests_taken += len(requests)
        return {"editor": received, "model": requests}


def _buffer(path):
    return path.read_text().replace("saved", "unsaved") if path.exists() else ""


def _save(params):
    Path(params["path"]).write_text(params["content"])
    return {}


def _first_choices(params):
    fields = dig(params, "requestedSchema", "properties") or {}
    choices = {name: field["oneOf"][0]["const"] for name, field in fields.items() if field.get("oneOf")}
    return {"action": "accept", "content": choices}
