// Operators by runtime and provider. Every figure is a link to the cells that it counts.
import { el } from "./dom.js";
import { cellTest, isFiltered, isOfRuntime } from "./filters.js";
import { counted, whole } from "./format.js";
import { grouped, optionsText, run } from "./run.js";
import { STANDINGS, standingBadge } from "./standings.js";
import { addressOf } from "./state.js";

export function operatorsView(state) {
  const table = run.extra.operators;
  const families = table.families
    .map(([, names], index) => ({ index, targets: names.map((name) => run.targets.get(name)) }))
    .filter(({ targets }) => isOfRuntime(targets[0], state.runtime));
  const rows = operatorRows(table.rows, state);
  if (rows.length === 0 || families.length === 0)
    return el("p.empty", { role: "status" }, "No operator matches these filters.");
  const variants = grouped(table.rows, ([operator]) => operator);
  const headings = families.map(({ targets }) =>
    el(
      "th",
      { scope: "col" },
      el("span.options", targets[0].runtime),
      [targets[0].provider, optionsText(targets[0])].filter(Boolean).join(", "),
      el("span.options", targets.length > 1 ? counted(targets.length, "release") : targets[0].version),
    ),
  );
  const grid = el(
    "table.operators",
    { "aria-label": "Operators by runtimes" },
    el("thead", el("tr", el("th", { scope: "col" }, "Operator"), headings)),
    el(
      "tbody",
      !isFiltered({ ...state, runtime: "" }) && totalsRow(families),
      rows.map((row) => operatorRow(row, families, variants.get(row[0]))),
    ),
  );
  const legend = Object.entries(STANDINGS).map(([standing, { words }]) =>
    el("li", standingBadge("span", standing, {}), words),
  );
  return [
    el("ul.legend", { "aria-label": "Legend" }, legend),
    el("div.operator-frame", { tabindex: 0, role: "region", "aria-label": "Operator table" }, grid),
    el(
      "p.footnote",
      "A figure counts ONNX's node tests, and says nothing of an operator's other opsets. ",
      "An operator's name opens its opsets and types. ",
      "Tests of a function's expanded body count only under All tests. ",
      "“Since” and “broken in” speak of the releases that were run, not of those between them.",
    ),
  ];
}

/** An operator's own row, and one for each opset and type once it is the chosen one. */
function operatorRows(rows, state) {
  const found = new Set();
  for (const cell of run.cells.filter(cellTest(state))) {
    const { operator, opset, dtype, expanded } = run.cases.get(cell.case).tags ?? {};
    if (expanded) continue;
    found.add(`${operator}  `);
    if (state.operator) found.add(`${operator} ${opset} ${dtype}`);
  }
  return rows.filter((row) => found.has(row.slice(0, 3).join(" ")));
}

function figureLinks(counts, filters) {
  const links = Object.entries(counts).map(([standing, count]) => {
    const title = `${counted(count, "test")} on ${filters.on}: ${STANDINGS[standing].words}`;
    const href = addressOf({ view: "matrix", ...filters, standing }, {});
    return standingBadge("a", standing, { href, title, "aria-label": title }, whole(count));
  });
  return el("span.figures", links);
}

function totalsRow(families) {
  const cellsOf = grouped(run.cells, (cell) => cell.target);
  const totals = ({ target, version }, _, all) => {
    const own = grouped(cellsOf.get(target) ?? [], (cell) => cell.standing);
    const present = Object.keys(STANDINGS).filter((standing) => own.has(standing));
    const counts = Object.fromEntries(present.map((standing) => [standing, own.get(standing).length]));
    return el("div.stretch", all.length > 1 && el("span.when", version), figureLinks(counts, { on: target }));
  };
  return el(
    "tr.totals",
    el("th", { scope: "row" }, "All tests"),
    families.map(({ targets }) => el("td", targets.map(totals))),
  );
}

function operatorRow([operator, opset, dtype, spansOf], families, variants) {
  const opsets = [...new Set(variants.map((row) => row[1]).filter(Boolean))];
  const name = opset
    ? el("span.variant", `opset ${opset}, ${dtype}`)
    : [
        el("a", { href: addressOf({ operator, case: "", target: "" }) }, operator),
        " ",
        el("span.when", `opset\u00a0${opsets.join(", ")}`),
      ];
  const slots = families.map(({ index, targets }) =>
    el(
      "td",
      spansOf[index].map(({ label, release, counts, broke }) => {
        const on = targets.find((target) => target.version === release).target;
        return el(
          "div.stretch",
          targets.length > 1 && el(broke ? "strong.when.bad" : "span.when", label),
          figureLinks(counts, { operator, opset, dtype, on }),
        );
      }),
    ),
  );
  return el("tr", el("th", { scope: "row" }, name), slots);
}
