// A session's messages: a page from `sessions.get`, then ACP updates folded into the same shape.
// Emits "changed". A message's `version` goes up whenever it changes.

import { Emitter } from "./events.js";
import { Folder, readMessage } from "./folding.js";

export const PAGE = 60;

export class Transcript extends Emitter {
  messages = [];
  #gateway;
  #key;
  #signal;
  #lastSeq = null;
  #cursor = null;
  #folder = new Folder();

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
      const answers = this.#gateway.canOperate;
      await this.#gateway.call("sessions.subscribe", { key: this.#key, afterSeq: this.#lastSeq, answers });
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
    for (const message of page.messages.toReversed().map(readMessage)) {
      const absorbed = this.#folder.addEarlier(message);
      if (absorbed) this.messages.splice(this.messages.indexOf(absorbed), 1);
      this.messages.unshift(Object.assign(message, { version: 1 }));
    }
  }

  async #loadNewest() {
    const page = await this.#gateway.call("sessions.get", { key: this.#key, limit: PAGE });
    this.messages = [];
    this.#folder = new Folder();
    for (const message of page.messages) {
      this.#folder.endMessage();
      this.#show(this.#folder.add(readMessage(message)));
    }
    this.#lastSeq = page.lastSeq;
    this.#cursor = page.nextCursor;
    this.emit("changed");
  }

  #receive({ seq, source, update }) {
    if (!this.loaded || seq <= this.#lastSeq) return;
    this.#lastSeq = seq;
    const message = this.#folder.addEntry(source, update);
    if (message) this.#show(message);
    this.emit("changed");
  }

  /** A new message, or one that has changed. Of consecutive plans only the newest is shown. */
  #show(message) {
    if (message.version === undefined) {
      if (message.kind === "plan" && this.messages.at(-1)?.kind === "plan") this.messages.pop();
      this.messages.push(message);
    }
    message.version = (message.version ?? 0) + 1;
  }
}
