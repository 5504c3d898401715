// The daemon, its runtimes, and each lease with its processes.

import { h, refill } from "./dom.js";
import { poll } from "./events.js";
import { reportUnlessOffline } from "./feedback.js";
import { age, baseName, bytes, duration } from "./format.js";
import { sessionRoute } from "./routes.js";

const REFRESH_MS = 2000;
const SETTLED_LEASES = 20;

const memoryOf = (processes) => bytes(processes.reduce((sum, process) => sum + process.rssBytes, 0));

export function healthView({ gateway, sessions }, signal) {
  const column = h("div.column");

  async function draw() {
    const [status, { leases }] = await Promise.all([
      gateway.call("gateway.status"),
      gateway.call("leases.list", { limit: SETTLED_LEASES }),
    ]);
    const owner = ({ sessionKey: key }) =>
      key ? h("a", { href: sessionRoute(key) }, sessions.nameOf(key)) : "Warm spare";
    const open = leases.filter((lease) => !lease.settledAt);
    const settled = leases.filter((lease) => lease.settledAt);
    const settledRow = (lease) => [owner(lease), lease.state, lease.closeReason ?? "", age(lease.settledAt)];
    refill(
      column,
      h("h1", {}, "Health"),
      h("p.muted", {}, describe(status)),
      figures(status, open),
      h("h2", {}, "Open leases"),
      open.length ? open.map((lease) => openLease(lease, owner(lease))) : h("p.muted", {}, "No agent is running."),
      settled.length > 0 && [
        h("h2", {}, "Recently settled"),
        h("div.panel", {}, table(["Session", "State", "Reason", "Age"], settled.map(settledRow))),
      ],
    );
  }

  const refresh = () => draw().catch(reportUnlessOffline);
  gateway.whenOnline(refresh, signal);
  poll(refresh, REFRESH_MS, signal);
  return h("section.health", { tabindex: 0, "aria-label": "Health" }, column);
}

function describe({ version, pid, startedAt, listen, stopping }) {
  const life = stopping ? "stopping" : `up ${duration(Date.now() - startedAt)}`;
  return `gatewayd ${version} · ${life} · pid ${pid} · ${listen}`;
}

function figures(status, leases) {
  const values = {
    Runtimes: `${status.runtimes} of ${status.maxRuntimes}`,
    "Agent memory": memoryOf(leases.flatMap((lease) => lease.processes)),
    "Running turns": status.activeRuns,
    "Queued turns": status.queuedRuns,
    Sessions: status.sessions.toLocaleString("en"),
    Connections: status.connections,
  };
  const figure = ([name, value]) => h("div.panel", {}, h("dt", {}, name), h("dd", {}, value));
  return h("dl.figures", {}, Object.entries(values).map(figure));
}

function openLease({ leaseId, agentId, state, processes }, owner) {
  const row = ({ program, pid, parentPid, rssBytes }) => [baseName(program), pid, parentPid, bytes(rssBytes)];
  return h(
    "article.panel.lease",
    {},
    h(
      "header",
      { title: leaseId },
      h("h3", {}, owner),
      h("span.muted", {}, `${agentId} · ${state} · ${memoryOf(processes)}`),
    ),
    table(["Program", "Pid", "Parent", "Memory"], processes.map(row)),
  );
}

function table(headings, rows) {
  const line = (tag, cells) =>
    h(
      "tr",
      {},
      cells.map((cell) => h(tag, {}, cell)),
    );
  return h(
    "table",
    {},
    h("thead", {}, line("th", headings)),
    h(
      "tbody",
      {},
      rows.map((cells) => line("td", cells)),
    ),
  );
}
