// Values as a person reads them.

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumFractionDigits: 1 });
const UNITS = { d: 86_400_000, h: 3_600_000, m: 60_000 };

/** Agents may put any JSON where ACP wants a string, or a list of objects. */
export const asText = (value) => (typeof value === "string" ? value : value == null ? "" : JSON.stringify(value));
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
export const objects = (value) => (Array.isArray(value) ? value.filter(isObject) : []);

export const count = (number, noun, plural = `${noun}s`) =>
  `${number.toLocaleString("en")} ${number === 1 ? noun : plural}`;

export function bytes(number) {
  return number >= 2 ** 30 ? `${(number / 2 ** 30).toFixed(1)} GiB` : `${Math.round(number / 2 ** 20)} MiB`;
}

export function duration(milliseconds) {
  const unit = Object.keys(UNITS).find((name) => milliseconds >= UNITS[name]);
  return unit ? `${Math.floor(milliseconds / UNITS[unit])}${unit}` : `${Math.max(0, Math.floor(milliseconds / 1000))}s`;
}

export const age = (time) => (Date.now() - time < UNITS.m ? "now" : duration(Date.now() - time));
export const baseName = (path) => path.split("/").findLast(Boolean) ?? path;

export function tokensUsed(usage, { ofSize = false } = {}) {
  if (typeof usage?.used !== "number") return null;
  const size = ofSize && typeof usage.size === "number" ? ` of ${compact.format(usage.size)}` : "";
  return `${compact.format(usage.used)}${size} tokens`;
}

export function cost(usage) {
  return typeof usage?.cost?.amount === "number"
    ? `${usage.cost.amount.toFixed(2)} ${asText(usage.cost.currency)}`
    : null;
}

/** Spell out characters that could hide or reorder part of a command or a diff. */
export function revealed(text) {
  const hidden = /[\0-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069]/g;
  const spell = (character) => `⟨U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}⟩`;
  return text.replaceAll("\r\n", "\n").replace(hidden, spell);
}
