// How updates become messages. Pure. It is a copy of gatewayd/control/transcript/folding.py, and
// tests/folding/cases.json holds the two to the same results.

import { isObject, objects } from "./format.js";

const NOTICE_PREFIX = "[gatewayd] ";
const CHUNKS = new Map([
  ["user_message_chunk", { role: "user", kind: "message" }],
  ["agent_message_chunk", { role: "assistant", kind: "message" }],
  ["agent_thought_chunk", { role: "assistant", kind: "thought" }],
]);
const PLAN_MARKS = new Map([
  ["completed", "x"],
  ["in_progress", "~"],
]);
const APPROVAL_KINDS = ["_gatewayd/approval", "_gatewayd/approval_answer"];
const APPROVAL_FIELDS = ["approvalId", "outcome", "option", "content", "by", "at"];

/** What one update, or several, give of a message. It reads like a message of `sessions.get`. */
class Part {
  body = ""; // its text; for a tool call, its command's output
  startsCall = false;

  /** `role` and `kind`, and any of `body`, `name` (its id), `call`, `startsCall`, `approval` and `entries`. */
  constructor(fields) {
    Object.assign(this, fields);
  }

  get messageId() {
    return this.call ? undefined : this.name;
  }

  get toolCall() {
    if (!this.call || !this.body) return this.call;
    const others = objects(this.call.content).filter((item) => item.type !== "terminal");
    return { ...this.call, content: [...others, { type: "content", content: { type: "text", text: this.body } }] };
  }

  get text() {
    if (!this.call) return this.body.toWellFormed();
    const { title, status, content } = this.toolCall;
    const lines = [`${spelt(firstOf(title, this.name) ?? "")} (${spelt(firstOf(status, "pending"))})`];
    for (const item of objects(content)) {
      if ("content" in item) lines.push(blockText(item.content));
      else if ("path" in item) lines.push(`[${spelt(item.type)} ${spelt(item.path)}]`);
    }
    return lines.join("\n");
  }

  append(part) {
    if (this.call) {
      this.call = { ...this.call, ...part.call };
      this.approval = firstOf(part.approval) ?? this.approval;
    } else if (this.role !== "assistant") {
      this.body += "\n"; // the chunks of a prompt or a notice are whole blocks
    }
    this.body += part.body;
  }
}

/** Takes parts in order. It keeps only what a later part may add to; the caller keeps the messages. */
export class Folder {
  #calls = new Map();
  #open = null;

  /** The message that this journal entry began or went into, if any. */
  addEntry(source, update) {
    if (source === "end") return this.endMessage();
    const part = isObject(update) && readUpdate(update, source);
    return part ? this.add(part) : undefined;
  }

  /** The message that the part went into, which is the part itself if it begins one. */
  add(part) {
    const message = this.#continuedBy(part) ?? part;
    if (message !== part) message.append(part);
    if (message.call) this.#calls.set(message.name, message);
    this.#open = message.call || message.kind === "plan" ? null : message;
    return message;
  }

  /** A message from before all the others. If it is the start of a later one, that is absorbed and returned. */
  addEarlier(message) {
    const later = this.#calls.get(message.name);
    if (!message.call || later?.startsCall) return undefined;
    if (later) message.append(later);
    this.#calls.set(message.name, message);
    return later;
  }

  /** Tool calls stay known: an update may come after its turn has ended. */
  endMessage() {
    this.#open = null;
  }

  #continuedBy(part) {
    // Agents reuse ids from turn to turn, so a start is always a new call.
    if (part.call) return part.startsCall ? null : this.#calls.get(part.name);
    const open = this.#open;
    return open?.role === part.role && open.kind === part.kind && open.name === part.name ? open : null;
  }
}

/** One of `sessions.get`, so that live updates can go on with it. */
export function readMessage({ role, kind, text, messageId, toolCall, approval, entries = [] }) {
  if (kind === "tool_call") return callPart(toolCall, { startsCall: true, approval });
  return new Part({ role, kind, body: text, name: messageId, entries });
}

function readUpdate(update, source) {
  const kind = update.sessionUpdate;
  if (CHUNKS.has(kind)) {
    const body = blockText(update.content);
    const name = typeof update.messageId === "string" ? update.messageId : undefined;
    if (source !== "system") return new Part({ ...CHUNKS.get(kind), body, name });
    return new Part({ role: "system", kind: "notice", body: withoutPrefix(body.trim()), name });
  }
  if (kind === "tool_call" || kind === "tool_call_update") {
    return callPart(update, { startsCall: kind === "tool_call", body: terminalOutput(update) });
  }
  if (kind === "plan" || kind === "plan_update") {
    const entries = objects(firstOf(update.entries, update.plan?.entries));
    const lines = entries.map((step) => `- [${PLAN_MARKS.get(step.status) ?? " "}] ${spelt(step.content)}`);
    const body = lines.join("\n") || spelt(firstOf(update.plan?.content) ?? "");
    return new Part({ role: "assistant", kind: "plan", body, entries });
  }
  if (APPROVAL_KINDS.includes(kind) && source === "system") {
    const approval = Object.fromEntries(Object.entries(update).filter(([name]) => APPROVAL_FIELDS.includes(name)));
    const part = callPart(isObject(update.toolCall) ? update.toolCall : {}, { approval });
    part.startsCall = kind === APPROVAL_KINDS[0] && part.name === update.approvalId; // a question on its own
    return part;
  }
  return null;
}

function callPart({ sessionUpdate: _, ...fields }, more) {
  const call = withUpdate({}, fields);
  return new Part({ role: "tool", kind: "tool_call", name: spelt(call.toolCallId), call, ...more });
}

/** In an update of a tool call, null means "as before". */
export function withUpdate(call, update) {
  return { ...call, ...Object.fromEntries(Object.entries(update).filter(([, value]) => value != null)) };
}

export function blockText(block) {
  if (typeof block?.text === "string") return block.text;
  const name = spelt(firstOf(block?.uri, block?.resource?.uri, block?.mimeType) ?? "");
  return `[${spelt(block?.type)} ${name.match(/^.{0,500}/su)[0]}]`;
}

/** Codex, and Claude for Zed, send a command's output in pieces beside a `terminal` item. */
function terminalOutput({ _meta: meta }) {
  const pieces = [meta?.terminal_output?.data, meta?.terminal_output_delta?.data];
  return pieces.filter((piece) => typeof piece === "string").join("");
}

const withoutPrefix = (text) => (text.startsWith(NOTICE_PREFIX) ? text.slice(NOTICE_PREFIX.length) : text);

/** Python's `or`, to which an empty list or object is false. */
const firstOf = (...values) =>
  values.find((value) => value && (typeof value !== "object" || Object.keys(value).length));

/** Python's `str`, short of its escapes, so that a value of the wrong type reads the same live as reloaded. */
function spelt(value) {
  const inner = (item) => (typeof item === "string" ? `'${item}'` : spelt(item));
  if (value == null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  if (Array.isArray(value)) return `[${value.map(inner).join(", ")}]`;
  if (!isObject(value)) return String(value);
  const members = Object.entries(value).map((member) => member.map(inner).join(": "));
  return `{${members.join(", ")}}`;
}
