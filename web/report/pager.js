// Long tables are shown a page at a time, which keeps the browser's own find, scrolling and printing working.
import { el } from "./dom.js";
import { whole } from "./format.js";
import { changeState } from "./state.js";

/** The items of the page in the URL, else of the page that holds `fallbackIndex`; and the controls. */
export function paged(items, size, state, noun, fallbackIndex = 0) {
  const last = Math.max(1, Math.ceil(items.length / size));
  const asked = Number.parseInt(state.page, 10) || Math.floor(fallbackIndex / size) + 1;
  const page = Math.min(last, Math.max(1, asked));
  const start = (page - 1) * size;
  const shown = items.slice(start, start + size);
  const step = (label, to) => {
    const possible = to >= 1 && to <= last && to !== page;
    const onclick = () => {
      if (!possible) return;
      changeState({ page: String(to) });
      document.querySelector(`.pager [data-step="${label}"]`).focus();
    };
    // Not `disabled`, which would drop the focus on reaching the last page.
    return el("button", { type: "button", "data-step": label, "aria-disabled": !possible, onclick }, label);
  };
  const controls = (place) =>
    last > 1 &&
    el(
      "nav.pager",
      { "aria-label": `Pages, ${place}` },
      el("span", `${noun} ${whole(start + 1)} to ${whole(start + shown.length)} of ${whole(items.length)}`),
      step("First", 1),
      step("Previous", page - 1),
      step("Next", page + 1),
      step("Last", last),
    );
  return { shown, above: controls("top"), below: controls("bottom") };
}
