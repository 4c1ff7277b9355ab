// Content that keeps itself current.

import { failureOf } from "../api.js";
import { h, redraw } from "../dom.js";
import { problem } from "./widgets.js";

const CALM = 10_000;
const BUSY = 1000;

/** Makes all live content load again. */
export function announceChange() {
  dispatchEvent(new Event("changed"));
}

/**
 * Loads until the page is left, and draws again only when the data differs, so that a selection or a scroll position
 * survives. A hidden tab asks for nothing.
 * @template T
 * @param {AbortSignal} signal @param {() => Promise<T>} load @param {(data: T) => Child} draw
 * @param {(data: T) => boolean} [isBusy] Whether to look again soon.
 */
export function live(signal, load, draw, isBusy) {
  const element = h("div", { class: "stack", "aria-busy": "true" });
  let [shown, timer, turn] = ["", 0, 0];

  async function update() {
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && shown)) return;
    const mine = ++turn;
    const outcome = await load().then(
      (data) => ({ data }),
      (error) => ({ failure: failureOf(error) }),
    );
    if (signal.aborted || mine !== turn) return;
    // Replacing a button while it is held down would swallow the click.
    if (element.matches(":active")) {
      timer = setTimeout(update, BUSY);
      return;
    }
    const text = JSON.stringify(outcome);
    if (text !== shown) redraw(element, "data" in outcome ? draw(outcome.data) : problem(outcome.failure));
    shown = text;
    element.removeAttribute("aria-busy");
    timer = setTimeout(update, "data" in outcome && isBusy?.(outcome.data) ? BUSY : CALM);
  }

  addEventListener("changed", update, { signal });
  document.addEventListener("visibilitychange", update, { signal });
  update();
  return element;
}
