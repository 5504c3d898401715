// Building elements. Strings only ever become text nodes, so nothing here can turn them into markup.

const MIN_DRAW_INTERVAL_MS = 50;
const MAX_DRAWING_SHARE = 0.2;

/** `h("a.quiet", {href, onclick}, ...children)`. Attributes and children that are null or false are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value != null && value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat().filter((child) => child != null && child !== false));
  return element;
}

/** As `fill`, but what has not changed stays, and with it the reader's selection and focus. */
export function refill(element, ...children) {
  const next = fill(element.cloneNode(), ...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}

/** Give `parent` exactly these children, without detaching those that stay in order. */
export function arrange(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** However often the result is called, `draw` runs once before the next frame. */
export function oncePerFrame(draw) {
  let asked = false;
  return () => {
    if (asked) return;
    asked = true;
    requestAnimationFrame(() => {
      asked = false;
      draw();
    });
  };
}

/** As `oncePerFrame`, but it rests after each draw, so that drawing never starves the reading of a fast stream. */
export function paced(draw) {
  let asked = false;
  let restUntil = 0;
  const drawNext = oncePerFrame(() => {
    asked = false;
    const start = performance.now();
    draw();
    restUntil = start + Math.max(MIN_DRAW_INTERVAL_MS, (performance.now() - start) / MAX_DRAWING_SHARE);
  });
  return () => {
    if (!asked) setTimeout(drawNext, restUntil - performance.now());
    asked = true;
  };
}

export function button(label, onclick, style = "plain") {
  return h(`button.${style}`, { type: "button", onclick }, label);
}
