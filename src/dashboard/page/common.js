// @ts-check
// The shapes that the server sends, and the small pieces that both halves of the page are made of.

/**
 * @typedef {{group: string, kind: string, namespace: string, name: string}} Id
 * @typedef {"Failed" | "Missing" | "Blocked" | "Progressing" | "Terminating" | "Unknown" | "Suspended" | "Ready"} State
 * @typedef {{count: number, groups: {because: string, objects: string[]}[]}} Hold
 * @typedef {Id & {state: State, reason: string, message: string}} Step
 * @typedef {Step & {role: string, revision: string, changed: ?string, source: ?Id, url: string, path: string,
 *   dependsOn: Id[], parent: ?Id, hold: ?Hold, notices: string[]}} Unit
 * @typedef {Id & {role: ?string, state: State, message: string, children: Branch[]}} Branch
 * @typedef {{steps: Step[], cause: ?string, next: ?string, notes: string[]}} Why
 * @typedef {{lastReconciled: string, lastReconciledStatus: string, totalReconciliations: number,
 *   metadata?: {revision?: string}}} Run
 * @typedef {{time: ?string, isWarning: boolean, reason: string, message: string, count: number}} Occurrence
 * @typedef {{unit: Unit, why: Why, tree: Branch, history: Run[], events: Occurrence[], problem: ?string}} Details
 * @typedef {Node | string | null | undefined | false} Content
 */

/** Worst first. Each has a shape as well as a colour. @type {Record<State, string>} */
export const MARKS = {
  Failed: "✕",
  Missing: "?",
  Blocked: "‖",
  Progressing: "↻",
  Terminating: "↓",
  Unknown: "?",
  Suspended: "–",
  Ready: "✓",
};

/** @param {State} state */
export const rank = (state) => Object.keys(MARKS).indexOf(state);

/** Also the fragment of its address. @param {Id} id */
export const key = (id) => [id.group, id.kind, id.namespace, id.name].map(encodeURIComponent).join("/");

/** @param {Id} id */
export const fullName = (id) => [id.kind, id.namespace, id.name].filter(Boolean).join("/");

/** Trouble first, then holds. @param {Unit} a @param {Unit} b */
export const byUrgency = (a, b) =>
  rank(a.state) - rank(b.state) || Number(!a.hold) - Number(!b.hold) || a.name.localeCompare(b.name, "en", { numeric: true });

/**
 * The only way in which text gets into the document, so that none is ever parsed.
 * @param {string} tag with its classes, as `span.faint`
 * @param {...Content} children
 */
export function el(tag, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const child of children) if (child) element.append(child);
  return element;
}

/** @param {string} tag @param {Id} id @param {...Content} children */
export function link(tag, id, ...children) {
  const element = el(tag, ...children);
  element.setAttribute("href", `#${key(id)}`);
  return element;
}

/** @param {State} state */
export function mark(state) {
  const element = el(`span.mark.${state}`, MARKS[state]);
  element.title = state;
  element.role = "img";
  return element;
}

/** @param {string} revision */
export const shortRevision = (revision) => revision.replace(/(sha\d+:)?([0-9a-f]{8})[0-9a-f]{32,}$/, "$2");

/** @param {?string} instant */
export function ago(instant) {
  if (!instant) return null;
  const element = el("time.faint", elapsed(instant));
  element.title = instant;
  return element;
}

export function refreshTimes() {
  for (const time of document.querySelectorAll("time")) time.textContent = elapsed(time.title);
}

/** @param {string} instant */
function elapsed(instant) {
  const seconds = Math.max(0, (Date.now() - Date.parse(instant)) / 1000);
  if (seconds < 120) return `${Math.floor(seconds)}s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)}m ago`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)}h ago` : `${Math.floor(seconds / 86400)}d ago`;
}

/** Replaces the content, and keeps the focus on the same link. @param {HTMLElement} parent @param {Content[]} children */
export function replace(parent, children) {
  const focused = parent.contains(document.activeElement) && document.activeElement?.getAttribute("href");
  parent.replaceChildren(el("div.content", ...children));
  const successor = focused && [...parent.querySelectorAll("a")].find((it) => it.getAttribute("href") === focused);
  if (successor) successor.focus({ preventScroll: true });
}
