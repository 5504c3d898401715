// Rows in the order in which the list shows them.

const searchTexts = new WeakMap();

function searchText(row) {
  if (!searchTexts.has(row)) {
    searchTexts.set(row, [row.label, row.title, row.key, row.agentId, row.cwd, row.activity].join("\n").toLowerCase());
  }
  return searchTexts.get(row);
}

/** The rows that have every word of the query, and their ancestors. */
function matching(rows, query) {
  const words = query.toLowerCase().split(/\s+/);
  const found = new Map();
  for (const row of rows.values()) {
    if (!words.every((word) => searchText(row).includes(word))) continue;
    for (const key of [row.key, ...row.lineage]) if (rows.has(key)) found.set(key, rows.get(key));
  }
  return found;
}

/**
 * `[{row, depth, children, expanded}]`: trees that wait for an approval first, then by their latest activity.
 * Sub-agents follow their parent, oldest first. A search looks inside collapsed rows too.
 */
export function flatten(allRows, { query, collapsed }) {
  const rows = query ? matching(allRows, query) : allRows;
  const nodes = new Map();
  for (const row of rows.values()) nodes.set(row.key, { row, children: [], waits: false, activity: 0 });
  const roots = [];
  for (const node of nodes.values()) (nodes.get(node.row.parentSessionKey)?.children ?? roots).push(node);

  function gather(root, node) {
    root.waits ||= node.row.activity === "waiting";
    root.activity = Math.max(root.activity, node.row.lastActivityAt);
    for (const child of node.children) gather(root, child);
  }
  for (const root of roots) gather(root, root);
  roots.sort((a, b) => b.waits - a.waits || b.activity - a.activity);

  const lines = [];
  function add({ row, children }, depth) {
    const expanded = Boolean(query) || !collapsed.has(row.key);
    lines.push({ row, depth, children: children.length, expanded });
    if (!expanded) return;
    for (const child of children.sort((a, b) => a.row.createdAt - b.row.createdAt)) add(child, depth + 1);
  }
  for (const root of roots) add(root, 0);
  return lines;
}
