// The open cell: beside the view on a wide screen, and over it on a narrow one.
import { buttonsOf } from "./cell_button.js";
import { cellDetail } from "./cell_detail.js";
import { el } from "./dom.js";
import { cellAt } from "./run.js";
import { changeState } from "./state.js";
import { isUnexpectedFailure, statusBadge } from "./status.js";

export function cellPanel() {
  const narrow = matchMedia("(max-width: 900px)");
  const dismiss = () => changeState({ case: "", target: "" }, { replace: true });
  const node = el("dialog.panel", { "aria-labelledby": "panel-title", tabindex: -1, oncancel: dismiss });
  let shown;

  addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || !node.open) return;
    event.preventDefault();
    dismiss();
  });

  function open(cell) {
    const header = el(
      "header",
      el("h2", { id: "panel-title" }, cell.case),
      el("button", { type: "button", "aria-keyshortcuts": "Escape", onclick: dismiss }, "Close"),
      el("p", el("code", cell.target)),
      el("p", statusBadge(cell), isUnexpectedFailure(cell) && el("strong.bad", " unexpected")),
    );
    node.replaceChildren(header, el("div.body", cellDetail(cell)));
    if (!node.open) node[narrow.matches ? "showModal" : "show"]();
    node.scrollTop = 0;
    node.focus();
    // The view has just become narrower, and its frame follows a moment later.
    requestAnimationFrame(() =>
      requestAnimationFrame(() =>
        buttonsOf(cell)[0]?.scrollIntoView({ block: "nearest", inline: "nearest" }),
      ),
    );
  }

  function show(state) {
    const cell = cellAt(state.case, state.target);
    for (const button of document.querySelectorAll(".opens-cell[aria-current]"))
      button.removeAttribute("aria-current");
    for (const button of cell ? buttonsOf(cell) : []) button.setAttribute("aria-current", "true");
    document.body.classList.toggle("with-panel", Boolean(cell));
    if (cell === shown) return;
    if (cell) {
      open(cell);
    } else {
      node.close();
      (buttonsOf(shown)[0] ?? document.querySelector("main")).focus();
    }
    shown = cell;
  }

  return { node, show };
}
