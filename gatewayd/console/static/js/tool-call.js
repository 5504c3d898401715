// What a tool call does: its command, diffs and output. The transcript and the approvals both show it.

import { diffLines } from "./diff.js";
import { button, h } from "./dom.js";
import { blockText } from "./folding.js";
import { asText, count, objects, revealed } from "./format.js";

const LINES_AT_ONCE = 400;
const CHARACTERS_AT_ONCE = 20_000;
const DIFF_TAGS = { added: "ins", removed: "del", same: "div", gap: "div.gap" };

export const toolTitle = (call) => revealed(asText(call.title) || "Tool call");
export const hasDiff = (call) => objects(call.content).some((item) => item.type === "diff");

export function commandOf(call) {
  const command = call.rawInput?.command;
  if (!Array.isArray(command)) return asText(command);
  const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);
  return command.map(asText).map(quoted).join(" ");
}

export function toolDetails(call) {
  const command = commandOf(call);
  const content = objects(call.content);
  const { command: _, ...otherInput } = call.rawInput ?? {};
  const paths = objects(call.locations).map((place) => asText(place.path));
  const input = command ? otherInput : (call.rawInput ?? paths.join("\n"));
  return [
    command && preformatted("command", command),
    !hasDiff(call) && rawValue(input),
    ...content.map((item) => (item.type === "diff" ? diff(item) : output(item))),
    !content.length && rawValue(call.rawOutput),
  ].filter(Boolean);
}

function rawValue(value) {
  if (value == null || value === "") return null;
  if (typeof value !== "object") return preformatted("output", asText(value));
  const fields = Object.entries(value).map(([name, field]) => `${name}: ${asText(field)}`);
  return fields.length ? preformatted("output", fields.join("\n")) : null;
}

function output(item) {
  const text = blockText(item.content ?? item)
    .replace(/^```\w*\n([^]*)\n```\s*$/, "$1") // agents fence output for editors that show it as Markdown
    .replace(/\x1b\[[\d;]*m/g, "")
    .trimEnd();
  return text && preformatted("output", text);
}

function preformatted(style, text) {
  return inPortions(h(`pre.${style}`), revealed(text), CHARACTERS_AT_ONCE, "character", (part) => [part]);
}

function diff({ path, oldText, newText }) {
  const lines = diffLines(revealed(asText(oldText)), revealed(asText(newText)));
  const total = (kind) => lines.filter((line) => line.kind === kind).length;
  const draw = (part) => part.map(({ kind, text }) => h(DIFF_TAGS[kind], {}, text));
  const caption = h(
    "figcaption",
    {},
    h("span.path", {}, revealed(asText(path))),
    h("span.added", {}, `+${total("added")}`),
    h("span.removed", {}, `−${total("removed")}`),
  );
  return h("figure.diff", {}, caption, inPortions(h("div.lines"), lines, LINES_AT_ONCE, "line", draw));
}

/** Draws the start of `items`, and a button that says how much is left and draws the next portion. */
function inPortions(element, items, size, noun, draw) {
  element.append(...draw(items.slice(0, size)));
  if (items.length <= size) return element;
  const showMore = ({ target }) => {
    target.remove();
    inPortions(element, items.slice(size), size, noun, draw);
  };
  element.append(button(`Show more (${count(items.length - size, noun)} left)`, showMore, "more"));
  return element;
}
