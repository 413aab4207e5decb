// All that the reader has chosen lives in the URL's fragment, so that any sight of the page can be linked.

const stateListeners = [];

/** `view`, `page`, each filter by its name, and `case` with `target` for the open cell. */
export function currentState() {
  return Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
}

/** The fragment after these changes. An empty value drops its key. */
export function addressOf(changes, from = currentState()) {
  const entries = Object.entries({ ...from, ...changes }).filter(([, value]) => value);
  return `#${new URLSearchParams(entries)}`.replace(/%(40|3A|2F)/g, decodeURIComponent);
}

/** With `replace`, the step is left out of the browser's history. */
export function changeState(changes, { replace = false } = {}) {
  history[replace ? "replaceState" : "pushState"](null, "", addressOf(changes));
  for (const listener of stateListeners) listener(currentState());
}

export function watchState(listener) {
  stateListeners.push(listener);
  addEventListener("hashchange", () => listener(currentState()));
  listener(currentState());
}
