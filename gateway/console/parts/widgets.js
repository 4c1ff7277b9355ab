// The small pieces that every page is made of.

import { cubePath } from "../api.js";
import { h } from "../dom.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["ready", "done", "cube", "ok", "in force"],
  busy: ["building", "running", "waiting"],
  warn: ["stale", "upstream", "drifted"],
  bad: ["broken", "failed", "mismatch"],
};

/** The class that colours a state. @param {string} state */
export function tone(state) {
  return Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "quiet";
}

/** @param {string} state @param {string} [text] */
export function badge(state, text = state) {
  return h("span", { class: `badge ${tone(state)}` }, text);
}

export function brand() {
  return h("div", { class: "brand" }, h("img", { src: "console/icon.svg", alt: "" }), "cubegate");
}

/** @param {Child} title @param {Child[]} controls */
export function heading(title, ...controls) {
  return h("header", {}, h("h1", {}, title), row(controls));
}

/** @param {string} title @param {Child} aside @param {Child[]} content */
export function card(title, aside, ...content) {
  const top = h("header", {}, h("h2", {}, title), h("div", { class: "row muted" }, aside));
  return h("section", { class: "card", "aria-label": title }, top, content);
}

/** @param {Child[]} items */
export function row(...items) {
  return h("div", { class: "row" }, items);
}

/** @param {Child[]} text */
export function muted(...text) {
  return h("div", { class: "muted" }, text);
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p", { class: "empty" }, text);
}

/** Labelled figures side by side. @param {[string, Child][]} pairs */
export function figures(pairs) {
  return h(
    "dl",
    { class: "figures" },
    pairs.map(([label, value]) => h("div", {}, h("dt", {}, label), h("dd", {}, value))),
  );
}

/** @param {string} label @param {() => unknown} onclick @param {"primary" | "danger"} [kind] */
export function button(label, onclick, kind) {
  return h("button", { type: "button", class: kind, onclick }, label);
}

/** A button that stays down. @param {string} label @param {boolean} isDown @param {() => unknown} onclick */
export function toggle(label, isDown, onclick) {
  return h("button", { type: "button", class: "toggle", "aria-pressed": String(isDown), onclick }, label);
}

/** One of a few views, each with its own address. @param {[string, string][]} views @param {string} current */
export function tabs(views, current) {
  const links = views.map(([label, path]) =>
    h("a", { href: `#/${path}`, "aria-current": path === current && "page" }, label),
  );
  return h("nav", { class: "tabs" }, links);
}

/** @param {string} label @param {Node} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * @param {[string, string][]} options Values and their labels.
 * @param {string} chosen @param {(value: string) => unknown} [onChange]
 */
export function choice(options, chosen, onChange) {
  const select = h(
    "select",
    {},
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
  select.addEventListener("change", () => onChange?.(select.value));
  return select;
}

/** @param {string} name */
export function cubeLink(name) {
  return h("a", { href: `#/${cubePath(name)}` }, name);
}

/** A bar that fills a share of its width, beside the figure. @param {number} share @param {Child} label */
export function meter(share, label) {
  return h("div", { class: "meter" }, h("i", { "--share": share || 0 }), h("span", {}, label));
}

/** @param {Failure} failure */
export function problem({ message, code, detail, hint }) {
  return h(
    "div",
    { class: "problem", role: "alert" },
    row(h("strong", {}, message), code && h("code", {}, code)),
    [detail, hint].map((text) => text && h("p", {}, text)),
  );
}

/**
 * @template T
 * @param {T[]} items
 * @param {[Child, (item: T) => Child, ("number" | "wide" | "tight")?][]} columns Title, cell and layout of each.
 * @param {Child} [otherwise] What to say instead if there are no items.
 */
export function table(items, columns, otherwise) {
  if (items.length === 0 && otherwise) return empty(otherwise);
  const titles = columns.map(([title, , layout]) => h("th", { class: layout }, title));
  const rows = items.map((item) =>
    h(
      "tr",
      {},
      columns.map(([, cell, layout]) => h("td", { class: layout }, cell(item))),
    ),
  );
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, rows)));
}
