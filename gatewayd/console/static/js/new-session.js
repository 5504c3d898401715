import { h } from "./dom.js";
import { dialog } from "./feedback.js";
import { sessionRoute } from "./routes.js";

const SUGGESTED_DIRECTORIES = 20;
const POLICIES = {
  "": "As configured for the agent",
  ask: "Ask every time",
  "approve-reads": "Approve reads, ask for the rest",
  "approve-all": "Approve everything",
  "deny-all": "Deny everything",
};

export async function newSession({ gateway, sessions }) {
  const { agents } = await gateway.call("agents.list");
  const recent = [...sessions.rows.values()].sort((a, b) => b.lastActivityAt - a.lastActivityAt);
  const directories = [...new Set(recent.map((row) => row.cwd))].slice(0, SUGGESTED_DIRECTORIES);
  const agentOption = ({ id, available, default: selected }) =>
    h("option", { value: id, selected, disabled: !available }, available ? id : `${id} (not installed)`);
  const policyOption = ([value, text]) => h("option", { value }, text);
  const verbatim = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
  const directory = { name: "cwd", required: true, list: "directories", placeholder: "/path/to/project" };

  dialog({
    title: "New session",
    body: [
      h("label", {}, "Directory", h("input", { ...directory, ...verbatim, value: directories[0] })),
      h(
        "datalist",
        { id: "directories" },
        directories.map((value) => h("option", { value })),
      ),
      h("label", {}, "Agent", h("select", { name: "agentId" }, agents.map(agentOption))),
      h("label", {}, "Label", h("input", { name: "label", placeholder: "Optional", ...verbatim })),
      h("label", {}, "Permissions", h("select", { name: "permissions" }, Object.entries(POLICIES).map(policyOption))),
    ],
    action: "Create",
    async submit(fields) {
      const given = Object.entries(fields).filter(([, value]) => value.trim());
      const row = await gateway.call("sessions.create", { ...Object.fromEntries(given), questions: true });
      sessions.apply([row]);
      addEventListener("hashchange", () => document.querySelector(".composer textarea")?.focus(), { once: true });
      location.hash = sessionRoute(row.key);
    },
  });
}
