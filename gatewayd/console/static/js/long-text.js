// A growing Markdown text, drawn in pieces: a new chunk costs one piece, however long the message has become.

import { arrange, button, fill, h } from "./dom.js";
import { markdown } from "./markdown.js";

const CUT_AT_PARAGRAPH = 4000;
const CUT_ANYWHERE = 12_000;
const PIECES_SHOWN = 6;
const FENCE = /^ *(`{3,}(?!.*`)|~{3,})/;

/** Where the piece after this one starts, and the code fence that is open there. Null if this is the last. */
function nextPiece(text, { start, fence }) {
  const limit = start + CUT_ANYWHERE;
  const lines = text.slice(start, limit).split("\n");
  const unfinished = lines.pop();
  let position = start;
  for (const line of lines) {
    position += line.length + 1;
    const marker = FENCE.exec(line)?.[1];
    if (marker && !fence) fence = marker;
    else if (marker?.startsWith(fence) && line.trim() === marker) fence = "";
    const paragraphStarts = !fence && !line && /\S/.test(text.charAt(position));
    if (paragraphStarts && position - start >= CUT_AT_PARAGRAPH) return { start: position, fence };
  }
  if (text.length <= limit) return null;
  return { start: lines.length ? position : start + (unfinished.lastIndexOf(" ") + 1 || CUT_ANYWHERE), fence };
}

export class LongText {
  element = h("div.markdown");
  #text = "";
  #pieces = [{ start: 0, fence: "" }];
  #first = 0;
  #shown = PIECES_SHOWN;
  #earlier = button("Show more of this message", () => this.#showEarlier(), "more");

  /** `text` starts with the text that was given before. Unless `following`, what is on show stays. */
  update(text, following) {
    const isNew = !this.#text;
    this.#text = text;
    for (let next; (next = nextPiece(text, this.#pieces.at(-1)));) this.#pieces.push(next);
    if (following || isNew) this.#first = Math.max(0, this.#pieces.length - this.#shown);
    this.#draw();
  }

  #showEarlier() {
    this.#shown += PIECES_SHOWN;
    this.#first = Math.max(0, this.#first - PIECES_SHOWN);
    this.#draw();
  }

  #draw() {
    const elements = this.#pieces.slice(this.#first).map((piece, index) => {
      const end = this.#pieces[this.#first + index + 1]?.start ?? this.#text.length;
      if (piece.end !== end) {
        const source = (piece.fence && `${piece.fence}\n`) + this.#text.slice(piece.start, end);
        piece.element = fill(piece.element ?? h("div"), markdown(source));
        piece.end = end;
      }
      return piece.element;
    });
    arrange(this.element, this.#first ? [this.#earlier, ...elements] : elements);
  }
}
