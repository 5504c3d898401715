// A connection that comes back by itself. Emits "online", "offline", "refused", and each notification by its name.

import { Emitter } from "./events.js";
import { Connection, disconnected } from "./rpc.js";

const RETRY_MS = [250, 500, 1000, 2000, 3000];
const HEARTBEAT_MS = 20_000;

export class Gateway extends Emitter {
  #token;
  #connection = null;
  #role = null;

  constructor(token) {
    super();
    this.#token = token;
  }

  get online() {
    return this.#connection !== null;
  }

  get canOperate() {
    return this.#role === "operator";
  }

  call(method, params) {
    return this.#connection?.call(method, params) ?? Promise.reject(disconnected());
  }

  /** Now if connected, and after every reconnection. */
  whenOnline(action, signal) {
    this.on("online", action, signal);
    if (this.online) action();
  }

  async run() {
    for (let failures = 0; ; failures++) {
      try {
        await this.#serve(await Connection.open(this.#token));
        failures = 0;
      } catch {
        if (await this.#tokenIsRefused()) return this.emit("refused");
      }
      this.emit("offline");
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS[failures] ?? RETRY_MS.at(-1)));
    }
  }

  async #serve(connection) {
    const closed = new Promise((resolve) => (connection.onClose = resolve));
    const heartbeat = watchForSilence(connection);
    try {
      this.#role = (await connection.call("gateway.status")).role;
      connection.onNotification = (method, params) => this.emit(method, params);
      this.#connection = connection;
      this.emit("online");
      await closed;
    } finally {
      clearInterval(heartbeat);
      connection.close();
      this.#connection = null;
    }
  }

  /** A browser hides why a WebSocket failed, so ask the one plain HTTP endpoint that checks tokens. */
  async #tokenIsRefused() {
    const request = { headers: { Authorization: `Bearer ${this.#token}` }, signal: AbortSignal.timeout(5000) };
    const response = await fetch("metrics", request).catch(() => null);
    return [401, 429].includes(response?.status);
  }
}

/** A phone that changes network is left with a socket that looks open and never answers. */
function watchForSilence(connection) {
  let answered = true;
  const note = () => (answered = true);
  return setInterval(() => {
    if (!answered) return connection.close();
    answered = false;
    connection.call("gateway.status").then(note, note);
  }, HEARTBEAT_MS);
}
