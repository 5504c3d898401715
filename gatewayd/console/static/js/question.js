// An agent's question as a form. The daemon checks the answer, so nothing here knows a field's limits.

import { h } from "./dom.js";
import { asText, isObject, objects, revealed } from "./format.js";

const YES_OR_NO = [
  { const: true, title: "Yes" },
  { const: false, title: "No" },
];

const shown = (value) => revealed(asText(value));

export class QuestionForm {
  #fields;

  constructor({ message, schema, url }, { readOnly, onSubmit }) {
    const required = Array.isArray(schema?.required) ? schema.required : [];
    const properties = Object.entries(isObject(schema?.properties) ? schema.properties : {});
    this.#fields = new Map(properties.map(([name, each]) => [name, field(name, each ?? {}, required.includes(name))]));
    const fields = Array.from(this.#fields.values(), (each) => each.element);
    const onsubmit = (event) => {
      event.preventDefault();
      onSubmit();
    };
    const body = h("fieldset", { disabled: readOnly }, fields, h("button", { hidden: true })); // so that Enter submits
    this.element = h("form.question", { onsubmit }, h("h3", {}, shown(message)), url && link(url), body);
  }

  /** A field that was left empty is undefined, which JSON leaves out. */
  get content() {
    if (!this.#fields.size) return undefined;
    return Object.fromEntries(Array.from(this.#fields, ([name, { read }]) => [name, read()]));
  }

  /** False if the refusal is about none of its fields. */
  showRefusal({ field: refused, message }) {
    for (const [name, { error }] of this.#fields) error.textContent = name === refused ? message : "";
    this.#fields.get(refused)?.element.querySelector("input").focus();
    return this.#fields.has(refused);
  }
}

export function answerLines(content) {
  const spelt = (value) => (Array.isArray(value) ? value.map(shown).join(", ") : shown(value));
  return Object.entries(content).map(([name, value]) => `${shown(name)}: ${spelt(value)}`);
}

function link(url) {
  const attributes = { href: url, target: "_blank", rel: "noopener noreferrer" };
  return h("p.link", {}, /^https?:\/\//i.test(url) ? h("a", attributes, shown(url)) : shown(url));
}

function field(name, schema, isRequired) {
  const title = shown(schema.title || name);
  const choices = schema.type === "boolean" ? YES_OR_NO : choicesOf(schema.type === "array" ? schema.items : schema);
  const { inputs, read } = choices.length ? choosing(schema, choices, isRequired) : typing(schema, title);
  const error = h("p.error", { role: "alert" });
  const legend = h("legend", {}, title, isRequired && h("span.muted", {}, " (required)"));
  const description = schema.description ? h("p.muted", {}, shown(schema.description)) : null;
  return { element: h("fieldset.field", {}, legend, description, inputs, error), read, error };
}

function choicesOf(schema) {
  const titled = [...objects(schema?.oneOf), ...objects(schema?.anyOf)].filter((each) => "const" in each);
  return [...titled, ...(Array.isArray(schema?.enum) ? schema.enum : []).map((value) => ({ const: value }))];
}

let groups = 0; // an agent's own names could hide the form's properties

function choosing(schema, choices, isRequired) {
  const many = schema.type === "array";
  const group = { type: many ? "checkbox" : "radio", name: `choice-${groups++}` };
  const defaults = [schema.default ?? []].flat();
  // A radio button cannot be unchecked.
  const offered = many || isRequired || defaults.length ? choices : [...choices, { title: "No answer" }];
  const isDefault = (choice) => defaults.includes(choice.const) || !("const" in choice);
  const boxes = offered.map((choice) => h("input", { ...group, checked: isDefault(choice) }));
  const inputs = offered.map(({ const: value, title, description }, index) => {
    const more = description ? h("span.muted", {}, ` ${shown(description)}`) : null;
    return h("label.choice", {}, boxes[index], h("span", {}, shown(title || value), more));
  });
  function read() {
    const chosen = offered.filter((_, index) => boxes[index].checked).map((choice) => choice.const);
    return many && (chosen.length || isRequired || defaults.length) ? chosen : chosen[0];
  }
  return { inputs, read };
}

/** Not `type="number"`, which reads as empty when it holds something else. */
function typing(schema, title) {
  const value = [schema.default].flat().map(asText).join(", ");
  const input = h("input", { "aria-label": title, autocomplete: "off", value });
  function read() {
    const text = input.value.trim();
    if (!text) return undefined;
    if (schema.type === "array") return text.split(/\s*,\s*/);
    return ["number", "integer"].includes(schema.type) && Number.isFinite(Number(text)) ? Number(text) : text;
  }
  return { inputs: input, read };
}
