"""Four streaming model APIs. Each function reads a request, and yields the script's reply as that API's events."""

import contextlib
import json
from http.server import BaseHTTPRequestHandler

from tests.interop.model_script import Conversation, ToolCall, new_id, reply_to


def pieces_of(reply):
    return [[reply.preface], reply] if isinstance(reply, ToolCall) and reply.preface else [reply]


def anthropic_messages(body):
    chat = Conversation(body["model"], [tool["name"] for tool in body.get("tools", [])])
    for content in (message["content"] for message in body["messages"] if message["role"] == "user"):
        for part in [{"text": content}] if isinstance(content, str) else content:
            if part.get("type") == "tool_result":
                chat.add_output(part.get("content"))
            else:
                chat.add_user([part])
    reply = reply_to(chat)
    # Naming a thread is free, or it would count towards whichever turn it happened to overlap.
    usage = {"input_tokens": 10, "output_tokens": 5} if chat.tools else {"input_tokens": 0, "output_tokens": 0}
    head = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    yield {"type": "message_start", "message": {**head, "content": [], "usage": usage}}
    for index, piece in enumerate(pieces_of(reply)):
        if isinstance(piece, ToolCall):
            block = {"type": "tool_use", "id": piece.id, "name": piece.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": json.dumps(piece.arguments)}]
        else:
            block, deltas = {"type": "text", "text": ""}, ({"type": "text_delta", "text": text} for text in piece)
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop = "tool_use" if isinstance(reply, ToolCall) else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage}
    yield {"type": "message_stop"}


def openai_chat_completions(body):
    chat = Conversation(body["model"], [tool["function"]["name"] for tool in body.get("tools", [])])
    for message in body["messages"]:
        if message["role"] == "user":
            chat.add_user(message["content"])
        elif message["role"] == "tool":
            chat.add_output(message["content"])
    reply = reply_to(chat)
    head = {"id": new_id("chatcmpl"), "object": "chat.completion.chunk", "model": body["model"]}

    def chunk(delta, finish=None):
        return {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    if isinstance(reply, ToolCall):
        function = {"name": reply.name, "arguments": json.dumps(reply.arguments)}
        yield chunk({"tool_calls": [{"index": 0, "id": reply.id, "type": "function", "function": function}]})
    else:
        yield from (chunk({"content": text}) for text in reply)
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    yield {**chunk({}, "tool_calls" if isinstance(reply, ToolCall) else "stop"), "usage": usage}
    yield "[DONE]"


def openai_responses(body):
    chat = Conversation(body["model"], [tool.get("name", tool["type"]) for tool in body.get("tools", [])])
    for entry in body["input"]:
        if entry.get("role") == "user":
            chat.add_user(entry["content"])
        elif entry.get("type") == "function_call_output":
            chat.add_output(entry["output"])
        elif entry.get("type") == "tool_search_output":
            chat.tools += [f"{space['name']}/{tool['name']}" for space in entry["tools"] for tool in space["tools"]]
            chat.add_output("")
    reply = reply_to(chat)
    response_id = new_id("resp")
    yield {"type": "response.created", "response": {"id": response_id}}
    for index, piece in enumerate(pieces_of(reply)):
        if isinstance(piece, ToolCall):
            item = {"id": new_id("fc"), "call_id": piece.id, **responses_call(piece)}
        else:
            item = {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []}
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            whole = ""
            for text in piece:
                whole += text
                yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": text}
            item["content"] = [{"type": "output_text", "text": whole}]
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    yield {"type": "response.completed", "response": {"id": response_id, "usage": usage}}


def responses_call(call):
    if call.name == "tool_search":
        return {"type": "tool_search_call", "execution": "client", "arguments": call.arguments}
    space, _, name = call.name.rpartition("/")
    return {"type": "function_call", "namespace": space or None, "name": name, "arguments": json.dumps(call.arguments)}


def gemini_generate_content(body):
    groups = body.get("tools", [])
    chat = Conversation(
        body["model"], [tool["name"] for group in groups for tool in group.get("functionDeclarations", [])]
    )
    for message in body["contents"]:
        for part in message["parts"] if message.get("role") == "user" else []:
            if "functionResponse" in part:
                chat.add_output("".join(map(str, part["functionResponse"]["response"].values())))
            else:
                chat.add_user([part])
    reply = reply_to(chat)

    def chunk(part, **extra):
        return {"candidates": [{"index": 0, "content": {"role": "model", "parts": [part]}, **extra}]}

    if isinstance(reply, ToolCall):
        yield chunk({"functionCall": {"name": reply.name, "args": reply.arguments}})
    else:
        yield from (chunk({"text": text}) for text in reply)
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    yield {**chunk({"text": ""}, finishReason="STOP"), "usageMetadata": usage}


APIS = {
    "/messages": anthropic_messages,
    "/chat/completions": openai_chat_completions,
    "/responses": openai_responses,
    ":streamGenerateContent": gemini_generate_content,
}


class ModelHandler(BaseHTTPRequestHandler):
    """HTTP/1.0, so closing the connection ends a stream. API keys are ignored."""

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        path = self.path.partition("?")[0]
        api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
        if api is None or not (api is gemini_generate_content or body.get("stream")):
            self.send_error(404, "The mock serves streaming generation only.")
            return
        body.setdefault("model", path.rpartition("/")[2].partition(":")[0])  # Gemini names it in the path
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in api(body):
            self.wfile.write(server_sent(event).encode())

    def handle(self):
        with contextlib.suppress(ConnectionError):  # the turn was cancelled or steered
            super().handle()

    def log_message(self, *_):
        pass


def server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
