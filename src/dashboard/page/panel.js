// @ts-check
// The side panel: what needs attention, or all about one unit.

import { ago, byUrgency, el, fullName, key, link, mark, rank, replace, shortRevision } from "./common.js";

/**
 * @typedef {import("./common.js").Unit} Unit
 * @typedef {import("./common.js").Branch} Branch
 * @typedef {import("./common.js").Details} Details
 * @typedef {import("./common.js").Content} Content
 */

const ROWS_SHOWN = 50;
/** More healthy objects than this are folded by kind. */
const MOST_UNFOLDED = 12;
/** What the user has opened or closed, which outlasts an update. @type {Map<string, boolean>} */
const folds = new Map();

/** @param {HTMLElement} parent @param {Unit[]} units */
export function drawSummary(parent, units) {
  const sorted = [...units].sort(byUrgency);
  /** @param {string} title @param {Unit[]} found @param {(unit: Unit) => string} text */
  const list = (title, found, text) =>
    found.length > 0 &&
    section(
      title,
      found.length,
      ...found.slice(0, ROWS_SHOWN).map((unit) =>
        link("a.entry", unit, mark(unit.state), el("b", unit.name), el("span.faint", `${unit.kind} · ${unit.namespace}`), el("span.excerpt", text(unit))),
      ),
      found.length > ROWS_SHOWN && el("p.faint", `and ${found.length - ROWS_SHOWN} more`),
    );
  /** @param {...string} states */
  const being = (...states) => sorted.filter((unit) => states.includes(unit.state));
  /** @param {Unit} unit */
  const message = (unit) => unit.message;
  const lists = [
    list("Failing", being("Failed"), message),
    list("Deletions held", sorted.filter((unit) => unit.hold), (unit) => unit.hold?.groups.flatMap((it) => it.objects).join(", ") ?? ""),
    list("At work", being("Progressing", "Terminating"), message),
    list("Waiting for others", being("Blocked"), message),
    list("Notices", sorted.filter((unit) => unit.notices.length), (unit) => unit.notices.join(" ")),
    list("Suspended", being("Suspended"), () => ""),
  ];
  const calm = el("div.calm", mark("Ready"), el("h1", "All Ready"), el("p.faint", "Choose anything to see its objects, history and events."));
  replace(parent, lists.some(Boolean) ? lists : [units.length > 0 && calm]);
}

/** @param {HTMLElement} parent @param {string} text */
export function drawNotice(parent, text) {
  replace(parent, [closer(), el("p.empty", text)]);
}

/** @param {HTMLElement} parent @param {Details} details */
export function drawDetails(parent, { unit, why, tree, history, events, problem }) {
  const runs = history.map((run) => {
    const isSuccess = run.lastReconciledStatus === "ReconciliationSucceeded";
    const outcome = (isSuccess ? "Succeeded" : run.lastReconciledStatus) + times(run.totalReconciliations);
    return el("div.row", mark(isSuccess ? "Ready" : "Failed"), el("code", shortRevision(run.metadata?.revision ?? "")), el("span.faint", outcome), ago(run.lastReconciled));
  });
  const occurrences = events.map((event) =>
    el("div.event", el("div.row", el(event.isWarning ? "b.warning" : "b", event.reason), el("span.faint", times(event.count)), ago(event.time)), el("div.message", event.message)),
  );
  replace(parent, [
    closer(),
    el("div.faint", `${unit.kind} · ${unit.namespace}`),
    el("h1", unit.name),
    el("div.row", el(`span.pill.${unit.state}`, unit.state), unit.state === "Failed" && el("span.faint", unit.reason), ago(unit.changed)),
    explanation(why),
    unit.hold && held(unit, unit.hold),
    facts(unit),
    tree.children.length > 0 && section("Objects", tree.children.length, ...branches(tree.children, key(unit))),
    runs.length > 0 && section("History", runs.length, ...runs),
    (problem || events.length > 0) && section("Events", events.length, problem && el("p.faint", problem), ...occurrences),
  ]);
}

function closer() {
  const element = el("a.close", "✕");
  element.setAttribute("href", "#");
  element.ariaLabel = "Close";
  return element;
}

/** @param {number} count */
const times = (count) => (count > 1 ? ` × ${count}` : "");

/** @param {string} title @param {number} count @param {...Content} children */
const section = (title, count, ...children) => el("section", el("h2", title, el("span.faint", ` ${count}`)), ...children);

/** @param {import("./common.js").Why} why */
function explanation({ steps, cause, next, notes }) {
  const last = steps[steps.length - 1];
  // A hold has a box of its own.
  const isExplained = cause && last.state !== "Ready";
  const remarks = notes.map((note) => el("p.faint", note));
  if (!isExplained) return el("div", steps.length > 1 && cause && el("p.faint", cause), ...remarks);
  const chain = steps.map((step) => {
    const name = [el("span.faint", `${step.kind} `), el("b", step.name)];
    return el("li", mark(step.state), /fluxcd\.io$|^configsync\./.test(step.group) ? link("a", step, ...name) : el("span", ...name));
  });
  return el(
    `div.box.${last.state}`,
    el("h2", "Why"),
    steps.length > 1 && el("ol.chain", ...chain),
    el("div.message.cause", cause.replace(`${fullName(last)}: `, () => "")),
    ...remarks,
    next && advice(next),
  );
}

/** A command at its end can be selected with one click. @param {string} text */
function advice(text) {
  const start = text.search(/(?<=^|: )(lockstep|kubectl) /);
  const words = text.slice(start).split(" ").flatMap((word) => [" ", el("span", word)]);
  return start < 0 ? el("p", text) : el("p", text.slice(0, start), el("code.command", ...words.slice(1)));
}

/** @param {Unit} unit @param {import("./common.js").Hold} hold */
function held(unit, hold) {
  const groups = hold.groups.map((it) => el("div", el("p", `Because ${it.because}:`), el("div.message", it.objects.join("\n"))));
  return el("div.box.Blocked", el("h2", "Deletions held", el("span.faint", ` ${hold.count}`)), ...groups, advice(`To delete them: lockstep approve ${fullName(unit)}`));
}

/** @param {Unit} unit */
function facts(unit) {
  /** @param {?import("./common.js").Id} id */
  const to = (id) => id && link("a", id, id.kind === unit.kind ? id.name : `${id.kind}/${id.name}`);
  /** @type {[string, Content][]} */
  const rows = [
    ["Revision", unit.revision && el("code", shortRevision(unit.revision))],
    ["Source", to(unit.source)],
    ["URL", unit.url],
    [unit.kind.startsWith("Helm") ? "Chart" : "Path", unit.path && el("code", unit.path)],
    ["Depends on", unit.dependsOn.length > 0 && el("span.links", ...unit.dependsOn.map(to))],
    ["Applied by", to(unit.parent)],
  ];
  return el("dl", ...rows.flatMap(([name, value]) => (value ? [el("dt", name), el("dd", value)] : [])));
}

/** @param {Branch} branch @returns {number} */
const worst = (branch) => branch.children.reduce((least, child) => Math.min(least, worst(child)), rank(branch.state));

/** @param {Branch[]} all @param {string} place @returns {HTMLElement[]} */
function branches(all, place) {
  const sorted = [...all].sort((a, b) => worst(a) - worst(b));
  const healthy = sorted.filter((it) => worst(it) === rank("Ready"));
  if (healthy.length <= MOST_UNFOLDED) return sorted.map((it) => branch(it, place));
  const folded = [...new Set(healthy.map((it) => it.kind))].map((kind) => {
    const members = healthy.filter((it) => it.kind === kind);
    const title = el("div.row", mark("Ready"), el("span", kind), el("span.faint", times(members.length)));
    return fold(`${place} ${kind}`, false, title, members.map((it) => branch(it, place)));
  });
  return [...sorted.slice(0, -healthy.length).map((it) => branch(it, place)), ...folded];
}

/** @param {Branch} node @param {string} above */
function branch(node, above) {
  const name = node.role ? link("a", node, node.name) : el("span", node.name);
  const row = el("div.row", mark(node.state), el("span.faint", node.kind), name, el("span.faint.end", node.namespace));
  const title = el("div", row, node.message && el("div.excerpt", node.message));
  title.title = node.message;
  if (node.children.length === 0) return el("div.leaf", title);
  const place = `${above} ${key(node)}`;
  return fold(place, worst(node) !== rank("Ready"), title, branches(node.children, place));
}

/** @param {string} place @param {boolean} isOpen @param {HTMLElement} title @param {HTMLElement[]} children */
function fold(place, isOpen, title, children) {
  const summary = el("summary", title);
  const element = el("details", summary, el("div.nested", ...children));
  element.toggleAttribute("open", folds.get(place) ?? isOpen);
  summary.addEventListener("click", () => folds.set(place, !element.hasAttribute("open")));
  return element;
}
