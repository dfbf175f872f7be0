// The four charts, drawn by uPlot.

import { $ } from "./dom.js";
import { brief, clock, compact, decimal, percent } from "./format.js";

const HEIGHT = 190;
const FONT = `11px ${getComputedStyle(document.body).fontFamily}`;

// A function, because a canvas cannot follow a CSS variable when the theme changes.
const colour = (name) => () => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const fromZero = (_, low, high) => [0, high * 1.08 || 1];

function axis(format, options) {
  return {
    stroke: colour("muted"),
    font: FONT,
    grid: { stroke: colour("line"), width: 1 },
    ticks: { show: false },
    values: (_, ticks) => ticks.map((tick) => format(tick)),
    ...options,
  };
}

/** The points with a gap on either side, which a line alone would not show. */
function lonePoints(plot, series) {
  const values = plot.data[series];
  const known = (at) => values[at] != null;
  return [...values.keys()].filter((at) => known(at) && !known(at - 1) && !known(at + 1));
}

/** Returns a function that shows a list of points, whose keys `x` and `lines` name. */
function chart(id, { x, y, lines }) {
  const box = $(`#${id} .chart`);
  const legend = (format) => (_, value) => (value == null ? "" : format(value));
  const tone = (_, series) => `var(--${lines[series - 1]?.tone})`;
  const options = {
    width: 0,
    height: HEIGHT,
    padding: [8, 22, 0, 0],
    cursor: { y: false, drag: { x: false }, points: { size: 7, fill: tone, stroke: tone } },
    legend: { markers: { width: 0, fill: tone } },
    scales: { x: { time: x.key === "time", range: x.range }, y: { range: y.range } },
    axes: [
      axis(x.format, { size: 26, space: x.space, grid: { show: false } }),
      axis(y.format, { size: 52 }),
    ],
    series: [
      { value: legend(x.format) },
      ...lines.map(({ label, tone, dash, dots, format = y.format }) => ({
        label,
        dash,
        stroke: colour(tone),
        width: dash ? 1.25 : 1.75,
        value: legend(format),
        points: { show: !!dots, size: 6, fill: colour(tone), filter: dots || dash ? null : lonePoints },
      })),
    ],
  };
  const plot = new uPlot(options, [[], ...lines.map(() => [])], box);
  new ResizeObserver(() => plot.setSize({ width: box.clientWidth, height: HEIGHT })).observe(box);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => plot.redraw());
  return (points) => {
    const columns = [x, ...lines].map(({ key }) => points.map((point) => point[key]));
    box.classList.toggle("empty", columns[1].every((value) => value == null));
    plot.setData(columns);
  };
}

const time = {
  key: "time",
  format: clock,
  space: 90,
  range: (_, first, last) => [Math.min(first, last - 10), last],
};

const overTime = [
  chart("loss", {
    x: time,
    y: { format: brief },
    lines: [
      { key: "log_loss", label: "Model", tone: "blue", format: decimal },
      { key: "base_log_loss", label: "Base rate", tone: "muted", dash: [4, 4], format: decimal },
    ],
  }),
  chart("rate", {
    x: time,
    y: { format: percent, range: fromZero },
    lines: [
      { key: "click_rate", label: "Observed", tone: "orange" },
      { key: "predicted_rate", label: "Predicted", tone: "blue" },
    ],
  }),
  chart("traffic", {
    x: time,
    y: { format: compact, range: fromZero },
    lines: [{ key: "events_per_second", label: "Learned", tone: "blue" }],
  }),
];

export const showHistory = (intervals) => overTime.forEach((show) => show(intervals));

export const showCalibration = chart("calibration", {
  x: { key: "predicted", format: percent, range: fromZero, space: 50 },
  y: { format: percent, range: fromZero },
  lines: [
    { key: "observed", label: "Observed", tone: "orange", dots: true },
    { key: "predicted", label: "Ideal", tone: "muted", dash: [4, 4] },
  ],
});
