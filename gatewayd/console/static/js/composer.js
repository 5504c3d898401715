// The prompt box.

import { button, h } from "./dom.js";
import { report } from "./feedback.js";

const drafts = new Map();
const touchScreen = matchMedia("(pointer: coarse)");

export class Composer {
  #gateway;
  #key;
  #onSent;
  #runId = null;
  #attempt = null;
  #sending = false;

  constructor(gateway, key, onSent) {
    this.#gateway = gateway;
    this.#key = key;
    this.#onSent = onSent;
    const listeners = { oninput: () => this.#onInput(), onkeydown: (event) => this.#onKey(event) };
    this.input = h("textarea", { rows: 1, "aria-label": "Prompt", placeholder: "Send a prompt", ...listeners });
    this.input.value = drafts.get(key) ?? "";
    this.cancel = button("Cancel turn", () => gateway.call("sessions.cancel", { runId: this.#runId }).catch(report));
    this.send = button("Send", () => this.#send(), "primary");
    this.element = h("div.composer", {}, h("div.box", {}, this.input, this.cancel, this.send));
    requestAnimationFrame(() => this.#onInput());
  }

  update(row) {
    this.#runId = row.activeRunId;
    this.cancel.hidden = !row.activeRunId;
    this.send.textContent = row.activeRunId ? "Queue" : "Send";
    this.send.disabled = this.cancel.disabled = !this.#gateway.online;
  }

  #onInput() {
    drafts.set(this.#key, this.input.value);
    this.input.style.height = "auto";
    this.input.style.height = `${this.input.scrollHeight}px`;
  }

  /** An on-screen keyboard has no Shift+Enter, so there Enter makes a new line. */
  #onKey(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing || touchScreen.matches) return;
    event.preventDefault();
    this.#send();
  }

  async #send() {
    const message = this.input.value;
    if (!message.trim() || this.#sending) return;
    // If the connection dropped before the answer, sending the same text again must not start a second turn.
    if (this.#attempt?.message !== message) this.#attempt = { message, idempotencyKey: crypto.randomUUID() };
    this.#sending = true;
    try {
      await this.#gateway.call("sessions.send", { key: this.#key, ...this.#attempt });
      this.#attempt = null;
      if (this.input.value.startsWith(message)) this.input.value = this.input.value.slice(message.length);
      this.#onInput();
      this.#onSent();
    } catch (error) {
      report(error);
    } finally {
      this.#sending = false;
    }
  }
}
