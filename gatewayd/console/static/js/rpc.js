// JSON-RPC on one WebSocket.

export class RpcError extends Error {
  constructor({ message, data }) {
    super(message);
    this.reason = data?.reason;
    this.field = data?.field;
  }
}

export const disconnected = () =>
  new RpcError({ message: "There is no connection to gatewayd.", data: { reason: "disconnected" } });

export class Connection {
  onNotification = () => {};
  onClose = () => {};
  #socket;
  #pending = new Map();
  #nextId = 0;

  /** A browser cannot set headers on a WebSocket, so the token goes as a subprotocol. */
  static open(token) {
    const url = new URL("acp", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    return new Promise((resolve, reject) => {
      const socket = new WebSocket(url, ["acp", `bearer.${token}`]);
      socket.onopen = () => resolve(new Connection(socket));
      socket.onclose = () => reject(disconnected());
    });
  }

  constructor(socket) {
    this.#socket = socket;
    socket.onmessage = (event) => this.#receive(JSON.parse(event.data));
    socket.onclose = () => this.close();
  }

  call(method, params = {}) {
    if (this.#socket.readyState !== WebSocket.OPEN) return Promise.reject(disconnected());
    const id = this.#nextId++;
    this.#socket.send(JSON.stringify({ jsonrpc: "2.0", id, method, params }));
    return new Promise((resolve, reject) => this.#pending.set(id, { resolve, reject }));
  }

  /** Does not wait for the other side, which may be gone. */
  close() {
    this.#socket.onmessage = this.#socket.onclose = null;
    this.#socket.close();
    for (const { reject } of this.#pending.values()) reject(disconnected());
    this.#pending.clear();
    this.onClose();
  }

  #receive({ id, method, params, result, error }) {
    if (method) return this.onNotification(method, params);
    const caller = this.#pending.get(id);
    this.#pending.delete(id);
    if (error) caller?.reject(new RpcError(error));
    else caller?.resolve(result);
  }
}
