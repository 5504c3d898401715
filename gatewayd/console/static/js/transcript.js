// A session's messages: a page from `sessions.get`, then ACP updates folded into the same shape.
// Emits "changed". A message's `version` goes up whenever it changes.

import { Emitter } from "./events.js";
import { asText, objects } from "./format.js";

export const PAGE = 60;
const CHUNKS = {
  user_message_chunk: { role: "user", kind: "message" },
  agent_message_chunk: { role: "assistant", kind: "message" },
  agent_thought_chunk: { role: "assistant", kind: "thought" },
};
const NOTICE = { role: "system", kind: "notice" };

export function blockText(block) {
  if (typeof block?.text === "string") return block.text;
  return `[${asText(block?.type)} ${asText(block?.uri ?? block?.resource?.uri ?? block?.mimeType).slice(0, 500)}]`;
}

/** In an update, null means "as before". */
export function withUpdate(call, update) {
  return { ...call, ...Object.fromEntries(Object.entries(update).filter(([, value]) => value != null)) };
}

export class Transcript extends Emitter {
  messages = [];
  #gateway;
  #key;
  #signal;
  #lastSeq = null;
  #cursor = null;
  #open = null; // the text message that the next chunk may belong to
  #toolCalls = new Map();

  constructor(gateway, key, signal) {
    super();
    this.#gateway = gateway;
    this.#key = key;
    this.#signal = signal;
    gateway.on("sessions.update", (entry) => entry.key === key && this.#receive(entry), signal);
    // If this fails the connection is gone, and the subscription with it.
    signal.addEventListener("abort", () => gateway.call("sessions.unsubscribe", { key }).catch(() => {}));
  }

  get loaded() {
    return this.#lastSeq !== null;
  }

  get hasEarlier() {
    return Boolean(this.#cursor);
  }

  /** On each connection. It goes on from the last entry seen, so there is no gap and no repeat. */
  async follow() {
    if (!this.loaded) await this.#loadNewest();
    if (this.#signal.aborted) return;
    try {
      await this.#gateway.call("sessions.subscribe", { key: this.#key, afterSeq: this.#lastSeq });
    } catch (error) {
      if (error.reason !== "invalid_seq") throw error;
      this.#lastSeq = null; // the journal is shorter than what was seen: restored from a backup, say
      await this.follow();
    }
  }

  async loadEarlier() {
    const cursor = this.#cursor;
    const page = await this.#gateway.call("sessions.get", { key: this.#key, limit: PAGE, cursor });
    if (cursor !== this.#cursor) return;
    this.#cursor = page.nextCursor;
    for (const message of page.messages.toReversed()) {
      // A page can end between a tool call's start, which has the title, and its later updates.
      const rest = message.toolCall && this.#toolCalls.get(message.toolCall.toolCallId);
      if (rest && !rest.toolCall.title) {
        message.toolCall = withUpdate(message.toolCall, rest.toolCall);
        this.messages.splice(this.messages.indexOf(rest), 1);
        this.#toolCalls.delete(message.toolCall.toolCallId);
      }
      if (message.toolCall && !this.#toolCalls.has(message.toolCall.toolCallId)) this.#index(message);
      this.messages.unshift(message);
    }
  }

  async #loadNewest() {
    const page = await this.#gateway.call("sessions.get", { key: this.#key, limit: PAGE });
    this.messages = [];
    this.#toolCalls.clear();
    for (const message of page.messages) this.#add(message);
    this.#lastSeq = page.lastSeq;
    this.#cursor = page.nextCursor;
    this.emit("changed");
  }

  #receive({ seq, source, update }) {
    if (!this.loaded || seq <= this.#lastSeq) return;
    this.#lastSeq = seq;
    const kind = update?.sessionUpdate;
    if (Object.hasOwn(CHUNKS, asText(kind))) this.#addChunk(update, source === "system");
    else if (kind === "tool_call" || kind === "tool_call_update") this.#addToolCall(update);
    else if (kind === "plan" || kind === "plan_update") this.#addPlan(update);
    else if (kind === "_gatewayd/turn_end") this.#open = null;
    this.emit("changed");
  }

  #addChunk(update, isNotice) {
    const { role, kind } = isNotice ? NOTICE : CHUNKS[update.sessionUpdate];
    const messageId = typeof update.messageId === "string" ? update.messageId : undefined;
    const text = blockText(update.content);
    const open = this.#open;
    if (open?.role === role && open.kind === kind && open.messageId === messageId) {
      change(open, { text: open.text + (role === "user" ? "\n" : "") + text });
    } else {
      this.#add({ role, kind, messageId, text: isNotice ? text.trim().replace(/^\[gatewayd\] /, "") : text });
    }
  }

  #addToolCall(update) {
    // Agents reuse ids from turn to turn, so a start is always a new call.
    const known = update.sessionUpdate === "tool_call_update" && this.#toolCalls.get(update.toolCallId);
    if (known) change(known, { toolCall: withUpdate(known.toolCall, update) });
    else this.#add({ role: "tool", kind: "tool_call", toolCall: update });
  }

  #addPlan({ entries, plan }) {
    this.#add({
      role: "assistant",
      kind: "plan",
      entries: objects(entries ?? plan?.entries),
      text: asText(plan?.content),
    });
  }

  #add(message) {
    if (message.kind === "plan" && this.messages.at(-1)?.kind === "plan") this.messages.pop();
    this.messages.push(message);
    this.#open = message;
    if (message.toolCall) this.#index(message);
  }

  #index(message) {
    this.#toolCalls.set(message.toolCall.toolCallId, message);
  }
}

function change(message, fields) {
  Object.assign(message, fields).version = (message.version ?? 0) + 1;
}
