// Builds elements. A string among the children always becomes a text node, so no name or query can turn into markup.

/** @typedef {Record<string, string | number | boolean | null | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * An attribute whose value is a function, such as `onclick`, becomes a listener. One named `--x` sets that property
 * for the style sheets, since the content policy forbids inline styles.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(equip(document.createElement(tag), attributes), children);
}

/** @param {keyof SVGElementTagNameMap} tag @param {Attributes} attributes @param {Child[]} children */
export function svg(tag, attributes, ...children) {
  return fill(equip(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes), children);
}

/** Replaces an element's children. @template {Element} E @param {E} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
  return element;
}

/** As `fill`, but the control in the same place keeps the focus. @param {Element} element @param {Child[]} children */
export function redraw(element, ...children) {
  const controls = () => [...element.querySelectorAll("a, button, input, select")];
  const focused = controls().indexOf(document.activeElement ?? document.body);
  fill(element, children);
  /** @type {HTMLElement | undefined} */ (controls()[focused])?.focus({ preventScroll: true });
}

/** @param {Element} element @param {Child} child */
function append(element, child) {
  if (Array.isArray(child)) {
    for (const each of child) append(element, each);
  } else if (child !== false && child !== null && child !== undefined) {
    element.append(child instanceof Node ? child : String(child));
  }
}

/** @template {HTMLElement | SVGElement} E @param {E} element @param {Attributes} attributes */
function equip(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value === null || value === undefined) continue;
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else element.setAttribute(name, value === true ? "" : String(value));
  }
  return element;
}
