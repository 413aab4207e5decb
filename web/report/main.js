// Puts the page together, and keeps it in line with the URL.
import { el } from "./dom.js";
import { filterBar } from "./filters.js";
import { masthead } from "./masthead.js";
import { cellPanel } from "./panel.js";
import { addressOf, watchState } from "./state.js";
import { VIEWS } from "./views.js";

function startPage() {
  const tabs = VIEWS.map((view) => el("a", view.label));
  const filters = filterBar();
  const content = el("main", { tabindex: -1 });
  const panel = cellPanel();
  const page = el(
    "div.page",
    masthead(),
    el("nav.tabs", { "aria-label": "Views" }, tabs),
    filters.node,
    content,
  );
  document.body.append(page, panel.node);

  let rendered;
  watchState((state) => {
    const view = VIEWS.find(({ id }) => id === state.view) ?? VIEWS[0];
    VIEWS.forEach((other, index) => {
      tabs[index].href = addressOf({ view: other.id, page: "", case: "", target: "" });
      tabs[index].setAttribute("aria-current", other === view ? "page" : "false");
    });
    filters.node.hidden = !view.filters;
    filters.show(state);
    // Opening a cell leaves the view as it is, with its scrolling and its focus.
    const sight = addressOf({ case: "", target: "" });
    if (sight !== rendered) content.replaceChildren(el("div", view.render(state)));
    rendered = sight;
    panel.show(state);
  });

  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input[type=search], select") || filters.node.hidden)
      return;
    event.preventDefault();
    filters.node.querySelector("input").focus();
  });
}

startPage();
