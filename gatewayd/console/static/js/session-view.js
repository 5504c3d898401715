// One session: what it is, its transcript, and what an operator can do to it.

import { Composer } from "./composer.js";
import { button, h, refill } from "./dom.js";
import { dialog, report, reportUnlessOffline } from "./feedback.js";
import { bytes, cost, count, duration, tokensUsed } from "./format.js";
import { HOME, sessionRoute } from "./routes.js";
import { TranscriptView } from "./transcript-view.js";
import { Transcript } from "./transcript.js";

const NOTABLE_SILENCE_MS = 30_000;

export function sessionView({ gateway, sessions, statuses }, key, signal) {
  const transcript = new Transcript(gateway, key, signal);
  const view = new TranscriptView(transcript, signal);
  const composer = gateway.canOperate ? new Composer(gateway, key, () => view.jumpToEnd()) : null;
  const heading = h("div.heading");
  const facts = h("div.session-facts");
  const release = button("Continue", () => gateway.call("sessions.continue", { key }).catch(report), "primary");
  const actions =
    gateway.canOperate && h("div.actions", {}, release, button("Close", close), button("Kill", kill, "caution"));
  const back = h("a.back", { href: HOME, "aria-label": "All sessions" });
  const header = h("header.session-header", {}, back, heading, actions, facts);

  function draw() {
    const row = sessions.rows.get(key);
    if (!row) return;
    const { name, activity } = row;
    refill(heading, h("h1", {}, name), h("span.badge", { "data-state": activity, role: "status" }, activity));
    release.hidden = activity !== "held";
    refill(facts, factsOf(row, statuses.get(key) ?? {}, sessions));
    composer?.update(row);
  }

  function close() {
    dialog({
      title: `Close ${sessions.nameOf(key)}?`,
      body: h(
        "p",
        {},
        "This cancels its turns and ends its processes. The history stays, and the next prompt wakes it.",
      ),
      action: "Close session",
      submit: () => gateway.call("sessions.close", { key }),
    });
  }

  function kill() {
    const below = [...sessions.rows.values()].filter((row) => row.lineage.includes(key)).length;
    const whom = below ? `it and its ${count(below, "sub-agent")}` : "it";
    dialog({
      title: `Kill ${sessions.nameOf(key)}?`,
      body: h("p", {}, `This stops ${whom} at once, drops queued prompts and ends every process. The history stays.`),
      action: "Kill session",
      style: "danger",
      submit: () => gateway.call("sessions.kill", { key }),
    });
  }

  sessions.on("rows", draw, signal);
  statuses.on("changed", draw, signal);
  gateway.on("offline", draw, signal);
  gateway.whenOnline(() => transcript.follow().catch(reportUnlessOffline), signal);
  statuses.show("session", [key]);
  signal.addEventListener("abort", () => statuses.show("session", []));
  draw();
  return h("section.session", {}, header, view.element, composer?.element);
}

function factsOf(row, { runtime, usage, queued, silentMs }, sessions) {
  const parent = row.parentSessionKey;
  const facts = [
    row.agentId,
    row.cwd,
    parent && ["sub-agent of ", h("a", { href: sessionRoute(parent) }, sessions.nameOf(parent))],
    runtime && `${bytes(runtime.rssBytes)} in ${count(runtime.processes, "process", "processes")}`,
    tokensUsed(usage, { ofSize: true }),
    cost(usage),
    queued && `${queued} queued`,
    silentMs >= NOTABLE_SILENCE_MS && `silent for ${duration(silentMs)}`,
  ];
  const error = row.state === "error" && row.lastError && h("p.error", {}, row.lastError);
  return [...facts.filter(Boolean).map((fact) => h("span", {}, fact)), error];
}
