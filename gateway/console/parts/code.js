// SQL on display.

import { h } from "../dom.js";

const DRAFT = "sql";
const KEYWORDS = `add aggregation alter and as asc between by case create cube cuboid desc dimension dimensions distinct
  drop else end from group having in is join left like limit measure measures not nowait null on or order over partition
  select set then union using when where with`.split(/\s+/);

/** Splitting at this leaves strings, quoted names, comments and words as pieces of their own. */
const PIECE = /('[^']*'|"[^"]*"|--.*|[\w$]+)/;

/** @param {string} sql */
export function code(sql) {
  return h("pre", { class: "sql" }, highlighted(sql));
}

/** The start of a statement, which opens in the SQL box. @param {string} sql */
export function excerpt(sql) {
  const start = sql.slice(0, 1000).replace(/\s+/g, " ");
  const onclick = () => saveDraft(sql);
  return h("a", { class: "sql excerpt", href: "#/sql", title: "Open in the SQL box", onclick }, highlighted(start));
}

/** What the SQL box holds. It lasts as long as the tab. */
export function draft() {
  return sessionStorage.getItem(DRAFT) ?? "";
}

/** @param {string} sql */
export function saveDraft(sql) {
  sessionStorage.setItem(DRAFT, sql);
}

/** @param {string} sql */
function highlighted(sql) {
  return sql.split(PIECE).map((piece) => {
    if (KEYWORDS.includes(piece.toLowerCase())) return h("b", {}, piece);
    if (piece.startsWith("--")) return h("span", { class: "muted" }, piece);
    return /^['\d]/.test(piece) ? h("var", {}, piece) : piece;
  });
}
