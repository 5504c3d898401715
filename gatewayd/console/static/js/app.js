// The frame of the page: the top bar, the shortcuts, and which view the address asks for.

import { Approvals } from "./approvals.js";
import { forgetToken } from "./credentials.js";
import { button, fill, h } from "./dom.js";
import { report } from "./feedback.js";
import { healthView } from "./health.js";
import { newSession } from "./new-session.js";
import { HEALTH, HOME, currentRoute } from "./routes.js";
import { SessionList } from "./session-list.js";
import { sessionView } from "./session-view.js";
import { Sessions } from "./sessions.js";
import { Statuses } from "./statuses.js";

export function showApp(gateway, signal) {
  const sessions = new Sessions(gateway);
  const context = { gateway, sessions, statuses: new Statuses(gateway, sessions, signal) };
  const list = new SessionList(context);
  const approvals = new Approvals(context);
  const create = () => gateway.canOperate && newSession(context).catch(report);
  const main = h("main");
  const app = h("div.app", {}, topBar(gateway, create), approvals.element, list.element, main);
  let shown = { identity: null, life: new AbortController() };

  function route() {
    const { view, key } = currentRoute();
    const row = sessions.rows.get(key);
    // A key can be deleted and used again, so the time of creation is part of what a view is about.
    const identity = JSON.stringify([view, key, row?.createdAt ?? (view !== "health" && sessions.loaded)]);
    if (identity === shown.identity) return;
    shown.life.abort();
    shown = { identity, life: new AbortController() };
    app.dataset.view = view;
    list.markOpen(key);
    if (view === "health") fill(main, healthView(context, shown.life.signal));
    else if (row) fill(main, sessionView(context, key, shown.life.signal));
    else fill(main, sessions.loaded && (key ? missing() : welcome(gateway)));
  }

  listenForShortcuts(signal, {
    "/": () => list.search.focus(),
    a: () => approvals.focus(),
    n: create,
    p: () => main.querySelector("textarea")?.focus(),
  });
  sessions.on("approvals", () => {
    document.title = sessions.approvals.length ? `(${sessions.approvals.length}) gatewayd` : "gatewayd";
  });
  sessions.on("rows", route);
  addEventListener("hashchange", route, { signal });
  signal.addEventListener("abort", () => shown.life.abort());
  fill(document.body, app);
  route();
}

function topBar(gateway, create) {
  const connection = h("span.connection", { role: "status" }, "Connecting…");
  const roleSlot = h("span");
  gateway.on("online", () => {
    fill(connection, h("span", {}, "Connected")).dataset.online = true;
    fill(roleSlot, gateway.canOperate ? button("New session", create, "primary") : h("span.badge", {}, "Read-only"));
  });
  gateway.on("offline", () => (fill(connection, h("span", {}, "Reconnecting…")).dataset.online = false));

  async function logOut() {
    forgetToken();
    await gateway.call("tokens.logout").catch(() => {}); // offline, forgetting it is all that can be done
    location.replace(location.pathname);
  }

  const logo = h("img", { src: "icon.svg", alt: "", width: 24, height: 24 });
  return h(
    "header.top",
    {},
    h("a.brand", { href: HOME, "aria-label": "gatewayd: all sessions" }, logo, h("span", {}, "gatewayd")),
    connection,
    h("a.quiet", { href: HEALTH }, "Health"),
    button("Log out", logOut, "quiet"),
    roleSlot,
  );
}

function listenForShortcuts(signal, actions) {
  function onKey(event) {
    const typing = event.target.closest("input, textarea, select, dialog");
    if (event.key === "Escape" && event.target.matches(".composer textarea")) event.target.blur();
    if (typing || event.ctrlKey || event.metaKey || event.altKey || event.repeat || !actions[event.key]) return;
    event.preventDefault();
    actions[event.key]();
  }
  addEventListener("keydown", onKey, { signal });
}

function welcome(gateway) {
  const keys = { "/": "Search", a: "Approvals", ...(gateway.canOperate && { n: "New session", p: "Prompt box" }) };
  return h(
    "section.placeholder",
    {},
    h("h1", {}, "Choose a session"),
    h("p.muted", {}, "Sessions from your editors and scripts appear in the list as they start."),
    h(
      "ul.keys",
      {},
      Object.entries(keys).map(([key, what]) => h("li", {}, h("kbd", {}, key), what)),
    ),
  );
}

function missing() {
  const back = h("a", { href: HOME }, "All sessions");
  return h(
    "section.placeholder",
    {},
    h("h1", {}, "No such session"),
    h("p.muted", {}, "It may have been deleted. ", back),
  );
}
