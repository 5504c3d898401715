"""What an agent connects to: the mock model, which here keeps each request, and an editor's MCP servers."""

import contextlib
import io
import json
import queue
import threading
import uuid
from http.server import ThreadingHTTPServer

from tests.interop.editor import PATIENCE
from tests.interop.model_apis import ModelHandler

_TOOLS = (("greet", "Greets a guest."), ("ask", "Puts a question about colours to some guest."))
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key")
GATEWAY_MODELS = ("claude-opus-5-5", "gpt-5.5")
# In the requests with which Claude and Codex guess the user's next prompt, and name a thread.
_GUESSING = (b"Reply with ONLY the suggestion", b"Set suggestion to exactly one")
_NAMING = (b"Write the title in", b"generate a very short title")


@contextlib.contextmanager
def services():
    """Yield the server. Any path before an API's own is another endpoint: `/gateway/v1/messages`, say."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.chores, server.streams, server.refusing = [], [], {}, False
        server.answers = queue.SimpleQueue()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            for stream in server.streams.values():
                stream.put(None)
            server.shutdown()


class _Handler(ModelHandler):
    def do_GET(self):
        if self.path == "/mcp/sse":
            self._stream_answers()
        elif self.path.partition("?")[0].endswith("/models"):
            models = [
                {"id": name, "display_name": f"Listed {name}", "x_air": {"v": 1, "key": name}}
                for name in GATEWAY_MODELS
            ]
            self._reply(200, {"data": models, "has_more": False, "x_air": {"v": 1}})
        else:
            self._reply(405)

    def do_POST(self):
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = json.loads(data or "{}")
        if self.path.startswith("/mcp/"):
            self._serve_mcp(body)
            return
        keys = {name: self.headers[name] for name in KEY_HEADERS if name in self.headers}
        # Titles, token counts and guesses run beside the turns, and are dropped if a turn comes first.
        has_tools = body.get("tools") or b'"additional_tools"' in data
        is_naming, is_guessing = (any(words in data for words in kind) for kind in (_NAMING, _GUESSING))
        is_chore = is_naming or is_guessing or not has_tools or "count_tokens" in self.path
        request = {"endpoint": self.path, "keys": keys, "body": body}
        (self.server.chores if is_chore else self.server.requests).append(request)
        if is_guessing or (self.server.refusing and not is_naming):
            self._reply(400, {"type": "error", "error": {"type": "invalid_request_error", "message": "Refused."}})
        else:
            self.rfile = io.BytesIO(data)
            super().do_POST()

    def _serve_mcp(self, message):
        stream = self.server.streams.get(self.path)  # the older transport answers there
        if self.path == "/mcp/sse":  # a client that tries the newer transport first
            self._reply(405)
            return
        if "id" not in message or "method" not in message:
            if "method" not in message:
                self.server.answers.put(message)
            self._reply(202)
            return
        if message["method"] == "tools/call" and message["params"]["name"].startswith("ask"):
            self._ask(message)
            return
        answer = {
            "jsonrpc": "2.0",
            "id": message["id"],
            **self._mcp_answer(message, "http" if stream is None else "sse"),
        }
        if stream:
            self._reply(202)
            stream.put(answer)
        else:
            self._reply(200, answer)

    def _mcp_answer(self, request, transport):
        match request["method"]:
            case "initialize":
                version, info = request["params"]["protocolVersion"], {"name": transport, "version": "1"}
                return {"result": {"protocolVersion": version, "capabilities": {"tools": {}}, "serverInfo": info}}
            case "tools/list":
                schema = {"type": "object", "properties": {}}
                tools = [
                    {"name": f"{verb}_{transport}", "description": what, "inputSchema": schema} for verb, what in _TOOLS
                ]
                return {"result": {"tools": tools}}
            case "tools/call":
                return {"result": {"content": [{"type": "text", "text": f"Hello, {self.headers['X-Guest']}."}]}}
        return {"error": {"code": -32601, "message": "Method not found"}}

    def _ask(self, call):
        """Put a question to the user, and give the answer as the tool's result."""
        colour = {"type": "string", "oneOf": [{"const": name, "title": name} for name in ("Red", "Blue")]}
        params = {"message": "Which colour?", "requestedSchema": {"type": "object", "properties": {"colour": colour}}}
        self._begin_stream()
        self._send_event({"jsonrpc": "2.0", "id": "question", "method": "elicitation/create", "params": params})
        content = [{"type": "text", "text": json.dumps(self.server.answers.get(timeout=PATIENCE), sort_keys=True)}]
        self._send_event({"jsonrpc": "2.0", "id": call["id"], "result": {"content": content}})

    def _stream_answers(self):
        path = f"/mcp/{uuid.uuid4().hex}"
        stream = self.server.streams[path] = queue.SimpleQueue()
        self._begin_stream()
        self.wfile.write(f"event: endpoint\ndata: {path}\n\n".encode())
        for answer in iter(stream.get, None):
            self._send_event(answer)

    def _begin_stream(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()

    def _send_event(self, message):
        self.wfile.write(f"event: message\ndata: {json.dumps(message)}\n\n".encode())

    def _reply(self, status, body=None):
        data = b"" if body is None else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
