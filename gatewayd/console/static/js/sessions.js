// A live copy of every session's row, and of the approvals that wait. Emits "rows" and "approvals".

import { Emitter } from "./events.js";
import { reportUnlessOffline } from "./feedback.js";

const FIRST_PAGE = 100; // enough to fill the screen while the rest is on its way
const PAGE = 1000;

export class Sessions extends Emitter {
  rows = new Map();
  approvals = [];
  loaded = false;
  #gateway;
  #unconfirmed = new Set();

  constructor(gateway) {
    super();
    this.#gateway = gateway;
    gateway.on("sessions.changed", ({ sessions, deleted }) => this.apply(sessions, deleted));
    gateway.on("approvals.changed", (list) => this.#setApprovals(list));
    gateway.whenOnline(() => this.#load().catch(reportUnlessOffline));
  }

  nameOf(key) {
    return this.rows.get(key)?.name ?? key;
  }

  apply(rows, deleted = []) {
    for (const key of deleted) this.rows.delete(key);
    for (const row of rows) {
      this.rows.set(row.key, row);
      this.#unconfirmed.delete(row.key);
    }
    this.emit("rows", rows);
  }

  /** Subscribing comes first, so that a change is either in a page or in a notification. */
  async #load() {
    const gateway = this.#gateway;
    this.#unconfirmed = new Set(this.rows.keys());
    await gateway.call("sessions.subscribe");
    this.#setApprovals(await gateway.call("approvals.list"));
    let cursor;
    do {
      const page = await gateway.call("sessions.list", { cursor, limit: cursor ? PAGE : FIRST_PAGE });
      this.apply(page.sessions);
      cursor = page.nextCursor;
    } while (cursor);
    this.loaded = true;
    this.apply([], this.#unconfirmed);
  }

  #setApprovals({ approvals }) {
    this.approvals = approvals;
    this.emit("approvals");
  }
}
