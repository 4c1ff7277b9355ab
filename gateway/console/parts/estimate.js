// The size of a cube that is being designed, which follows the design as it changes.

import { call, failureOf } from "../api.js";
import { fill, h } from "../dom.js";
import { bytes, percent, roughly } from "../format.js";
import { figures, problem } from "./widgets.js";

/** An estimate reads the warehouse, so it waits for a pause in the changes. */
const PAUSE = 400;

/** @param {AbortSignal} signal */
export function estimator(signal) {
  const element = h("div", { class: "stack" }, summary([]));
  let [asking, timer] = [new AbortController(), 0];

  /** @param {string} statement @param {AbortSignal} wanted */
  async function ask(statement, wanted) {
    const shown = await call("POST", "estimate", { statement }, wanted).then(summary, (error) =>
      problem(failureOf(error)),
    );
    if (!wanted.aborted) fill(element, shown).removeAttribute("aria-busy");
  }

  /** @param {string} statement */
  function follow(statement) {
    asking.abort();
    clearTimeout(timer);
    asking = new AbortController();
    element.setAttribute("aria-busy", "true");
    timer = setTimeout(ask, PAUSE, statement, AbortSignal.any([signal, asking.signal]));
  }

  return { element, follow };
}

/** @param {string[]} lines Those of EXPLAIN CREATE CUBE. */
function summary(lines) {
  /** @param {string} label */
  const figure = (label) => {
    const line = lines.find((line) => line.startsWith(`-- ${label}: `));
    return line ? Number.parseFloat(line.slice(line.indexOf(": ") + 2)) : null;
  };
  return figures([
    ["Fact rows", roughly(figure("estimated rows"))],
    ["Cuboids", roughly(figure("estimated cuboids"))],
    ["Size", bytes(figure("estimated size"))],
    ["Expansion", percent(figure("expansion rate"))],
  ]);
}
