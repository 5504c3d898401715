// Memory and usage are not in a row and are not pushed, so they are asked for: only for sessions that are on screen.

import { Emitter, poll } from "./events.js";

const REFRESH_MS = 3000;
const GATHER_MS = 150; // so that scrolling past a row costs nothing

export class Statuses extends Emitter {
  #gateway;
  #shown = new Map();
  #known = new Map();
  #fresh = new Set();
  #gathering = false;

  constructor(gateway, sessions, signal) {
    super();
    this.#gateway = gateway;
    sessions.on("rows", (rows) => this.#expire(rows.map((row) => row.key)));
    poll(() => this.#expire([...this.#fresh]), REFRESH_MS, signal);
  }

  get(key) {
    return this.#known.get(key);
  }

  /** Say which sessions one part of the page shows now. */
  show(part, keys) {
    this.#shown.set(part, keys);
    this.#fetchSoon();
  }

  #expire(keys) {
    for (const key of keys) this.#fresh.delete(key);
    this.#fetchSoon();
  }

  #fetchSoon() {
    if (this.#gathering) return;
    this.#gathering = true;
    setTimeout(() => {
      this.#gathering = false;
      for (const key of [...this.#shown.values()].flat()) if (!this.#fresh.has(key)) this.#fetch(key);
    }, GATHER_MS);
  }

  async #fetch(key) {
    this.#fresh.add(key);
    // It fails if the session or the connection is gone, and the page shows both in other ways.
    this.#known.set(key, await this.#gateway.call("sessions.status", { key }).catch(() => undefined));
    this.emit("changed");
  }
}
