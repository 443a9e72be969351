// @ts-check
// Keeps the page equal to what the server says, for as long as it is in view.

import { MARKS, el, fullName, key, refreshTimes, replace } from "./common.js";
import { drawGraph } from "./graph.js";
import { drawDetails, drawNotice, drawSummary } from "./panel.js";

/** @typedef {import("./common.js").Unit} Unit */

/** The server answers this from its watches. */
const OVERVIEW_PAUSE = 1000;
/** These take requests to the cluster, so slow ones are asked for less often. */
const DETAILS_PAUSE = 3000;

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (part("search"));
const selected = () => location.hash.slice(1);

const overview = { units: /** @type {Unit[]} */ ([]), problems: /** @type {string[]} */ ([]), tag: "" };
const details = { key: "", text: "", due: 0, isAsking: false };
/** A state, `Held`, or empty for all. */
let filter = "";

/** @param {Unit} unit @param {string} wanted */
const fits = (unit, wanted) => !wanted || (wanted === "Held" ? Boolean(unit.hold) : unit.state === wanted);

function drawFilters() {
  const chips = ["", ...Object.keys(MARKS), "Held"].map((name) => {
    const count = overview.units.filter((unit) => fits(unit, name)).length;
    const chip = el(`button.chip.${name || "All"}`, el("b", `${count}`), ` ${name || "in all"}`);
    chip.ariaPressed = `${filter === name}`;
    chip.addEventListener("click", () => {
      filter = filter === name ? "" : name;
      draw();
    });
    return (count > 0 || filter === name) && chip;
  });
  replace(part("filters"), chips);
}

function draw() {
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = overview.units.filter((unit) => words.every((word) => fullName(unit).toLowerCase().includes(word)));
  drawFilters();
  drawGraph(part("graph"), found.filter((unit) => fits(unit, filter)), selected(), Boolean(filter || words.length));
  if (!selected()) drawSummary(part("panel"), found);
}

/** @param {string[]} problems @param {boolean} isStale */
function warn(problems, isStale) {
  const banner = part("problems");
  if (banner.textContent !== problems.join("\n")) banner.textContent = problems.join("\n");
  document.body.classList.toggle("stale", isStale);
}

async function updateOverview() {
  const answer = await fetch("api/overview", { headers: { "if-none-match": overview.tag } });
  if (answer.status === 304) return warn(overview.problems, false);
  if (!answer.ok) return warn([await answer.text()], true);
  const body = await answer.json();
  const chosen = () => JSON.stringify(overview.units.find((unit) => key(unit) === selected()));
  const before = chosen();
  Object.assign(overview, body.overview, { tag: answer.headers.get("etag") ?? "" });
  if (chosen() !== before) details.due = 0;
  const failing = overview.units.filter((unit) => unit.state === "Failed").length;
  document.title = `${failing ? `(${failing}) ` : ""}${body.cluster} · Lockstep`;
  part("cluster").textContent = [body.cluster, body.namespace].filter(Boolean).join(" / ");
  warn(overview.problems, false);
  draw();
}

async function updateDetails() {
  const wanted = selected();
  if (!wanted || (wanted === details.key && (details.isAsking || Date.now() < details.due))) return;
  if (wanted !== details.key) {
    details.text = "";
    drawNotice(part("panel"), "Loading…");
  }
  const began = Date.now();
  Object.assign(details, { key: wanted, isAsking: true });
  try {
    const [group, kind, namespace = "", name = ""] = wanted.split("/").map(decodeURIComponent);
    const answer = await fetch(`api/unit?${new URLSearchParams({ group, kind, namespace, name })}`);
    const text = await answer.text();
    if (wanted !== selected() || text === details.text) return;
    details.text = text;
    if (answer.ok) drawDetails(part("panel"), JSON.parse(text));
    else drawNotice(part("panel"), text);
  } catch (error) {
    if (wanted === selected() && !details.text) drawNotice(part("panel"), `${error}`);
  } finally {
    const due = Date.now() + Math.max(DETAILS_PAUSE, 5 * (Date.now() - began));
    if (wanted === details.key) Object.assign(details, { isAsking: false, due });
  }
}

async function update() {
  if (!document.hidden || !overview.tag) {
    await updateOverview().catch(() => warn(["The dashboard does not answer. This is what it last showed."], true));
    updateDetails();
    refreshTimes();
  }
  setTimeout(update, OVERVIEW_PAUSE);
}

addEventListener("hashchange", () => {
  details.key = "";
  part("panel").scrollTop = 0;
  draw();
  updateDetails();
});
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !search.value) location.hash = "";
  if (event.key === "/" && document.activeElement !== search) {
    event.preventDefault();
    search.focus();
  }
});
addEventListener("resize", draw);
search.addEventListener("input", draw);
update();
