// What changed since the baseline.
import { cellButton } from "./cell_button.js";
import { changeGroup, comparisonFacts } from "./change_list.js";
import { el } from "./dom.js";
import { cellTest, isFiltered } from "./filters.js";
import { whole } from "./format.js";
import { cellAt, run } from "./run.js";

export function changesView(state) {
  const { changes } = run.extra;
  const matches = cellTest(state);
  const isShown = (entry) => {
    const cell = entry.now && cellAt(entry.case, entry.target);
    // A removed cell has only its names left to be found by.
    return cell ? matches(cell) : !isFiltered({ ...state, q: "", changed: "" }) && isNamed(entry, state.q);
  };
  const groups = changes.groups.flatMap((group) => {
    const entries = isFiltered(state) ? group.entries.filter(isShown) : group.entries;
    const share = entries.length < group.total ? `${whole(entries.length)} of ` : "";
    return entries.length
      ? [changeGroup({ ...group, title: share + group.title, shown: entries.length }, entries, changeOpener)]
      : [];
  });
  const nothing = !changes.baseline
    ? "This is the first night. The next one is compared with it."
    : changes.groups.length
      ? "No change matches these filters."
      : "No cell changed.";
  return [comparisonFacts(changes), groups.length ? groups : el("p.empty", { role: "status" }, nothing)];
}

function isNamed(entry, text = "") {
  return `${entry.case} ${entry.target}`.toLowerCase().includes(text.toLowerCase());
}

function changeOpener(entry) {
  const cell = entry.now && cellAt(entry.case, entry.target);
  return cell ? cellButton(cell, "case-name", entry.case) : el("span.case-name", entry.case);
}
