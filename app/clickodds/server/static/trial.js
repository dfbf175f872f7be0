// The box for trying a prediction, and its explanation.

import { post } from "./api.js";
import { barRows } from "./bars.js";
import { $, fill, onPress, say } from "./dom.js";
import { percent, signed } from "./format.js";

const PLAIN_CATEGORY = /^(context\.)?(\w+)=([^\\]+)$/;
const box = $("#trial textarea");
let settled = false;

const write = (event) => (box.value = JSON.stringify(event, null, 2));
write({ context: { country: "DE" }, features: { ad: "a17" } });
box.addEventListener("focus", () => (settled = true));

/** Once, and only if the box is untouched, offer an event made of values that the model knows. */
export function suggestEvent(weights) {
  if (settled) return;
  const event = { context: {}, features: {} };
  for (const name of Object.keys(weights).flatMap((cross) => cross.split(" * "))) {
    const [, context, field, value] = PLAIN_CATEGORY.exec(name) ?? [];
    if (!field) continue;
    event[context ? "context" : "features"][field] ??= value;
    settled = true;
  }
  if (settled) write(event);
}

onPress($("#trial button"), $("#trial .error"), async () => {
  settled = true;
  $("#trial .answer").hidden = true;
  const event = JSON.parse(box.value);
  if (Array.isArray(event)) throw new Error("Give one event, not a list.");
  if (event?.impression_id != null) {
    throw new Error("Take out impression_id: the trial would be learned as a non-click.");
  }
  // The text as typed, since parsing has rounded any long number.
  const { probability, margin, contributions } = await post("predict?explain=true", box.value);
  say($("#trial output"), `${percent(probability)} chance of a click`);
  say($("#trial .answer .note"), `The contributions add up to log odds of ${signed(margin)}.`);
  fill($("#trial tbody"), barRows(contributions));
  $("#trial .answer").hidden = false;
});
