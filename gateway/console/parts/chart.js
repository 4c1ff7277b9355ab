// Charts over time. The plot stretches to its card, and the labels around it are ordinary text.

import { fill, h, svg } from "../dom.js";
import { clock } from "../format.js";

/**
 * @typedef {object} Series
 * @property {string} name
 * @property {string} tone
 * @property {(number | null)[]} values One for each time, or null where nothing happened.
 *
 * @typedef {object} Scale
 * @property {number[]} ticks From the bottom up, at even distances.
 * @property {(value: number) => number} height From 0 to 1.
 */

/** From zero to a round multiple of a unit. @param {number} largest @param {number} [unit] @returns {Scale} */
export function linearScale(largest, unit = 1) {
  const magnitude = unit * 10 ** Math.floor(Math.log10(Math.max(largest / unit, 1)));
  const top = magnitude * ([1, 2, 4, 6].find((factor) => factor * magnitude >= largest) ?? 10);
  return { ticks: [0, top / 2, top], height: (value) => value / top };
}

/** Over whole powers of ten. @param {(number | null)[]} values @returns {Scale} */
export function logScale(values) {
  const powers = values.flatMap((value) => (value ? [Math.log10(value)] : []));
  const low = Math.floor(Math.min(0, ...powers));
  const steps = Math.ceil(Math.max(1, ...powers)) - low;
  const ticks = Array.from({ length: steps + 1 }, (_, step) => 10 ** (low + step));
  return { ticks, height: (value) => Math.max(0, (Math.log10(value) - low) / steps) };
}

/**
 * Pointing at a time puts its values in the legend.
 * @param {{kind: "bars" | "lines", times: number[], scale: Scale, format: (value: number | null) => string}} axes
 * @param {Series[]} series
 */
export function chart({ kind, times, scale, format }, series) {
  const legend = h("figcaption");
  /** @param {number} [at] */
  const describe = (at) =>
    fill(
      legend,
      series.map(({ name, tone, values }) =>
        h("span", { class: `key ${tone}` }, name, at !== undefined && ` ${format(values[at])}`),
      ),
      at !== undefined && h("span", {}, clock(times[at])),
    );
  const marks = series.map((one) => svg("g", { class: one.tone }, (kind === "bars" ? bars : line)(one.values, scale)));
  const rules = scale.ticks.map((tick) =>
    svg("path", { class: "rule", d: `M0 ${1 - scale.height(tick)}H${times.length}` }),
  );
  const targets = times.map((_, x) =>
    svg("rect", { class: "target", x, width: 1, height: 1, onpointerenter: () => describe(x) }),
  );
  const frame = { viewBox: `0 0 ${times.length} 1`, preserveAspectRatio: "none", onpointerleave: () => describe() };
  const moments = [0, times.length >> 1, times.length - 1].map((at) => h("span", {}, clock(times[at])));
  return h(
    "figure",
    { class: "chart" },
    h(
      "div",
      { class: "y" },
      scale.ticks.map((tick) => h("span", {}, format(tick))),
    ),
    svg("svg", frame, rules, marks, targets),
    h("div", { class: "x" }, moments),
    describe(),
  );
}

/** @param {(number | null)[]} values @param {Scale} scale */
function bars(values, scale) {
  return values.map((value, x) => {
    const height = scale.height(value ?? 0);
    return svg("rect", { class: "bar", x: x + 0.12, width: 0.76, y: 1 - height, height });
  });
}

/** A lone point shows as a dot, through the stroke's round ends. @param {(number | null)[]} values @param {Scale} scale */
function line(values, scale) {
  const steps = values.map((value, x) =>
    value === null ? "" : `${(values[x - 1] ?? null) === null ? "M" : "L"}${x + 0.5} ${1 - scale.height(value)}h0`,
  );
  return svg("path", { class: "line", d: steps.join("") });
}
