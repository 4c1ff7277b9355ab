// A box for any SQL, which shows the route that a query took.

import { call, failureOf } from "../api.js";
import { fill, h } from "../dom.js";
import { count, counted, duration } from "../format.js";
import { draft, saveDraft } from "../parts/code.js";
import { badge, button, card, empty, heading, muted, problem, row, table } from "../parts/widgets.js";

const MAX_ROWS = 500;
const NUMBERS = /^(int[248]|float[48]|numeric|oid)$/;

/** @param {Visit} visit */
export function sqlPage({ signal }) {
  const placeholder = "SELECT region, sum(amount) FROM sales GROUP BY region";
  const editor = h(
    "textarea",
    { class: "sql", rows: 9, spellcheck: "false", "aria-label": "SQL", placeholder },
    draft(),
  );
  const outcome = h("div", { class: "stack" });
  const start = button("Run", run, "primary");

  /** Runs the selection, if there is one. */
  async function run() {
    const { value, selectionStart, selectionEnd } = editor;
    const [from, to] = selectionStart < selectionEnd ? [selectionStart, selectionEnd] : [0, value.length];
    const [sql, running] = [value.slice(from, to), new AbortController()];
    start.disabled = true;
    fill(
      outcome,
      row(
        h("progress"),
        button("Cancel", () => running.abort()),
      ),
    );
    try {
      const request = { sql, explain: true, max_rows: MAX_ROWS };
      fill(outcome, answer(await call("POST", "query", request, AbortSignal.any([signal, running.signal]))));
    } catch (error) {
      const failure = failureOf(error);
      fill(outcome, running.signal.aborted ? empty("Canceled.") : problem(failure));
      if (failure.position) placeCaret(editor, from + [...sql].slice(0, failure.position - 1).join("").length);
    }
    start.disabled = false;
  }

  editor.addEventListener("input", () => saveDraft(editor.value));
  editor.addEventListener("keydown", (event) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) start.click();
  });
  queueMicrotask(() => editor.focus());
  const help = muted("Ctrl+Enter runs the selection, or everything. Each run is a session of its own.");
  return [heading("SQL"), editor, row(start, help), outcome];
}

/** @param {HTMLTextAreaElement} editor @param {number} offset */
function placeCaret(editor, offset) {
  editor.focus();
  editor.setSelectionRange(offset, offset);
}

/** @param {Reply} reply */
function answer({ results, notices, milliseconds, explanation }) {
  return [
    explanation ? route(explanation, milliseconds) : muted(duration(milliseconds)),
    notices.length > 0 &&
      card(
        "Notices",
        null,
        notices.map((notice) => h("div", {}, notice)),
      ),
    results.map(grid),
  ];
}

/** @param {string[]} lines Each is a label, a colon and a value. @param {number} milliseconds */
function route(lines, milliseconds) {
  const [[, taken], ...facts] = lines.map((line) => line.split(/: (.*)/s));
  return card(
    "Route",
    duration(milliseconds),
    row(badge(taken.split(",")[0], taken)),
    h(
      "dl",
      { class: "facts" },
      facts.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
    ),
  );
}

/** @param {Result} result */
function grid({ command, columns, rows, row_count: total }) {
  if (columns.length === 0) return row(badge("done", command));
  const cells = table(
    rows,
    columns.map(({ name, type }, index) => [
      [name, h("small", {}, type)],
      (values) => values[index] ?? h("i", { class: "muted" }, "NULL"),
      NUMBERS.test(type ?? "") ? "number" : undefined,
    ]),
  );
  cells.classList.add("grid");
  return card(
    "Result",
    total > rows.length ? `the first ${rows.length} of ${count(total)} rows` : counted(total, "row"),
    cells,
  );
}
