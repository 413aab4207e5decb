// How a status looks. Each has a sign and a word as well as a colour.
import { el } from "./dom.js";

export const STATUSES = {
  pass: { kind: "works", sign: "✓", short: "", meaning: "Ran, and every output is within tolerance." },
  drift: {
    kind: "works",
    sign: "≈",
    short: "drift",
    meaning: "Outside tolerance, but within the model's own measured noise.",
  },
  unjudged: { kind: "unjudged", sign: "?", short: "ran", meaning: "Ran, but the values prove nothing." },
  mismatch: { kind: "fails", sign: "≠", short: "wrong", meaning: "Wrong dtype, shape or values." },
  load_error: { kind: "fails", sign: "✕", short: "load", meaning: "The runtime refused to load the model." },
  run_error: { kind: "fails", sign: "✕", short: "run", meaning: "The runtime raised an error in the run." },
  crash: { kind: "fails", sign: "✕", short: "crash", meaning: "The process or page died." },
  timeout: { kind: "fails", sign: "✕", short: "time", meaning: "The process or page passed its deadline." },
  unavailable: {
    kind: "no-result",
    sign: "–",
    short: "n/a",
    meaning: "This machine or release cannot offer the target. It says nothing about the model.",
  },
  fault: {
    kind: "no-result",
    sign: "!",
    short: "fault",
    meaning: "ortmatrix or an install failed. It says nothing about the runtime.",
  },
};

const TONE_SIGNS = { good: "✓", doubt: "!", bad: "✕" };

export function kindOf(cell) {
  return STATUSES[cell.status].kind;
}

export function isGood(cell) {
  return ["works", "unjudged"].includes(kindOf(cell));
}

export function isUnexpectedFailure(cell) {
  return kindOf(cell) === "fails" && !cell.expected;
}

/** The classes that colour anything which stands for this cell. */
export function lookOf(cell) {
  return [kindOf(cell), cell.status, isUnexpectedFailure(cell) && "unexpected", cell.onCpu && "on-cpu"]
    .filter(Boolean)
    .join(".");
}

export function sign(text) {
  return el("span.sign", { "aria-hidden": "true" }, text);
}

export function statusWords(cell) {
  return [
    cell.status,
    kindOf(cell) === "fails" && (cell.expected ? "known failure" : "unexpected"),
    cell.onCpu && "wholly on the CPU",
  ]
    .filter(Boolean)
    .join(", ");
}

export function statusBadge(cell) {
  const words = [cell.status, cell.known && kindOf(cell) === "fails" && cell.expected && "known"];
  return el(
    `span.badge.${lookOf(cell)}`,
    sign(STATUSES[cell.status].sign),
    [...words, cell.onCpu && "wholly on the CPU"].filter(Boolean).join(" · "),
  );
}

export function verdictText({ tone, text }) {
  return el(`p.verdict.${tone}`, sign(TONE_SIGNS[tone]), text);
}
