// The front page of the nightly site: what changed in each run, and the ways into its report.
import { changeGroup, comparisonFacts } from "./change_list.js";
import { el, embedded } from "./dom.js";
import { counted, moment, whole } from "./format.js";
import { addressOf } from "./state.js";
import { verdictText } from "./status.js";
import { themeButton } from "./theme.js";

const TONE_ORDER = ["bad", "doubt", "good"];

function runArticle({ name, cases, targets, system, operators, failures, changes }) {
  const into = (state, text, classes = "") =>
    el(`a.${classes}`, { href: `${name}/index.html${addressOf(state, {})}` }, text);
  const opener = (entry) =>
    entry.now
      ? into({ case: entry.case, target: entry.target }, entry.case, "case-name")
      : el("span.case-name", entry.case);
  const groups = changes.groups.map((group) => {
    const rest = group.total - group.entries.length;
    return changeGroup(group, group.entries, opener, rest > 0 && el("p", into({}, `${whole(rest)} more`)));
  });
  return el(
    "article.night-run",
    el("div.headline", el("h2", into({}, name)), verdictText(changes.verdict)),
    el(
      "nav.ways",
      { "aria-label": `Views of ${name}` },
      el(
        "span.muted",
        `${counted(cases, "case")} on ${counted(targets, "target")}${system && `, ${system}`}`,
      ),
      into({ view: "matrix" }, "Matrix"),
      operators && into({ view: "operators" }, "Operators"),
      failures && into({ view: "causes" }, "Causes"),
      el("a", { href: `${name}/results.json` }, "results.json"),
    ),
    comparisonFacts(changes),
    groups,
  );
}

function startFrontPage() {
  const { night, verdict, runs } = embedded("front");
  const gravity = (own) => TONE_ORDER.indexOf(own.changes.verdict.tone);
  const header = el(
    "header.masthead",
    el("div.brand", el("span.wordmark", "ortmatrix"), themeButton()),
    el("div.headline", el("h1", "ONNX Runtime compatibility"), verdictText(verdict)),
    el("p.muted", `What changed in the night of ${moment(night)}`),
  );
  const articles = runs.sort((a, b) => gravity(a) - gravity(b)).map(runArticle);
  document.body.append(el("div.page", header, el("main", articles)));
}

startFrontPage();
