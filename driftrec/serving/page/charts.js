// The charts. Colours come from the style sheet, so they follow its light and dark themes.

import { byId } from "./dom.js";
import { digits, whole } from "./format.js";

const drawn = new Map();
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

function draw(id, traces, { xaxis, yaxis, ...layout }, emptyText) {
  const picture = JSON.stringify([traces, colour("quiet")]);
  if (drawn.get(id) === picture) return;
  drawn.set(id, picture);
  const axis = { gridcolor: colour("line"), zeroline: false, fixedrange: true, automargin: true };
  const isEmpty = !traces[0]?.x.length;
  const message = { text: emptyText, xref: "paper", yref: "paper", showarrow: false };
  Plotly.react(
    byId(id),
    traces,
    {
      margin: { l: 10, r: 10, t: 28, b: 10 },
      paper_bgcolor: "rgba(0,0,0,0)",
      plot_bgcolor: "rgba(0,0,0,0)",
      font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
      legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
      showlegend: traces.length > 1,
      hoverlabel: { bgcolor: colour("card"), bordercolor: colour("line"), font: { color: colour("text") } },
      xaxis: { ...axis, showgrid: false, visible: !isEmpty, ...xaxis },
      yaxis: { ...axis, visible: !isEmpty, ...yaxis },
      annotations: isEmpty ? [message] : [],
      uirevision: id,
      ...layout,
    },
    { displayModeBar: false, responsive: true },
  );
}

function line(name, x, y, role, hovertemplate) {
  const style = { color: colour(role), width: role === "learner" ? 2 : 1.4 };
  return { name, x, y, mode: x.length > 1 ? "lines" : "markers", line: style, hovertemplate };
}

function describeTuning({ at, task, reason, candidates, adopted }) {
  const changes = Object.entries(adopted ?? {}).map(([name, value]) => `${name} ${digits(value, 3)}`);
  const result = adopted ? changes : ["kept the settings"];
  return [`Event ${whole(at)}: tried ${candidates} for ${task} (${reason})`, ...result].join("<br>");
}

function tuningMarks(name, curve, tunings, symbol) {
  return {
    name,
    x: tunings.map(({ at }) => at),
    y: tunings.map(({ at }) => curve.learner.at(curve.events.findIndex((end) => end >= at))),
    text: tunings.map(describeTuning),
    mode: "markers",
    marker: { symbol, size: 9, color: colour("tuning") },
    hovertemplate: "%{text}<extra></extra>",
  };
}

/** The learner beside its baseline, with the drifts and the tuning rounds of `task`. */
function drawCurve(id, curve, history, task, baselineName, yaxis) {
  const { events } = curve;
  const isShown = (at) => at >= 2 * events[0] - (events[1] ?? 2 * events[0]);
  const tunings = history.tunings.filter((tuning) => tuning.task === task && isShown(tuning.at));
  const drifts = history.drifts.filter(isShown);
  const hover = "%{y:.4~g} at event %{x:,}<extra></extra>";
  const traces = [
    line(baselineName, events, curve.baseline, "baseline", hover),
    line("driftrec", events, curve.learner, "learner", hover),
    {
      name: "drift",
      x: drifts.flatMap((at) => [at, at, null]),
      y: drifts.flatMap(() => [0, 1, null]),
      yaxis: "y2",
      mode: "lines",
      line: { color: colour("drift"), width: 1.2, dash: "dot" },
      hovertemplate: "Drift at event %{x:,}<extra></extra>",
    },
    tuningMarks("retuned", curve, tunings.filter(({ adopted }) => adopted), "diamond"),
    tuningMarks("settings kept", curve, tunings.filter(({ adopted }) => !adopted), "diamond-open"),
  ];
  // The small chart has room in its legend for its two lines only.
  if (!byId(id).classList.contains("tall")) traces.slice(2).forEach((trace) => (trace.showlegend = false));
  const xaxis = { tickformat: "~s", title: { text: "events", standoff: 4 } };
  const yaxis2 = { overlaying: "y", range: [0, 1], visible: false, fixedrange: true };
  draw(id, traces, { xaxis, yaxis, yaxis2 }, "Too few events so far");
}

export function drawErrors(history) {
  drawCurve("error-chart", history.rmse, history, "rating", "biases only", {});
}

export function drawRecall(history) {
  const yaxis = { tickformat: ".0%", rangemode: "tozero" };
  drawCurve("recall-chart", history.recall_at_20, history, "ranking", "most popular", yaxis);
}

/** A trace for each of `runs`, so that nothing is drawn between them. */
export function drawPace(runs) {
  const traces = runs.map((spans) => {
    const x = spans.flatMap(({ from, to }) => [from, to]);
    const y = spans.flatMap(({ pace }) => [pace, pace]);
    const area = { fill: "tozeroy", fillcolor: `${colour("learner")}22` };
    return { ...line("", x, y, "learner", "%{y:,.0f}<extra></extra>"), ...area };
  });
  const xaxis = { range: [Math.min(traces[0]?.x[0] ?? 0, -20), 0], title: { text: "seconds", standoff: 4 } };
  const top = 1.25 * Math.max(4, ...traces.flatMap(({ y }) => y));
  const yaxis = { tickformat: top > 1000 ? "~s" : "", range: [0, top] };
  draw("pace-chart", traces, { xaxis, yaxis, showlegend: false }, "Nothing measured yet");
}
