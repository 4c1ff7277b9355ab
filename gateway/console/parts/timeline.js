// A cube's segments along its partition column: as wide as their ranges, and as high as their rows.

import { fill, h } from "../dom.js";
import { bytes, counted, instant } from "../format.js";
import { empty, tone } from "./widgets.js";

/** In usual segments. A stray value far from the rest must not squeeze them out of sight. */
const WIDEST = 16;

/** An integer such as 20240131, which many warehouses use for a date. */
const DATE_KEY = /^((?:19|20)\d\d)(\d\d)(\d\d)$/;

/** @param {Segment[]} segments */
export function timeline(segments) {
  if (segments.length === 0) return empty("Nothing has been built yet.");
  const caption = h("figcaption");
  const states = [...new Set(segments.map((segment) => segment.state))];
  const showKeys = () =>
    fill(
      caption,
      states.map((state) => h("span", { class: `key ${tone(state)}` }, state)),
    );
  const spans = segments
    .map(span)
    .filter((it) => it > 0)
    .sort((a, b) => a - b);
  const usual = spans[spans.length >> 1] ?? 1;
  const most = segments.reduce((most, segment) => Math.max(most, segment.fact_rows), 1);
  const blocks = segments.map((segment) => {
    const text = `${range(segment)} · ${counted(segment.fact_rows, "row")} · ${bytes(segment.bytes)} · ${segment.state}`;
    const describe = () => fill(caption, text);
    const size = { "--span": Math.min(span(segment) / usual || 1, WIDEST), "--share": segment.fact_rows / most };
    return h("li", { class: tone(segment.state), ...size, "aria-label": text, onpointerenter: describe });
  });
  const bounds = segments.flatMap((segment) => [segment.low, segment.high]).filter((bound) => bound !== null);
  const ends = [bounds[0], bounds.at(-1)].map((bound) => h("span", {}, bound));
  return h(
    "figure",
    { class: "timeline" },
    h("ol", { onpointerleave: showKeys }, blocks),
    h("div", { class: "x" }, ends),
    showKeys(),
  );
}

/** Not a number if the segment is open at an end. @param {Segment} segment */
function span({ low, high }) {
  if (low === null || high === null) return Number.NaN;
  const [from, to] = [low, high].map((bound) => bound.replace(DATE_KEY, "$1-$2-$3"));
  return /^-?\d+$/.test(from) ? Number(to) - Number(from) + 1 : instant(to) - instant(from);
}

/** @param {Segment} segment */
function range({ low, high, nulls }) {
  if (low === null && high === null) return nulls ? "NULL, or not partitioned" : "every value";
  const bounded = low === null ? `up to ${high}` : high === null ? `from ${low}` : `${low} to ${high}`;
  return nulls ? `${bounded}, and NULL` : bounded;
}
