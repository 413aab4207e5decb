// The page's views, in the order of their tabs. The first that the run offers is the one it opens on.
import { aboutView } from "./about_view.js";
import { answerView } from "./answer_view.js";
import { causesView, fallbacksView } from "./causes_view.js";
import { changesView } from "./changes_view.js";
import { matrixView } from "./matrix_view.js";
import { operatorsView } from "./operators_view.js";
import { run } from "./run.js";
import { kindOf } from "./status.js";

// `render(state)` gives elements. `filters` shows the filter bar, which the view applies with `cellTest`.
export const VIEWS = [
  { id: "changes", label: "What changed", render: changesView, filters: true, offered: run.extra.changes },
  { id: "answer", label: "Answer", render: answerView, offered: run.digest.answers.length > 0 },
  { id: "matrix", label: "Matrix", render: matrixView, filters: true, offered: true },
  { id: "operators", label: "Operators", render: operatorsView, filters: true, offered: run.extra.operators },
  {
    id: "causes",
    label: "Causes",
    render: causesView,
    filters: true,
    offered: run.cells.some((cell) => kindOf(cell) === "fails"),
  },
  {
    id: "fallbacks",
    label: "CPU fallbacks",
    render: fallbacksView,
    filters: true,
    offered: run.cells.some((cell) => cell.fallbacks),
  },
  { id: "about", label: "About this run", render: aboutView, offered: true },
].filter((view) => view.offered);
