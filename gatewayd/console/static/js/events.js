export class Emitter extends EventTarget {
  /** Listen until `signal` aborts, or for good. */
  on(name, listener, signal) {
    this.addEventListener(name, (event) => listener(event.detail), { signal });
  }

  emit(name, detail) {
    this.dispatchEvent(new CustomEvent(name, { detail }));
  }
}

/** Run `action` at intervals while the page is in view, and when it comes back into view. */
export function poll(action, milliseconds, signal) {
  const tick = () => document.hidden || action();
  const timer = setInterval(tick, milliseconds);
  document.addEventListener("visibilitychange", tick, { signal });
  signal?.addEventListener("abort", () => clearInterval(timer));
}
