// ACP gives a file's old and new text; this finds the lines that differ.

const CONTEXT = 3;
const MAX_TABLE_CELLS = 4_000_000;

const linesOf = (text) => (text ? text.replace(/\n$/, "").split("\n") : []);
const marked = (kind, lines) => lines.map((text) => ({ kind, text }));

/** `[{kind, text}]`, where kind is "same", "removed", "added", or "gap" for unchanged lines that are left out. */
export function diffLines(oldText, newText) {
  const [before, after] = [linesOf(oldText), linesOf(newText)];
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  while (head < shorter && before[head] === after[head]) head++;
  let tail = 0;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  return withGaps([
    ...marked("same", before.slice(0, head)),
    ...align(before.slice(head, before.length - tail), after.slice(head, after.length - tail)),
    ...marked("same", before.slice(before.length - tail)),
  ]);
}

/** By longest common subsequence. Where that would cost too much, all is removed and added: longer, but true. */
function align(before, after) {
  const lines = [];
  let [i, j] = [0, 0];
  if (before.length * after.length <= MAX_TABLE_CELLS) {
    const width = after.length + 1;
    const common = new Uint16Array((before.length + 1) * width);
    for (let a = before.length - 1; a >= 0; a--) {
      for (let b = after.length - 1; b >= 0; b--) {
        const at = a * width + b;
        common[at] = before[a] === after[b] ? common[at + width + 1] + 1 : Math.max(common[at + width], common[at + 1]);
      }
    }
    while (i < before.length && j < after.length) {
      const at = i * width + j;
      const kind = before[i] === after[j] ? "same" : common[at + width] >= common[at + 1] ? "removed" : "added";
      lines.push({ kind, text: kind === "added" ? after[j] : before[i] });
      if (kind !== "added") i++;
      if (kind !== "removed") j++;
    }
  }
  return [...lines, ...marked("removed", before.slice(i)), ...marked("added", after.slice(j))];
}

function withGaps(lines) {
  const kept = [];
  lines.forEach((line, index) => {
    const around = lines.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1);
    if (around.some(({ kind }) => kind !== "same")) kept.push(line);
    else if (kept.at(-1)?.kind !== "gap") kept.push({ kind: "gap", text: "⋯" });
  });
  return kept;
}
