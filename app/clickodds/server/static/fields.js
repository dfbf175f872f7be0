// The table of fields, which points out those whose values never repeat.

import { $, fillTable, make } from "./dom.js";
import { count, share } from "./format.js";

const NEVER_REPEATS = 0.9;
const ENOUGH_KEYS = 100; // At first every value is new.

function row([name, { keys, unknown_share }]) {
  const flagged = unknown_share > NEVER_REPEATS && keys >= ENOUGH_KEYS;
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
