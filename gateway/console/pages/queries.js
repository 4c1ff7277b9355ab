// The query log: by shape, one by one, and as advice.

import { get } from "../api.js";
import { count, duration, moment } from "../format.js";
import { offer } from "../parts/actions.js";
import { code } from "../parts/code.js";
import { live } from "../parts/live.js";
import { explained, shapeTable } from "../parts/tables.js";
import { badge, button, card, cubeLink, heading, muted, table, tabs } from "../parts/widgets.js";

const SHOWN = 200;

/** @param {Visit} visit */
export function queriesPage({ argument, signal }) {
  /** @param {string} route @param {string} otherwise */
  const shapes = (route, otherwise) => {
    /** @param {Shape[]} all */
    const draw = (all) => shapeTable(all.filter((shape) => shape.route === route).slice(0, SHOWN), otherwise);
    return card(
      "By total time",
      "queries that differ only in constants count as one",
      live(signal, () => get("queries/shapes", signal), draw),
    );
  };
  const views = [
    { label: "Forwarded", path: "queries", open: () => shapes("upstream", "No query has been forwarded.") },
    { label: "From cubes", path: "queries/hits", open: () => shapes("cube", "No cube has answered yet.") },
    {
      label: "Recent",
      path: "queries/recent",
      open: () =>
        card(
          "Newest first",
          null,
          live(signal, () => get(`queries?limit=${SHOWN}`, signal), recent),
        ),
    },
    {
      label: "Recommendations",
      path: "queries/advice",
      open: () =>
        card(
          "What would turn misses into hits",
          null,
          live(signal, () => get("recommendations", signal), advice),
        ),
    },
  ];
  const current = views.find(({ path }) => path === `queries/${argument}`) ?? views[0];
  return [
    heading(
      "Queries",
      tabs(
        views.map(({ label, path }) => [label, path]),
        current.path,
      ),
    ),
    current.open(),
  ];
}

/** @param {LoggedQuery[]} queries */
function recent(queries) {
  return table(
    queries,
    [
      ["When", (it) => [moment(it.at), muted(it.role)], "tight"],
      ["Query", explained, "wide"],
      ["Route", (it) => [badge(it.route), it.cube && muted(cubeLink(it.cube))]],
      [
        "Took",
        (it) => [duration(it.milliseconds / it.queries), it.queries > 1 && muted(`${count(it.queries)} times`)],
        "number",
      ],
    ],
    "The log is empty.",
  );
}

/** @param {Recommendation[]} recommendations */
function advice(recommendations) {
  return table(
    recommendations,
    [
      ["Statement", (it) => code(it.statement), "wide"],
      ["Queries", (it) => count(it.queries), "number"],
      ["Would have saved", (it) => duration(it.saved_ms), "number"],
      ["", (it) => button("Apply", () => offer("Apply this recommendation?", it.statement), "primary"), "number"],
    ],
    "The log suggests nothing.",
  );
}
