import { logInWithToken } from "./credentials.js";
import { fill, h } from "./dom.js";

export function showLogin(problem = "") {
  const token = h("input", { type: "password", required: true, autocomplete: "off", placeholder: "gwd_…" });
  const error = h("p.error", { role: "alert" }, problem);

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await logInWithToken(token.value.trim());
      location.reload();
    } catch {
      error.textContent = "gatewayd did not accept that token, or is not running.";
    }
  }

  const form = h(
    "form",
    { onsubmit },
    h("img", { src: "icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", {}, "Log in to gatewayd"),
    h("p.muted", {}, "Run ", h("code", {}, "gatewayd console"), " for a link that logs you in, or paste a token."),
    h("label", {}, "Token", token),
    error,
    h("button.primary", {}, "Log in"),
  );
  document.title = "gatewayd";
  fill(document.body, h("main.login", {}, form));
  token.focus();
}
