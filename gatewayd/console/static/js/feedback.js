// Telling a person that something failed, and asking before something drastic.

import { button, h } from "./dom.js";

const TOAST_MS = 8000;

export function toast(text) {
  document.querySelector(".toast")?.remove();
  const element = h("div.toast", { role: "alert", onclick: () => element.remove() }, text);
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_MS);
}

export const report = (error) => toast(error.message);

/** For reads that start again after a reconnection anyway. */
export function reportUnlessOffline(error) {
  if (error.reason !== "disconnected") report(error);
}

/** A modal form. It closes once `submit` succeeds, and shows the error if that fails. */
export function dialog({ title, body, action, style = "primary", submit }) {
  const error = h("p.error", { role: "alert" });
  const confirm = h(`button.${style}`, {}, action);
  const actions = h(
    "div.actions",
    {},
    button("Back", () => element.close()),
    confirm,
  );
  const form = h("form", { onsubmit }, h("h2", {}, title), body, error, actions);
  const element = h("dialog", { "aria-label": title, onclose: () => element.remove() }, form);

  async function onsubmit(event) {
    event.preventDefault();
    confirm.disabled = true;
    try {
      await submit(Object.fromEntries(new FormData(form)));
      element.close();
    } catch (failure) {
      if (element.open) error.textContent = failure.message;
      else report(failure);
      confirm.disabled = false;
    }
  }

  document.body.append(element);
  element.showModal();
}
