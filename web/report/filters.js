// The search and the filters. A new filter is one more entry in FILTERS.
import { el } from "./dom.js";
import { whole } from "./format.js";
import { causeTitle, grouped, run } from "./run.js";
import { STANDINGS } from "./standings.js";
import { changeState } from "./state.js";
import { isGood, kindOf, STATUSES } from "./status.js";

export const UNRECOGNISED = "unrecognised";
const TYPING_PAUSE_MS = 120;
const STATUS_GROUPS = new Map([
  ["failed", { label: "any failure", test: (cell) => kindOf(cell) === "fails" }],
  ["cpu", { label: "wholly on the CPU", test: (cell) => cell.onCpu }],
  ["mended", { label: "no longer failing", test: (cell) => cell.known && isGood(cell) }],
]);

// `test(value, state)` gives a test of one cell. An entry with `choices` is a menu, and one without a checkbox.
const FILTERS = {
  q: { label: "Search cases, operators, errors", control: searchBox, test: searchTest },
  status: { label: "Status", choices: statusChoices, test: statusTest },
  runtime: {
    label: "Runtime",
    choices: runtimeChoices,
    test: (value) => (cell) => isOfRuntime(run.targets.get(cell.target), value),
  },
  cause: {
    label: "Cause",
    choices: causeChoices,
    test: (value) => (cell) => kindOf(cell) === "fails" && (cell.cause ?? UNRECOGNISED) === value,
  },
  unexpected: { label: "Unexpected", test: () => (cell) => !cell.expected },
  disagree: { label: "Targets disagree", test: disagreementTest },
  ...(run.extra.changes && { changed: { label: "Changed", test: () => (cell) => cell.changes } }),
  // The operator table's links set these.
  ...(run.extra.operators && {
    operator: { label: "Operator", control: chosenValue, test: tagTest("operator") },
    opset: { label: "Opset", control: chosenValue, test: tagTest("opset") },
    dtype: { label: "Type", control: chosenValue, test: tagTest("dtype") },
    on: { label: "Target", control: chosenValue, test: (value) => (cell) => cell.target === value },
    standing: {
      label: "Standing",
      control: chosenValue,
      words: (value) => STANDINGS[value]?.words,
      test: (value) => (cell) => cell.standing === value,
    },
  }),
};

export function isFiltered(state) {
  return Object.keys(FILTERS).some((name) => state[name]);
}

export function cellTest(state) {
  const tests = Object.entries(FILTERS)
    .filter(([name]) => state[name])
    .map(([name, filter]) => filter.test(state[name], state));
  return (cell) => tests.every((test) => test(cell));
}

export function isOfRuntime(target, value) {
  return !value || value === target.runtime || value === `${target.runtime}:${target.provider}`;
}

function searchTest(text) {
  const words = text.toLowerCase().split(/\s+/).filter(Boolean);
  const textOfCase = new Map();
  for (const [name, info] of run.cases) {
    textOfCase.set(name, [name, info.summary, info.operators, info.dtypes].join(" ").toLowerCase());
  }
  return (cell) => {
    const cause = cell.cause ? `${cell.cause} ${causeTitle(cell.cause)}` : "";
    const own = `${cell.target} ${cell.message} ${cell.error ?? ""} ${cause}`.toLowerCase();
    return words.every((word) => textOfCase.get(cell.case).includes(word) || own.includes(word));
  };
}

export function statusTest(value) {
  return STATUS_GROUPS.get(value)?.test ?? ((cell) => cell.status === value);
}

/** A test of an expanded function is not a test of its operator. */
function tagTest(tag) {
  return (value) => (cell) => {
    const { tags } = run.cases.get(cell.case);
    return tags?.[tag] === value && !tags.expanded;
  };
}

/** Among the runtimes chosen, the case works somewhere and fails somewhere. */
function disagreementTest(_, state) {
  const split = new Set();
  for (const [name, info] of run.cases) {
    const cells = [...info.cells.values()].filter((cell) =>
      isOfRuntime(run.targets.get(cell.target), state.runtime),
    );
    const kinds = new Set(cells.map(kindOf));
    if (kinds.has("fails") && (kinds.has("works") || kinds.has("unjudged"))) split.add(name);
  }
  return (cell) => split.has(cell.case);
}

function statusChoices() {
  const names = [...Object.keys(STATUSES), ...STATUS_GROUPS.keys()];
  return names.flatMap((value) => {
    const label = STATUS_GROUPS.get(value)?.label ?? value;
    const count = run.cells.filter(statusTest(value)).length;
    return count ? [[value, `${label} (${whole(count)})`]] : [];
  });
}

function runtimeChoices() {
  return [...grouped(run.targets.values(), (target) => target.runtime)].flatMap(([runtime, targets]) => {
    const providers = [...new Set(targets.map((target) => target.provider))];
    const each = providers.map((provider) => [`${runtime}:${provider}`, `${runtime} ${provider}`]);
    return [[runtime, runtime], ...(providers.length > 1 ? each : [])];
  });
}

function causeChoices() {
  const failures = run.cells.filter(statusTest("failed"));
  return [...grouped(failures, (cell) => cell.cause)]
    .sort((a, b) => b[1].length - a[1].length)
    .map(([id, cells]) => [id ?? UNRECOGNISED, `${causeTitle(id)} (${whole(cells.length)})`]);
}

function choose(name, value, options) {
  changeState({ [name]: value, page: "" }, options);
}

function searchBox(name, { label }) {
  let timer;
  const oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(() => {
      timer = undefined;
      choose(name, node.value, { replace: true });
    }, TYPING_PAUSE_MS);
  };
  const node = el("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    "aria-keyshortcuts": "/",
    oninput,
  });
  const show = (value) => {
    if (timer === undefined && node.value !== value) node.value = value;
  };
  return { node, show };
}

function menu(name, { label, choices }) {
  const options = [["", `${label}: any`], ...choices()].map(([value, text]) => el("option", { value }, text));
  const node = el(
    "select",
    { "aria-label": `Filter by ${name}`, onchange: () => choose(name, node.value) },
    options,
  );
  const show = (value) => {
    // A link from another run may name a choice that this run lacks. It still filters, so it must be seen.
    if (![...node.options].some((option) => option.value === value))
      node.append(el("option", { value }, value));
    node.value = value;
    node.classList.toggle("active", value !== "");
  };
  return { node, show };
}

function checkbox(name, { label }) {
  const box = el("input", { type: "checkbox", onchange: () => choose(name, box.checked ? "1" : "") });
  const show = (value) => {
    box.checked = value !== "";
  };
  return { node: el("label", box, label), show };
}

/** Seen only while a link has set it. */
function chosenValue(name, { label, words }) {
  const node = el("button.chosen", {
    type: "button",
    title: "Drop this filter",
    onclick: () => choose(name, ""),
  });
  const show = (value) => {
    node.hidden = !value;
    node.textContent = `${label}: ${words?.(value) ?? value} ✕`;
  };
  return { node, show };
}

/** Built once, so that typing keeps its focus. `show(state)` brings it into line with the URL. */
export function filterBar() {
  const controls = Object.entries(FILTERS).map(([name, filter]) => ({
    name,
    ...(filter.control ?? (filter.choices ? menu : checkbox))(name, filter),
  }));
  const onclick = () => {
    changeState(Object.fromEntries([...Object.keys(FILTERS), "page"].map((name) => [name, ""])));
    controls[0].node.focus();
  };
  const clear = el("button.quiet", { type: "button", onclick }, "Clear");
  const node = el(
    "div.filters",
    { role: "search" },
    controls.map((control) => control.node),
    clear,
  );
  const show = (state) => {
    for (const control of controls) control.show(state[control.name] ?? "");
    clear.hidden = !isFiltered(state);
  };
  return { node, show };
}
