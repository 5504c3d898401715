// The session tree. Only the rows in view are elements, so its cost does not grow with the number of sessions.

import { arrange, h, oncePerFrame, refill } from "./dom.js";
import { age, baseName, bytes, count, tokensUsed } from "./format.js";
import { sessionRoute } from "./routes.js";
import { flatten } from "./tree.js";

const ROW_PIXELS = 58;
const SPARE_ROWS = 4;
const AT_REST = new Set(["idle", "asleep"]);

export class SessionList {
  #sessions;
  #statuses;
  #lines = null; // null: to be worked out again
  #elements = new Map();
  #collapsed = new Set();
  #openKey = null;
  #cursorKey = null;
  #nextId = 0;
  #redraw = oncePerFrame(() => this.#draw());

  constructor({ sessions, statuses }) {
    this.#sessions = sessions;
    this.#statuses = statuses;
    this.search = h("input", {
      type: "search",
      placeholder: "Search sessions",
      "aria-label": "Search sessions",
      "aria-keyshortcuts": "/",
      oninput: () => this.#onSearch(),
      onkeydown: (event) => this.#onSearchKey(event),
    });
    this.canvas = h("div.canvas", { role: "none" });
    const attributes = { role: "tree", "aria-label": "Sessions", tabindex: 0 };
    const listeners = { onscroll: this.#redraw, onkeydown: (event) => this.#onKey(event) };
    this.tree = h("div.tree", { ...attributes, ...listeners }, this.canvas);
    this.summary = h("p.list-summary");
    this.element = h("nav.sidebar", {}, h("div.search", {}, this.search), this.tree, this.summary);
    sessions.on("rows", () => this.#reorder());
    statuses.on("changed", this.#redraw);
    new ResizeObserver(this.#redraw).observe(this.tree);
  }

  markOpen(key) {
    this.#openKey = key;
    this.#cursorKey = key ?? this.#cursorKey;
    this.#redraw();
  }

  get #current() {
    return (this.#lines ??= flatten(this.#sessions.rows, {
      query: this.search.value.trim(),
      collapsed: this.#collapsed,
    }));
  }

  get #cursor() {
    return Math.max(0, this.#indexOf(this.#cursorKey));
  }

  #indexOf(key) {
    return this.#current.findIndex((line) => line.row.key === key);
  }

  #reorder() {
    this.#lines = null;
    this.#redraw();
  }

  #fitCanvas() {
    this.canvas.style.height = `${this.#current.length * ROW_PIXELS}px`;
  }

  #draw() {
    const lines = this.#current;
    this.#fitCanvas();
    const first = Math.max(0, Math.floor(this.tree.scrollTop / ROW_PIXELS) - SPARE_ROWS);
    const shown = lines.slice(first, first + Math.ceil(this.tree.clientHeight / ROW_PIXELS) + 2 * SPARE_ROWS);
    const cursor = this.#cursor - first;
    const elements = shown.map((line, index) => this.#drawRow(line, first + index, index === cursor));
    this.#elements = new Map(shown.map((line, index) => [line.row.key, elements[index]]));
    arrange(this.canvas, elements);
    this.tree.setAttribute("aria-activedescendant", elements[cursor]?.id ?? "");
    this.#statuses.show(this, [...this.#elements.keys()]);
    const total = count(this.#sessions.rows.size, "session");
    const summary = this.search.value.trim() ? `${lines.length.toLocaleString("en")} of ${total}` : total;
    this.summary.textContent = this.#sessions.loaded ? summary : "Loading…";
  }

  #drawRow({ row, depth, children, expanded }, index, atCursor) {
    const onclick = (event) => (event.target.matches(".twisty") ? this.#toggle(row.key) : open(row.key));
    const element =
      this.#elements.get(row.key) ?? h("div.row", { role: "treeitem", id: `row-${this.#nextId++}`, onclick });
    element.style.cssText = `top: ${index * ROW_PIXELS}px; height: ${ROW_PIXELS}px; --depth: ${Math.min(depth, 6)}`;
    element.classList.toggle("cursor", atCursor);
    element.title = `${row.name}\n${row.cwd}`;
    element.ariaLevel = depth + 1;
    element.ariaSelected = row.key === this.#openKey;
    element.ariaExpanded = children ? expanded : null;
    const { activity } = row;
    const when = AT_REST.has(activity) ? age(row.lastActivityAt) : activity;
    const { runtime, usage } = this.#statuses.get(row.key) ?? {};
    const facts = [row.agentId, baseName(row.cwd), runtime && bytes(runtime.rssBytes), tokensUsed(usage)];
    refill(
      element,
      h("span.dot", { "data-state": activity, role: "img", "aria-label": activity }),
      h("span.name", { "data-unread": row.unread }, row.name),
      h("span.when", { "data-state": activity }, row.unread ? `unread · ${when}` : when),
      h("span.facts", {}, facts.filter(Boolean).join(" · ")),
      children > 0 && h("span.twisty", { title: count(children, "sub-agent") }, children),
    );
    return element;
  }

  #toggle(key) {
    if (!this.#collapsed.delete(key)) this.#collapsed.add(key);
    this.#reorder();
  }

  #onSearch() {
    this.tree.scrollTop = 0;
    this.#cursorKey = null;
    this.#reorder();
  }

  #onSearchKey(event) {
    if (event.key !== "ArrowDown" && event.key !== "Enter") return;
    event.preventDefault();
    this.tree.focus();
  }

  #onKey(event) {
    const index = this.#cursor;
    if (!this.#current.length || event.altKey || event.ctrlKey || event.metaKey) return;
    const { row, children, expanded } = this.#current[index];
    const page = Math.floor(this.tree.clientHeight / ROW_PIXELS);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page, End: Infinity, Home: -Infinity };
    if (event.key in steps) this.#moveTo(index + steps[event.key]);
    else if (event.key === "Enter" || event.key === " ") open(row.key);
    else if (children && event.key === (expanded ? "ArrowLeft" : "ArrowRight")) this.#toggle(row.key);
    else if (children && event.key === "ArrowRight") this.#moveTo(index + 1);
    else if (row.parentSessionKey && event.key === "ArrowLeft") this.#moveTo(this.#indexOf(row.parentSessionKey));
    else return;
    event.preventDefault();
  }

  #moveTo(wanted) {
    const index = Math.max(0, Math.min(this.#current.length - 1, wanted));
    const top = index * ROW_PIXELS;
    this.#cursorKey = this.#current[index].row.key;
    this.#fitCanvas(); // the list may have grown since it was drawn, and nothing scrolls past its end
    this.tree.scrollTop = Math.min(top, Math.max(this.tree.scrollTop, top + ROW_PIXELS - this.tree.clientHeight));
    this.#redraw();
  }
}

function open(key) {
  location.hash = sessionRoute(key);
}
