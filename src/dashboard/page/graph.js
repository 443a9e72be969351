// @ts-check
// The dependency graph, in bands from the sources down. Units that follow the same others share a box and
// its edges, which keeps hundreds readable.

import { byUrgency, el, fullName, key, link, mark, rank, replace, shortRevision } from "./common.js";

/**
 * @typedef {import("./common.js").Unit} Unit
 * @typedef {{after: Unit[], units: Unit[]}} Group
 * @typedef {{from: Unit, to: HTMLElement, isDependency: boolean}} Edge
 */

/** From this many units on, those that need no look are only dots. */
const MANY = 40;
/** Roughly what each adds to the width of its box, in pixels. */
const [DOT_WIDTH, CARD_WIDTH] = [6, 150];
const LONGEST_EDGE = 70;
const SVG = "http://www.w3.org/2000/svg";

/**
 * @param {HTMLElement} parent
 * @param {Unit[]} units those to show
 * @param {string} selected a key
 * @param {boolean} showsNames of all, however many
 */
export function drawGraph(parent, units, selected, showsNames) {
  const byKey = new Map(units.map((unit) => [key(unit), unit]));
  /** @param {(?import("./common.js").Id)[]} ids */
  const known = (ids) => ids.flatMap((id) => (id && byKey.get(key(id))) || []);
  const appliers = units.filter((unit) => unit.role === "applier");
  const sources = new Set(known(appliers.map((unit) => unit.source)));
  /** @param {Unit} unit */
  const upstream = (unit) => {
    const choices = unit.role === "applier" ? [unit.dependsOn, [unit.parent], [unit.source]] : [];
    return choices.map(known).find((found) => found.length) ?? [];
  };
  const bands = arrange([...sources, ...appliers], upstream);
  const isLarge = units.length >= MANY;
  const followed = new Set(bands.flat().flatMap((group) => group.after));

  /** @type {Map<Unit, HTMLElement>} */
  const drawn = new Map();
  /** @type {Edge[]} */
  const edges = [];
  /** @param {Group} group */
  const box = ({ after, units: members }) => {
    /** @param {Unit} unit */
    const isDot = (unit) =>
      isLarge && !showsNames && members.length > 6 && unit.state === "Ready" && !unit.hold && !followed.has(unit);
    for (const unit of members) drawn.set(unit, node(unit, isDot(unit), key(unit) === selected, isLarge));
    /** @param {string} tag @param {(unit: Unit) => boolean} belongs */
    const row = (tag, belongs) => members.some(belongs) && el(tag, ...members.filter(belongs).map((it) => drawn.get(it)));
    const isCaptioned = isLarge && after.length > 0;
    const names = after.map((unit) => link("a", unit, unit.state !== "Ready" && mark(unit.state), unit.name));
    const element = el(
      members.length > 1 || isCaptioned ? "div.group.boxed" : "div.group",
      isCaptioned && el("div.caption", el("b", `${members.length}`), "after", ...names),
      // Those that others follow come last, so that their edges cross nothing.
      row("div.cards", (unit) => !isDot(unit) && !(isLarge && followed.has(unit))),
      row("div.dots", isDot),
      row("div.cards.followed", (unit) => isLarge && followed.has(unit)),
    );
    const area = members.reduce((sum, unit) => sum + (isDot(unit) ? DOT_WIDTH : CARD_WIDTH), 0);
    if (isLarge) element.style.flex = `${area} 1 ${Math.max(CARD_WIDTH, area / (members.length > 6 ? 2 : 1))}px`;
    edges.push(...after.map((from) => ({ from, to: element, isDependency: members[0].dependsOn.length > 0 })));
    return element;
  };
  /** @param {string} title @param {Unit[]} members */
  const shelf = (title, members) =>
    members.length > 0 && el("section", el("h2", title), box({ after: [], units: members.sort(byUrgency) }));

  const canvas = el("div.canvas", ...bands.map((groups) => el("div.band", ...groups.map(box))));
  replace(parent, [
    units.length === 0 && el("p.empty", "Nothing to show."),
    bands.length > 0 && canvas,
    shelf("HelmReleases", units.filter((unit) => unit.role === "release")),
    shelf("Other sources", units.filter((unit) => unit.role === "source" && !sources.has(unit))),
  ]);
  const chosen = byKey.get(selected);
  const neighbours = chosen && (isLarge || chosen.role === "release") ? [...chosen.dependsOn, chosen.source] : [];
  for (const unit of known(neighbours)) drawn.get(unit)?.classList.add("upstream");
  canvas.classList.toggle("large", isLarge);
  connect(canvas, edges, drawn, chosen && drawn.get(chosen));
}

/**
 * Each unit goes one band below the lowest that it follows.
 * @param {Unit[]} units
 * @param {(unit: Unit) => Unit[]} upstream
 * @returns {Group[][]}
 */
function arrange(units, upstream) {
  /** @type {Map<Unit, number>} */
  const depths = new Map();
  /** @param {Unit} unit @returns {number} */
  const depth = (unit) => {
    if (!depths.has(unit)) {
      // A cycle ends here.
      depths.set(unit, 0);
      depths.set(unit, Math.max(0, ...upstream(unit).map((it) => depth(it) + 1)));
    }
    return depths.get(unit) ?? 0;
  };
  /** @type {Map<string, Group>[]} */
  const bands = [];
  for (const unit of units.sort(byUrgency)) {
    const [band, name] = [(bands[depth(unit)] ??= new Map()), upstream(unit).map(key).sort().join(" ")];
    const group = band.get(name) ?? { after: upstream(unit), units: [] };
    group.units.push(unit);
    band.set(name, group);
  }
  /** From 0 at the left of its band to 1 at the right. @type {Map<Unit, number>} */
  const places = new Map();
  /** @param {Group} group */
  const place = ({ after }) => after.reduce((sum, unit) => sum + (places.get(unit) ?? 0), 0) / (after.length || 1);
  return bands.filter(Boolean).map((band) => {
    const groups = [...band.values()];
    // A few are placed below what they follow. Of many, the worst come first.
    groups.sort((a, b) => (groups.length > 6 ? rank(a.units[0].state) - rank(b.units[0].state) : 0) || place(a) - place(b));
    groups.flatMap((group) => group.units).forEach((unit, index, all) => places.set(unit, (index + 0.5) / all.length));
    return groups;
  });
}

/** @param {Unit} unit @param {boolean} isDot @param {boolean} isSelected @param {boolean} isCompact */
function node(unit, isDot, isSelected, isCompact) {
  const kind = unit.kind === "Kustomization" ? unit.namespace : unit.kind;
  const detail = unit.state === "Ready" ? shortRevision(unit.revision) : (unit.state === "Failed" && unit.reason) || unit.state;
  const element = isDot
    ? link("a.dot", unit)
    : link(
        isCompact ? "a.card.compact" : "a.card",
        unit,
        mark(unit.state),
        el("span.name", unit.name),
        unit.hold && el("span.held", `${unit.hold.count} held`),
        !isCompact && el("span.detail", [kind, detail].filter(Boolean).join(" · ")),
      );
  element.classList.add(unit.state, unit.role);
  element.title = `${fullName(unit)}\n${unit.state}`;
  if (isSelected) element.ariaCurrent = "true";
  return element;
}

/**
 * @param {HTMLElement} canvas
 * @param {Edge[]} edges
 * @param {Map<Unit, HTMLElement>} drawn
 * @param {HTMLElement | undefined} selected
 */
function connect(canvas, edges, drawn, selected) {
  const [svg, origin] = [document.createElementNS(SVG, "svg"), canvas.getBoundingClientRect()];
  for (const { from, to, isDependency } of edges) {
    const start = drawn.get(from);
    const isChosen = Boolean(selected && (start === selected || to.contains(selected)));
    const isTrouble = isDependency && rank(from.state) <= rank("Blocked");
    if (!start) continue;
    const [a, b] = [start.getBoundingClientRect(), to.getBoundingClientRect()];
    const [x1, y1, y2] = [a.left + a.width / 2 - origin.left, a.bottom - origin.top, b.top - origin.top];
    // Among many, a long edge would cross other boxes. The caption says the same.
    if (canvas.classList.contains("large") && !(y1 < y2 && y2 - y1 < LONGEST_EDGE)) continue;
    // It enters a wide box straight below its start.
    const inset = Math.min(b.width / 2, 60);
    const x2 = Math.min(Math.max(x1, b.left - origin.left + inset), b.right - origin.left - inset);
    const [path, middle] = [document.createElementNS(SVG, "path"), Math.max(y1, y2 - 24)];
    path.setAttribute("d", `M${x1} ${y1}C${x1} ${middle} ${x2} ${(y1 + y2) / 2} ${x2} ${y2 - 6}V${y2 - 1}m-4 -5l4 5l4 -5`);
    path.classList.toggle("provides", !isDependency);
    path.classList.toggle("chosen", isChosen);
    if (isTrouble) path.classList.add("trouble", from.state);
    svg.append(path);
  }
  canvas.append(svg);
}
