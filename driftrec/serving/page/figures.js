// The tiles and the hyper-parameters.

import { byId, element, fill, setText } from "./dom.js";
import { UNKNOWN, counted, digits, duration, whole } from "./format.js";

const threeDigits = new Intl.NumberFormat("en", { minimumSignificantDigits: 3, maximumSignificantDigits: 3 }).format;
const percent = (value) => (value === null ? UNKNOWN : `${(100 * value).toFixed(1)}%`);
const error = (value) => (value === null ? UNKNOWN : threeDigits(value));

function show(texts) {
  for (const [id, text] of Object.entries(texts)) {
    setText(byId(id), text);
    byId(id).style.setProperty("--letters", text.length); // the style sheet fits them into the tile
  }
}

export function showFigures(status, shard) {
  show({
    topic: status.topic ?? "",
    events: whole(status.events),
    tables: `${counted(status.users, "user")}, ${counted(status.items, "item")}`,
    rmse: error(status.window_rmse),
    baseline: `biases only ${error(status.window_baseline_rmse)}`,
    recall: percent(status.window_recall_at_20),
    popular: `most popular ${percent(status.window_popular_recall_at_20)}`,
    drifts: whole(status.drift_count),
    tuner: status.tuning.length ? `tuning ${status.tuning.join(", ")}` : "tuner at rest",
    age: status.model_age_seconds === null ? UNKNOWN : duration(status.model_age_seconds),
    lag: status.lag_messages === null ? "lag not known" : `${counted(status.lag_messages, "message")} behind`,
  });
  const { hyperparameters } = shard === null ? status : status.shards[shard].status;
  fill(byId("hyperparameters"), Object.entries(hyperparameters), ([name, value]) =>
    element("div", {}, element("dt", {}, name), element("dd", {}, digits(value, 3))),
  );
}

/** Takes away the figures that were true only at the moment of the last status. */
export function showFiguresAsOld() {
  show({ age: UNKNOWN, lag: "lag not known", tuner: "tuner not known" });
}
