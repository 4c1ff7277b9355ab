// The list of cubes.

import { get } from "../api.js";
import { h } from "../dom.js";
import { live } from "../parts/live.js";
import { cubeTable } from "../parts/tables.js";
import { badge, card, heading, muted, table } from "../parts/widgets.js";

/** @param {Visit} visit */
export function cubesPage({ identity, signal }) {
  /** @param {Cube[]} cubes */
  const isBusy = (cubes) => cubes.some((cube) => cube.state === "building");
  const cubes = live(signal, () => get("cubes", signal), identity.is_admin ? cubeTable : withoutFigures, isBusy);
  return [
    heading("Cubes", identity.is_admin && h("a", { class: "button primary", href: "#/designer" }, "New cube")),
    card(`In ${identity.database}`, null, cubes),
  ];
}

/** Only administrators are told more. @param {Cube[]} cubes */
function withoutFigures(cubes) {
  return table(
    cubes,
    [
      ["Cube", (cube) => h("strong", {}, cube.name)],
      ["Fact table", (cube) => cube.fact],
      ["State", (cube) => [badge(cube.state), muted(cube.reason)]],
      ["Freshness", (cube) => cube.freshness],
    ],
    "There is no cube yet.",
  );
}
