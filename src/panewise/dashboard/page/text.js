// Elements, numbers and times. Users' text only ever becomes text nodes.

export const $ = (selector) => document.querySelector(selector);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Children are replaced only when they differ, so that a selection or the focus outlives an update.
export function fill(parent, children) {
  const same = (child, i) => child.isEqualNode(parent.children[i]);
  if (children.length !== parent.children.length || !children.every(same)) parent.replaceChildren(...children);
}

const plain = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const tiny = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export function number(value) {
  const size = Math.abs(value);
  if (size >= 1e15 || (size && size < 1e-6)) return value.toExponential(2);
  return (size < 1 ? tiny : plain).format(value);
}

export const short = (value) => (value < 1e5 ? number(value < 10 ? value : Math.round(value)) : compact.format(value));

function scaled(value, units) {
  const [size, unit] = units.findLast(([size]) => Math.abs(value) >= size) ?? units[0];
  return `${tiny.format(value / size)} ${unit}`;
}

export const [SECOND, MINUTE, HOUR, DAY] = [1e3, 6e4, 36e5, 864e5];
export const bytes = (count) => scaled(count, [[1, "B"], [1e3, "kB"], [1e6, "MB"], [1e9, "GB"]]);
export const duration = (ms) =>
  scaled(ms, [[1, "ms"], [SECOND, "s"], [MINUTE, "min"], [HOUR, "h"], [DAY, "days"], [365.25 * DAY, "years"]]);

const clocks = new Map();

// What a zone's clock reads at an instant: the date, the time and the milliseconds.
export function reading(ms, timeZone) {
  if (!clocks.has(timeZone)) {
    const options = { timeZone, dateStyle: "short", timeStyle: "medium" };
    clocks.set(timeZone, new Intl.DateTimeFormat("sv", options)); // Swedish dates are ISO 8601
  }
  const [date, time] = clocks.get(timeZone).format(ms).split(" ");
  return { date, time, millis: String(((Math.floor(ms) % 1000) + 1000) % 1000).padStart(3, "0") };
}

export function moment(ms, zone) {
  const { date, time, millis } = reading(ms, zone);
  return `${date} ${time}${millis === "000" ? "" : `.${millis}`}`;
}

export function stretch(bounds, zone) {
  const [start, end] = bounds.map((bound) => moment(bound, zone));
  return end ? `${start} to ${end.replace(start.slice(0, 11), "")}` : start;
}
