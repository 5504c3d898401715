// A window on a transcript. It follows the end until the reader scrolls up, and holds a bounded number of elements.

import { arrange, button, h, paced } from "./dom.js";
import { report } from "./feedback.js";
import { messageView } from "./message-view.js";
import { PAGE } from "./transcript.js";

const FOLLOWING_WINDOW = 2 * PAGE;
const NEAR_END_PIXELS = 40;

export class TranscriptView {
  #transcript;
  #views = new Map();
  #first = null; // the oldest message on show
  #size = FOLLOWING_WINDOW;
  #following = true;
  #lastTop = 0;
  #redraw = paced(() => this.#draw());

  constructor(transcript, signal) {
    this.#transcript = transcript;
    this.earlier = button("Show earlier messages", () => this.#showEarlier().catch(report), "more");
    this.latest = button("Jump to latest", () => this.#follow(true), "latest");
    this.empty = h("p.empty", {}, "No messages yet.");
    this.list = h("div.messages");
    const column = h("div.column", {}, this.earlier, this.list, this.empty);
    const attributes = { role: "region", "aria-label": "Transcript", tabindex: 0 };
    // What the reader unfolds must not be scrolled away from under them.
    const onclick = ({ target }) => target.closest("summary, .more") && this.#pause();
    this.scroller = h("div.scroller", { ...attributes, onscroll: () => this.#onScroll() }, column);
    this.scroller.addEventListener("click", onclick, { capture: true });
    this.element = h("div.transcript", {}, this.scroller, this.latest);
    transcript.on("changed", this.#redraw);
    const resizes = new ResizeObserver(() => this.#keepPlace());
    for (const element of [this.scroller, column]) resizes.observe(element);
    signal.addEventListener("abort", () => resizes.disconnect());
    this.#draw();
  }

  jumpToEnd() {
    this.#follow(true);
  }

  get #atEnd() {
    const { scrollHeight, scrollTop, clientHeight } = this.scroller;
    return scrollHeight - scrollTop - clientHeight < NEAR_END_PIXELS;
  }

  #follow(following) {
    if (following === this.#following) return;
    this.#following = following;
    this.#size = following ? FOLLOWING_WINDOW : this.#views.size + FOLLOWING_WINDOW;
    this.#redraw();
  }

  #pause() {
    this.#follow(false);
    setTimeout(() => requestAnimationFrame(() => this.#atEnd && this.#follow(true)));
  }

  /** Only moving up leaves the end: growing content also puts the end out of view, for a moment. */
  #onScroll() {
    const top = this.scroller.scrollTop;
    if (this.#atEnd) this.#follow(true);
    else if (top < this.#lastTop) this.#follow(false);
    this.#lastTop = top;
  }

  #keepPlace() {
    if (!this.#following) return;
    this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#lastTop = this.scroller.scrollTop;
  }

  async #showEarlier() {
    const transcript = this.#transcript;
    if (transcript.messages[0] === this.#first) await transcript.loadEarlier();
    const anchor = this.list.lastElementChild;
    const top = anchor.getBoundingClientRect().top;
    this.#follow(false);
    this.#first = transcript.messages[Math.max(0, transcript.messages.indexOf(this.#first) - PAGE)];
    this.#size += PAGE;
    this.#draw();
    this.scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  #draw() {
    const { messages, loaded, hasEarlier } = this.#transcript;
    const start = Math.max(0, this.#following ? messages.length - this.#size : messages.indexOf(this.#first));
    const shown = messages.slice(start, start + this.#size);
    this.#first = shown[0];
    this.#views = new Map(shown.map((message) => [message, this.#viewOf(message)]));
    arrange(
      this.list,
      Array.from(this.#views.values(), (view) => view.element),
    );
    this.earlier.hidden = start === 0 && !hasEarlier;
    this.empty.hidden = !loaded || messages.length > 0;
    this.latest.hidden = this.#following;
    this.#keepPlace();
  }

  #viewOf(message) {
    const view = this.#views.get(message) ?? { ...messageView(message), version: null };
    if (view.version !== message.version) view.update(this.#following);
    view.version = message.version;
    return view;
  }
}
