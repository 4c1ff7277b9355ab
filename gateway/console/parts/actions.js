// Doing things: nothing changes without a dialog that says what will, and the outcome shows where the user is looking.

import { call, failureOf } from "../api.js";
import { fill, h } from "../dom.js";
import { code } from "./code.js";
import { announceChange } from "./live.js";
import { button, problem, row } from "./widgets.js";

const TOAST_TIME = 6000;

/** @param {Child[]} text */
function toast(...text) {
  const element = h("output", { class: "toast" }, text);
  document.querySelector(".toast")?.remove();
  document.body.append(element);
  setTimeout(() => element.remove(), TOAST_TIME);
}

/** @param {unknown} error */
export function toastError(error) {
  toast(failureOf(error).message);
}

/** Says that a statement has run, or where to watch its job. @param {{job?: number | null, notices: string[]}} done */
export function report({ job, notices }) {
  toast(job ? [`Started job ${job}. `, h("a", { href: "#/jobs" }, "Watch it")] : ["Done. ", notices.at(-1)]);
}

/**
 * Opens a dialog whose button does the work. It stays open to show an error, or whatever `work` returns. Closing it
 * meanwhile cancels the statement.
 * @param {{title: string, verb: string, isDangerous?: boolean}} words @param {Child} content
 * @param {(signal: AbortSignal) => Promise<Child | void>} work
 */
export function ask({ title, verb, isDangerous }, content, work) {
  const closing = new AbortController();
  const outcome = h("div", { class: "stack" });
  const submit = h("button", { class: isDangerous ? "danger" : "primary" }, verb);
  const dismiss = button("Cancel", () => dialog.close());
  const form = h("form", { class: "stack", onsubmit }, h("h2", {}, title), content, outcome, row(dismiss, submit));
  const dialog = h("dialog", { "aria-label": title, onclose }, form);

  function onclose() {
    closing.abort();
    dialog.remove();
    announceChange();
  }

  /** @param {Event} event */
  async function onsubmit(event) {
    event.preventDefault();
    submit.disabled = true;
    fill(outcome, h("progress"));
    const shown = await work(closing.signal).catch((error) => problem(failureOf(error)));
    submit.disabled = false;
    dismiss.textContent = "Close";
    if (shown) fill(outcome, shown);
    else dialog.close();
  }

  document.body.append(dialog);
  dialog.showModal();
}

/** Shows a statement that the gateway suggests, and runs it if the user agrees. @param {string} title @param {string} sql */
export function offer(title, sql) {
  const note = h("p", {}, "This runs as a job. Queries are answered as before until it is done.");
  ask({ title, verb: "Run" }, [code(sql), note], async (signal) => {
    report(await call("POST", "query", { sql: `${sql}\nNOWAIT` }, signal));
  });
}
