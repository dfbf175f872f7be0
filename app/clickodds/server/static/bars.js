// Signed numbers by name, as the rows of a table with a bar each.

import { make } from "./dom.js";
import { signed } from "./format.js";

/** The largest first. Sorted here, as JavaScript reorders the keys that look like numbers. */
export function barRows(values) {
  const sorted = Object.entries(values).sort(([, a], [, b]) => Math.abs(b) - Math.abs(a));
  return sorted.map(([name, value]) => {
    const bar = make(value < 0 ? "div.bar.negative" : "div.bar");
    bar.style.width = `${Math.round(50 * Math.abs(value / sorted[0][1])) || 0}%`;
    return make("tr", make("td.name", name), make("td.track", bar), make("td.number", signed(value)));
  });
}
