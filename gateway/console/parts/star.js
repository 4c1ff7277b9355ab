// A cube's tables as a diagram: the fact table in the middle, lookups to both sides, and theirs further out.

import { svg } from "../dom.js";
import { sum } from "../format.js";

const [WIDTH, ACROSS, DOWN, HEAD, LINE, PADDING] = [224, 64, 14, 44, 19, 12];
const [MAX_LINES, MAX_CHARACTERS] = [9, 28];

/**
 * @typedef {object} Box
 * @property {string} title
 * @property {string} subtitle
 * @property {{text: string, kind: string}[]} lines
 * @property {Box} [parent]
 * @property {number} column 0 for the fact table, and negative to its left.
 * @property {number} height
 * @property {number} middle
 */

/** @param {Star} star @param {{isNarrow?: boolean}} [room] A narrow one has every lookup on the right. */
export function starDiagram(star, { isNarrow = false } = {}) {
  const boxes = arrange(star, isNarrow);
  const left = Math.min(...boxes.map(leftOf));
  const width = Math.max(...boxes.map(leftOf)) + WIDTH - left + 2;
  const height = 2 * Math.max(...boxes.map((box) => box.middle + box.height / 2)) + 2;
  const viewBox = `${left - 1} ${-height / 2} ${width} ${height}`;
  return svg(
    "svg",
    { class: "star", viewBox, "--width": `${width}px`, role: "img", "aria-label": "Star diagram" },
    boxes.map(edge),
    boxes.map(draw),
  );
}

/** @param {Star} star @param {boolean} isNarrow */
function arrange(star, isNarrow) {
  /** @type {Map<string, Box>} */
  const byAlias = new Map();
  /** @param {number} column */
  const inColumn = (column) => [...byAlias.values()].filter((box) => box.column === column);
  /** @param {number} column */
  const heightOf = (column) => sum(inColumn(column), (box) => box.height + DOWN) - DOWN;
  for (const table of star.tables) {
    const parent = byAlias.get(table.keys[0]?.parent);
    const side = Math.sign(parent?.column ?? 0) || (isNarrow || heightOf(1) <= heightOf(-1) ? 1 : -1);
    const lines = linesOf(star, table);
    byAlias.set(table.alias, {
      title: table.alias === table.name ? table.name : `${table.name} ${table.alias}`,
      subtitle: table.keys.map((key) => `${key.column} = ${key.parent_column}`).join(", ") || "fact table",
      lines,
      parent,
      column: parent ? parent.column + side : 0,
      height: HEAD + lines.length * LINE + (lines.length && PADDING),
      middle: 0,
    });
  }
  for (const column of new Set([...byAlias.values()].map((box) => box.column))) {
    let top = -heightOf(column) / 2;
    for (const box of inColumn(column).sort((a, b) => (a.parent?.middle ?? 0) - (b.parent?.middle ?? 0))) {
      box.middle = top + box.height / 2;
      top += box.height + DOWN;
    }
  }
  return [...byAlias.values()];
}

/** @param {Star} star @param {Star["tables"][0]} table */
function linesOf(star, table) {
  const fact = star.tables[0];
  const dimensions = star.dimensions.filter((it) => (it.table ?? fact.alias) === table.alias).map((it) => it.name);
  /** @param {string[]} texts @param {string} kind */
  const listed = (texts, kind) => {
    const shown = texts.length > MAX_LINES ? texts.slice(0, MAX_LINES - 1) : texts;
    const rest = shown === texts ? [] : [{ text: `and ${texts.length - shown.length} more`, kind: "more" }];
    return [...shown.map((text) => ({ text, kind })), ...rest];
  };
  return [
    ...listed(dimensions, "dimension"),
    ...listed(table === fact ? star.measures.map(unqualified) : [], "measure"),
  ];
}

/** An expression without its tables and needless quotes, to fit a box. @param {string} sql */
function unqualified(sql) {
  return sql.replace(/("[^"]*"|\b[a-z_]\w*)\.(?=["a-z_])/g, "").replace(/"(\w+)"/g, "$1");
}

/** @param {Box} box */
function leftOf(box) {
  return box.column * (WIDTH + ACROSS);
}

/** @param {Box} box */
function edge(box) {
  if (!box.parent) return null;
  const [from, to] = box.column > 0 ? [box.parent, box] : [box, box.parent];
  const [start, bend] = [leftOf(from) + WIDTH, leftOf(to) - ACROSS / 2];
  return svg("path", {
    d: `M${start} ${from.middle}C${bend} ${from.middle} ${bend} ${to.middle} ${leftOf(to)} ${to.middle}`,
  });
}

/** @param {Box} box */
function draw(box) {
  return svg(
    "g",
    { class: box.parent ? "lookup" : "fact", transform: `translate(${leftOf(box)} ${box.middle - box.height / 2})` },
    svg("rect", { width: WIDTH, height: box.height, rx: 8 }),
    label(box.title, "title", 19),
    label(box.subtitle, "more", 35),
    box.lines.map(({ text, kind }, index) => label(text, kind, HEAD + (index + 0.8) * LINE)),
  );
}

/** @param {string} text @param {string} kind @param {number} y */
function label(text, kind, y) {
  const isLong = text.length > MAX_CHARACTERS;
  const shown = isLong ? [`${text.slice(0, MAX_CHARACTERS - 1)}…`, svg("title", {}, text)] : text;
  return svg("text", { class: kind, x: PADDING, y }, shown);
}
