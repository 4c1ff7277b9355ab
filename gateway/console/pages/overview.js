// How well the cubes are doing, and what would make them do better.

import { get } from "../api.js";
import { h } from "../dom.js";
import { counted, duration, instant, percent, sum } from "../format.js";
import { chart, linearScale, logScale } from "../parts/chart.js";
import { live } from "../parts/live.js";
import { cubeTable, shapeTable } from "../parts/tables.js";
import { card, heading, tabs } from "../parts/widgets.js";

const STEPS = 60;
const SLOWEST = 6;
const PERIODS = [
  { label: "Hour", path: "overview", minutes: 60 },
  { label: "6 hours", path: "overview/6h", minutes: 360 },
  { label: "Day", path: "overview/day", minutes: 1440 },
];

/** @param {Visit} visit */
export function overviewPage({ argument, signal }) {
  const period = PERIODS.find(({ path }) => path === `overview/${argument}`) ?? PERIODS[0];
  return [
    heading(
      "Overview",
      tabs(
        PERIODS.map(({ label, path }) => [label, path]),
        period.path,
      ),
    ),
    live(
      signal,
      () => get("queries/statistics", signal),
      (minutes) => charts(minutes, period.minutes),
    ),
    card(
      "Slowest forwarded queries",
      h("a", { href: "#/queries" }, "All queries"),
      live(signal, () => get("queries/shapes", signal), slowest),
    ),
    card(
      "Cubes",
      null,
      live(signal, () => get("cubes", signal), cubeTable),
    ),
  ];
}

/** @param {Shape[]} shapes */
function slowest(shapes) {
  return shapeTable(
    shapes.filter((shape) => shape.route === "upstream").slice(0, SLOWEST),
    "No query has been forwarded.",
  );
}

/** @param {Minute[]} minutes */
function totals(minutes) {
  const [hits, misses] = [sum(minutes, (it) => it.hits), sum(minutes, (it) => it.misses)];
  return {
    queries: hits + misses,
    rate: hits + misses ? hits / (hits + misses) : null,
    hitTime: hits ? sum(minutes, (it) => it.hits * (it.hit_ms ?? 0)) / hits : null,
    missTime: misses ? sum(minutes, (it) => it.misses * (it.miss_ms ?? 0)) / misses : null,
    saved: sum(minutes, (it) => it.saved_ms ?? 0),
  };
}

/** The minutes of a period that ends now, in equal steps. @param {Minute[]} minutes @param {number} length */
function inSteps(minutes, length) {
  const step = (length * 60_000) / STEPS;
  // The gateway's clock may be ahead of the browser's.
  const now = Math.max(Date.now(), ...minutes.map((it) => instant(it.minute)));
  const first = Math.floor(now / step) - STEPS + 1;
  const steps = Array.from({ length: STEPS }, () => /** @type {Minute[]} */ ([]));
  for (const it of minutes) steps[Math.floor(instant(it.minute) / step) - first]?.push(it);
  return { times: steps.map((_, index) => (first + index) * step), steps };
}

/** @param {Minute[]} minutes @param {number} length */
function charts(minutes, length) {
  const { times, steps } = inSteps(minutes, length);
  const [all, each] = [totals(steps.flat()), steps.map(totals)];
  const [hitTimes, missTimes] = [each.map((it) => it.hitTime), each.map((it) => it.missTime)];
  const mostSaved = Math.max(...each.map((it) => it.saved));
  const rate = chart({ kind: "bars", times, scale: linearScale(1), format: percent }, [
    { name: "from cubes", tone: "good", values: each.map((it) => it.rate) },
  ]);
  const latency = chart({ kind: "lines", times, scale: logScale([...hitTimes, ...missTimes]), format: duration }, [
    { name: "cube", tone: "good", values: hitTimes },
    { name: "forwarded", tone: "warn", values: missTimes },
  ]);
  const unit = [36e5, 6e4].find((unit) => mostSaved > unit);
  const saved = chart({ kind: "bars", times, scale: linearScale(mostSaved, unit), format: duration }, [
    { name: "saved", tone: "busy", values: each.map((it) => it.saved) },
  ]);
  return h(
    "div",
    { class: "columns" },
    card("Hit rate", null, headline(percent(all.rate), `of ${counted(all.queries, "query", "queries")}`), rate),
    card("Mean latency", null, headline(duration(all.hitTime), `against ${duration(all.missTime)} forwarded`), latency),
    card("Time saved", null, headline(duration(all.saved), "of waiting, by estimate"), saved),
  );
}

/** @param {string} figure @param {string} remark */
function headline(figure, remark) {
  return h("p", { class: "headline" }, h("strong", {}, figure), " ", remark);
}
