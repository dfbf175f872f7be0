// The strongest weights, of the whole model or of the names that match a search.

import { get } from "./api.js";
import { barRows } from "./bars.js";
import { $, attempt, fillTable } from "./dom.js";
import { serial } from "./polling.js";

const MATCHES = 50;
const TYPING_PAUSE = 200;
const search = $("#weights input");
let strongest = {};
let timer;

const refresh = serial(() =>
  attempt($("#weights .error"), async () => {
    const contains = search.value;
    const found = contains && (await get("model/weights", { top: MATCHES, contains }));
    if (contains !== search.value) return;
    const whenEmpty = contains ? "No name contains this. Case matters." : "No weights yet";
    fillTable($("#weights tbody"), barRows(found ? found.weights : strongest), whenEmpty);
  }),
);

search.addEventListener("input", () => {
  clearTimeout(timer);
  timer = setTimeout(refresh, TYPING_PAUSE);
});

export function showWeights(weights) {
  strongest = weights;
  return refresh();
}
