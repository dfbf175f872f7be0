// What changes the service: pausing, and taking, downloading and restoring snapshots.

import { download, get, post } from "./api.js";
import { $, attempt, fillTable, make, onPress, say } from "./dom.js";
import { bytes, count, decimal, moment } from "./format.js";

const REASONS = {
  interval: "Scheduled",
  log_size: "The log grew",
  shutdown: "At shutdown",
  manual: "On request",
  replaced: "Before a restore or upload",
};
const report = $("#snapshots .error");
let paused = false;

async function change(path) {
  await post(path);
  dispatchEvent(new Event("modelchange"));
}

onPress($("#pause"), $("#refused"), () => change(paused ? "learning/resume" : "learning/pause"));
onPress($("#take"), report, () => change("snapshots"));
onPress($("#download"), report, () => download("model/snapshot", "model.snapshot"));

async function restore({ id, time, events }) {
  const question =
    `Roll the model back to ${moment(time)}, when it had learned ${count(events)} events?\n\n` +
    "The current model is saved first. Waiting impressions are dropped.";
  if (confirm(question)) await change(`snapshots/${id}/restore`);
}

function row(snapshot) {
  const { id, time, reason, events, metrics } = snapshot;
  const save = () => download(`snapshots/${id}`, `${id}.snapshot`);
  const actions = make(
    "div.row",
    onPress(make("button", "Download"), report, save),
    onPress(make("button", "Restore"), report, () => restore(snapshot)),
  );
  return make(
    "tr",
    Object.assign(make("td", moment(time)), { title: `Snapshot ${id}` }),
    make("td.extra", REASONS[reason]),
    make("td.number", count(events)),
    make("td.number.extra", decimal(metrics.log_loss)),
    make("td.number.extra", decimal(metrics.auc)),
    make("td.number.extra", bytes(snapshot.bytes)),
    make("td", actions),
  );
}

export function showControls(model) {
  paused = model.paused;
  say($("#pause"), paused ? "Resume" : "Pause");
}

/** The list is read from storage, so it can fail while the rest of the page is current. */
export function showSnapshots() {
  return attempt($("#unlisted"), async () => {
    const snapshots = await get("snapshots");
    // A busy button would otherwise be replaced by one that can be pressed again.
    if ($("#snapshots tbody :disabled")) return;
    fillTable($("#snapshots tbody"), snapshots.map(row), "No snapshots yet");
  });
}
