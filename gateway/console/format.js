// Numbers and times as people read them. What is unknown prints as a dash.

const UNKNOWN = "–";
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const FIGURE = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @type {[number, string][]} */
const SIZES = [
  [2 ** 40, "TiB"],
  [2 ** 30, "GiB"],
  [2 ** 20, "MiB"],
  [2 ** 10, "KiB"],
  [1, "B"],
];
/** @type {[number, string][]} */
const DURATIONS = [
  [864e5, "d"],
  [36e5, "h"],
  [6e4, "min"],
  [1e3, "s"],
  [1, "ms"],
];

/** @param {number | null} value */
export function count(value) {
  return value === null ? UNKNOWN : value.toLocaleString("en");
}

/** Such as "1 row" and "2 rows". @param {number} value @param {string} one @param {string} [many] */
export function counted(value, one, many = `${one}s`) {
  return `${count(value)} ${value === 1 ? one : many}`;
}

/** Such as 1.5M. @param {number | null} value */
export function roughly(value) {
  return value === null ? UNKNOWN : SHORT.format(value);
}

/** @param {number | null} share */
export function percent(share) {
  return share === null ? UNKNOWN : `${FIGURE.format(share * 100)}%`;
}

/** @param {number | null} value */
export function bytes(value) {
  return inUnits(value, SIZES);
}

/** @param {number | null} milliseconds */
export function duration(milliseconds) {
  return inUnits(milliseconds, DURATIONS);
}

/** @param {number | null} value @param {[number, string][]} units */
function inUnits(value, units) {
  if (value === null) return UNKNOWN;
  const [size, name] = units.find(([size]) => value >= size) ?? units[units.length - 1];
  return `${FIGURE.format(value / size)} ${name}`;
}

/** Milliseconds since 1970, from a date or a time as the API writes it. @param {string} text */
export function instant(text) {
  return Date.parse(text.replace(" ", "T").replace(/(T.*[+-]\d\d)$/, "$1:00"));
}

/** The local time of day. @param {number} milliseconds */
export function clock(milliseconds) {
  return new Date(milliseconds).toLocaleTimeString("en-GB", { timeStyle: "short" });
}

/** The local time, with the date unless that is today. @param {string | null} text */
export function moment(text) {
  if (text === null) return UNKNOWN;
  const date = new Date(instant(text));
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString("en-GB", { dateStyle: isToday ? undefined : "medium", timeStyle: "medium" });
}

/** @template T @param {T[]} items @param {(item: T) => number} of */
export function sum(items, of) {
  return items.reduce((total, item) => total + of(item), 0);
}
