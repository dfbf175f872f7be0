// The state of the service in words and counts: banners, headline figures, joins and the log.

import { token } from "./api.js";
import { $, fill, make, say } from "./dom.js";
import { bytes, count, decimal, duration, percent, share, total } from "./format.js";

export function showStatus(model) {
  showBanners(model);
  showWelcome(model);
  showTiles(model);
  showJoins(model);
  showLog(model.log);
}

export function showState(text, tone) {
  say($("#state"), text);
  $("#state").className = `badge ${tone}`;
}

/** Show a banner with this cause, or hide it if there is none. */
export function showCause(id, cause) {
  $(`#${id}`).hidden = !cause;
  say($(`#${id} span`), cause ?? "");
}

function showBanners({ paused, log, impressions }) {
  showCause("trouble", log.trouble);
  $("#silent").hidden = !impressions.feed_silent;
  $("#paused").hidden = !paused;
  if (log.trouble) showState("Trouble", "bad");
  else if (paused) showState("Paused", "warn");
  else if (impressions.feed_silent) showState("No clicks", "bad");
  else showState("Live", "good");
}

function showWelcome({ events, features, impressions }) {
  $("#welcome").hidden = events + features + impressions.waiting > 0;
  const lines = [
    `curl ${new URL("learn", location.href)}`,
    ...(token.get() ? ['-H "Authorization: Bearer $CLICKODDS_TOKEN"'] : []),
    `-d '{"label": 1, "context": {"country": "DE"}, "features": {"ad": "a17"}}'`,
  ];
  say($("#welcome pre"), lines.join(" \\\n  "));
}

function againstBaseRate(ratio) {
  if (ratio == null) return "of recent events";
  return `${share(Math.abs(1 - ratio))} ${ratio > 1 ? "above" : "below"} base rate`;
}

function showTiles({ events, features, evictions, settings, metrics: { recent, lifetime } }) {
  const room = evictions ? `${total(evictions)} evicted` : `of ${total(settings.max_features)}`;
  const tiles = [
    ["Events", total(events), "learned in all"],
    ["Keys", total(features), room],
    ["Log loss", decimal(recent.log_loss), againstBaseRate(recent.normalized_entropy)],
    ["AUC", decimal(recent.auc), `lifetime ${decimal(lifetime.auc)}`],
    ["Click rate", percent(recent.click_rate), `lifetime ${percent(lifetime.click_rate)}`],
    ["Calibration", decimal(recent.calibration), "predicted ÷ observed"],
  ];
  const tile = ([name, figure, note]) =>
    make("div", make("dt", name), make("dd.figure", figure), make("dd.note", note));
  fill($("#tiles"), tiles.map(tile));
}

function showJoins({ impressions: joins, settings }) {
  const drops = Object.entries(joins.dropped).filter(([, dropped]) => dropped);
  const dropped = drops.map(([reason, dropped]) => `${count(dropped)} (${reason})`).join(", ");
  const rows = [
    ["Tracked", count(joins.tracked)],
    ["Waiting", `${count(joins.waiting)} (${bytes(joins.waiting_bytes)})`],
    ["Learned", count(joins.learned)],
    ["Dropped", dropped || "0", dropped && "warn"],
    ["Not tracked", count(joins.untracked), joins.untracked && "warn"],
    ["Feedback joined", count(joins.joined)],
    ["Feedback repeated", count(joins.duplicate)],
    ["Feedback late or unknown", count(joins.unknown)],
  ];
  const row = ([name, figure, tone]) =>
    make("div", make("dt", name), make(`dd.${tone || ""}`, figure));
  say($("#joins .note"), `Each waits ${duration(settings.join_window)} for its click.`);
  fill($("#joins dl"), rows.map(row));
}

function showLog({ cluster, position, lag }) {
  const kind = cluster ? "Node of a cluster" : "Single node";
  say($("#log"), `${kind} · log position ${count(position)} · lag ${count(lag)} records`);
}
