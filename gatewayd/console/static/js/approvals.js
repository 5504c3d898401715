// What waits for a person, on top of every view.

import { arrange, button, fill, h, refill } from "./dom.js";
import { report } from "./feedback.js";
import { withUpdate } from "./folding.js";
import { asText } from "./format.js";
import { QuestionForm } from "./question.js";
import { sessionRoute } from "./routes.js";
import { commandOf, toolDetails, toolTitle } from "./tool-call.js";

const STEADY_MS = 700;
const RECENT_MESSAGES = 50;

class Card {
  #gateway;
  #timer;
  #described = false;
  #form;

  constructor(gateway, approval) {
    this.#gateway = gateway;
    this.approval = approval;
    this.source = h("div.source");
    this.details = h("div.tool-details");
    const choices = approval.kind === "question" ? this.#askQuestion() : this.#optionButtons();
    this.actions = h("div.actions", {}, gateway.canOperate && choices);
    this.element = h("article.approval", {}, this.source, this.details, this.actions);
    this.hold();
  }

  get place() {
    return this.actions.getBoundingClientRect().top;
  }

  describe(call) {
    const title = call.title !== commandOf(call) && h("h3", {}, toolTitle(call));
    fill(this.details, title, toolDetails(call));
    this.#described = true;
    this.hold();
  }

  #optionButtons() {
    return this.approval.options.map(({ optionId, name, kind }) =>
      button(asText(name ?? optionId), () => this.#answer({ optionId }), kind === "allow_once" ? "primary" : "plain"),
    );
  }

  /** Draws the form, and gives its buttons. */
  #askQuestion() {
    const onSubmit = () => this.#answer({ action: "accept", content: this.#form.content });
    this.#form = new QuestionForm(this.approval, { readOnly: !this.#gateway.canOperate, onSubmit });
    fill(this.details, this.#form.element);
    this.#described = true;
    return [
      button(this.approval.url ? "Accept" : "Submit", onSubmit, "primary"),
      button("Decline", () => this.#answer({ action: "decline" })),
    ];
  }

  /** Ignore taps for a moment: they were aimed at whatever was in this place before. */
  hold() {
    clearTimeout(this.#timer);
    this.#setReady(false);
    if (this.#described) this.#timer = setTimeout(() => this.#setReady(true), STEADY_MS);
  }

  #setReady(ready) {
    this.ready = ready;
    for (const choice of this.actions.children) choice.ariaDisabled = !ready; // `disabled` would drop the focus
  }

  #answer(answer) {
    if (!this.ready) return;
    this.hold();
    this.#gateway
      .call("approvals.resolve", { approvalId: this.approval.approvalId, ...answer })
      .catch((error) => this.#form?.showRefusal(error) || report(error));
  }
}

export class Approvals {
  #gateway;
  #sessions;
  #cards = new Map();

  constructor({ gateway, sessions }) {
    this.#gateway = gateway;
    this.#sessions = sessions;
    this.summary = h("summary", { "aria-live": "polite", "aria-keyshortcuts": "a" });
    this.list = h("div.cards");
    const ontoggle = () => this.#cards.forEach((card) => card.hold());
    this.element = h("details.approvals", { open: true, hidden: true, ontoggle }, this.summary, this.list);
    sessions.on("approvals", () => this.#steadily(() => this.#draw()));
    sessions.on("rows", () => this.#steadily(() => this.#drawSources()));
  }

  focus() {
    this.element.open = true;
    this.summary.focus();
  }

  /** Make a change, and hold every card whose buttons it moved. */
  #steadily(change) {
    const places = new Map(Array.from(this.#cards.values(), (card) => [card, card.place]));
    change();
    for (const card of this.#cards.values()) if (card.place !== places.get(card)) card.hold();
  }

  #draw() {
    const { approvals } = this.#sessions;
    const hadFocus = this.list.contains(document.activeElement);
    this.#cards = new Map(
      approvals.map((each) => [each.approvalId, this.#cards.get(each.approvalId) ?? this.#card(each)]),
    );
    arrange(
      this.list,
      Array.from(this.#cards.values(), (card) => card.element),
    );
    this.#drawSources();
    this.summary.textContent = `${approvals.length} waiting for approval`;
    this.element.hidden = !approvals.length;
    if (!approvals.length) this.element.open = true;
    // Never on to the next card's button, where a second Enter would answer it unread.
    if (hadFocus && !this.list.contains(document.activeElement)) this.summary.focus();
  }

  #drawSources() {
    for (const { source, approval } of this.#cards.values()) {
      const row = this.#sessions.rows.get(approval.key);
      const link = h("a", { href: sessionRoute(approval.key) }, row?.name ?? approval.name);
      refill(source, link, row && h("span.muted", {}, `${row.agentId} · ${row.cwd}`));
    }
  }

  #card(approval) {
    const card = new Card(this.#gateway, approval);
    if (approval.kind === "question") return card;
    this.#wholeCall(approval).then(
      (call) => this.#steadily(() => card.describe(call)),
      () => this.#cards.delete(approval.approvalId), // the connection is gone: start again when it is back
    );
    return card;
  }

  /** A request may name its tool call by id alone; the command or the diff is then in the transcript. */
  async #wholeCall({ key, toolCall }) {
    const page = await this.#gateway.call("sessions.get", { key, limit: RECENT_MESSAGES }).catch((error) => {
      if (error.reason === "disconnected") throw error;
      report(error);
    });
    const earlier = page?.messages.findLast((message) => message.toolCall?.toolCallId === toolCall?.toolCallId);
    return withUpdate(earlier?.toolCall, toolCall ?? {});
  }
}
