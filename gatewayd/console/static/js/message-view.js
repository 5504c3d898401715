// One message of a transcript. Each kind gives `{element, update(following)}`.

import { fill, h } from "./dom.js";
import { asText, isObject } from "./format.js";
import { LongText } from "./long-text.js";
import { markdown } from "./markdown.js";
import { answerLines } from "./question.js";
import { hasDiff, toolDetails, toolTitle } from "./tool-call.js";

const STATUS_WORDS = new Map([
  ["in_progress", "running"],
  ["completed", "done"],
]);
const VERDICTS = new Map([
  ["allow_once", "allowed"],
  ["allow_always", "allowed"],
  ["reject_once", "denied"],
  ["reject_always", "denied"],
]);

export function messageView(message) {
  if (message.kind === "tool_call") return toolCall(message);
  if (message.kind === "thought") return thought(message);
  if (message.kind === "plan") return plan(message);
  return message.role === "assistant" ? answer(message) : plainText(message);
}

function plainText(message) {
  const element = h(message.role === "user" ? "div.prompt" : "div.notice");
  return { element, update: () => fill(element, message.text) };
}

function answer(message) {
  const text = new LongText();
  return { element: h("div.answer", {}, text.element), update: (following) => text.update(message.text, following) };
}

/** The body is drawn only while it is open. */
function foldable(style, summary, body, drawBody) {
  const draw = (following) => element.open && drawBody(following);
  const element = h(`details.${style}`, { ontoggle: () => draw(false) }, summary, body);
  return { element, draw };
}

function thought(message) {
  const text = new LongText();
  const preview = h("span.preview");
  const summary = h("summary", {}, h("span.label", {}, "Thought"), preview);
  const { element, draw } = foldable("thought", summary, text.element, (following) =>
    text.update(message.text, following),
  );
  function update(following) {
    preview.textContent = message.text.slice(0, 200).replaceAll("**", "");
    draw(following);
  }
  return { element, update };
}

function plan({ entries, text }) {
  const done = entries.filter((entry) => entry.status === "completed").length;
  const step = ({ status, content }) =>
    h(
      "li",
      { "data-status": asText(status) },
      h("span.mark", { role: "img", "aria-label": asText(status) }),
      asText(content),
    );
  const heading = h(
    "div.label",
    {},
    "Plan",
    entries.length > 0 && h("span.muted", {}, `${done} of ${entries.length} done`),
  );
  const body = entries.length ? h("ol", {}, entries.map(step)) : h("div.markdown", {}, markdown(text));
  return { element: h("div.plan", {}, heading, body), update() {} };
}

/** By the option's kind, since the agent may give it any name. */
function approvalMark({ outcome, option, by }) {
  const verdict = outcome === "selected" ? (VERDICTS.get(option?.kind) ?? "answered") : asText(outcome);
  return h("span.badge.verdict", { "data-state": verdict, title: by && `${verdict} by ${asText(by)}` }, verdict);
}

function toolCall(message) {
  let chosen = false; // once a person has opened or closed it, it stays that way
  const summary = h("summary", { onclick: () => (chosen = true) });
  const body = h("div.tool-details");
  const answered = () => isObject(message.approval?.content);
  const given = () => answered() && h("pre.output", {}, answerLines(message.approval.content).join("\n"));
  const { element, draw } = foldable("tool", summary, body, () => fill(body, toolDetails(message.toolCall), given()));
  function update() {
    const call = message.toolCall;
    const status = asText(call.status) || "pending";
    const isQuestion = message.approval && message.approval.approvalId === call.toolCallId; // with no call of its own
    fill(
      summary,
      h("span.label", {}, asText(call.kind).replaceAll("_", " ") || (isQuestion ? "question" : "tool")),
      h("span.title", {}, toolTitle(call)),
      message.approval && approvalMark(message.approval),
      !isQuestion && h("span.status", { "data-status": status }, STATUS_WORDS.get(status) ?? status),
    );
    if (!chosen) element.open = hasDiff(call) || answered() || (status === "failed" && !isQuestion);
    draw();
  }
  return { element, update };
}
