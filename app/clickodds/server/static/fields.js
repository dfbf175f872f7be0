// The table of fields, which points out those whose values never repeat.

import { $, fillTable, make } from "./dom.js";
import { count, share } from "./format.js";

function row([name, { keys, unknown_share, never_repeats: flagged }]) {
  return make(
    "tr",
    make("td", make("span.name", name), flagged ? make("span.badge.warn", "never repeats") : ""),
    make("td.number", count(keys)),
    make("td.number", share(unknown_share)),
  );
}

export function showFields(fields) {
  const sorted = Object.entries(fields).sort(([, a], [, b]) => b.keys - a.keys);
  fillTable($("#fields tbody"), sorted.map(row), "No fields yet");
}
