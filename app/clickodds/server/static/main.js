// Fetches the state of the service and hands it to the panels, or asks for the token.

import { get, token } from "./api.js";
import { showCalibration, showHistory } from "./charts.js";
import { showControls, showSnapshots } from "./controls.js";
import { $, say } from "./dom.js";
import { showFields } from "./fields.js";
import { poll } from "./polling.js";
import { showCause, showState, showStatus } from "./status.js";
import { suggestEvent } from "./trial.js";
import { showWeights } from "./weights.js";

const POINTS = 60;
const login = $("#login");

function lock(locked) {
  login.hidden = !locked;
  $("main").hidden = $("#pause").hidden = locked;
}

function askForToken({ status, message }) {
  lock(true);
  showState("Locked", "");
  showCause("unreachable", null);
  const cause = status === 401 ? "That is not the token." : `Refused: ${message}.`;
  say($("#login .error"), token.get() ? cause : "");
  login.token.focus();
}

async function update() {
  const model = await get("model");
  const history = await get("model/history", { seconds: $("#span").value, points: POINTS });
  lock(false);
  showCause("unreachable", null);
  showStatus(model);
  showControls(model);
  showHistory(history);
  showCalibration(model.calibration_curve);
  showFields(model.fields);
  suggestEvent(model.top_weights);
  await showWeights(model.top_weights);
  await showSnapshots();
}

const refresh = poll(async () => {
  try {
    await update();
  } catch (error) {
    if (error.status === 401 || error.status === 403) {
      askForToken(error);
      return false;
    }
    showState("Offline", "bad");
    showCause("unreachable", error.message);
  }
  return true;
});

login.addEventListener("submit", (event) => {
  event.preventDefault();
  token.set(login.token.value.trim());
  login.reset();
  refresh();
});
$("#span").addEventListener("change", refresh);
addEventListener("modelchange", refresh);
