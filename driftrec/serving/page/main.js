// Asks for the status once a second, and hands it to the parts of the page.

import { ApiError, api, pause } from "./api.js";
import { drawErrors, drawPace, drawRecall } from "./charts.js";
import { byId, setText } from "./dom.js";
import { showFigures, showFiguresAsOld } from "./figures.js";
import { showAnswering, showLocked, showSilent, showStarting } from "./health.js";
import { updatePanel } from "./panel.js";
import { chartedShard, showShards } from "./shards.js";
import { Throughput } from "./throughput.js";

const PERIOD_MS = 1000;
const PATIENCE_MS = 3000;

const throughput = new Throughput();

function showThroughput() {
  setText(byId("pace"), throughput.summary);
  if (!byId("dashboard").hidden) drawPace(throughput.runs);
}

function showStatus(status, shard, history) {
  const hasRatings = status.rating_scale !== null;
  const isRanking = status.task !== "rating";
  showAnswering(status);
  for (const part of document.querySelectorAll(".for-ratings")) part.hidden = !hasRatings;
  for (const part of document.querySelectorAll(".for-ranking")) part.hidden = !isRanking;
  showFigures(status, shard);
  showShards(status, shard);
  throughput.note(status);
  updatePanel(status);
  if (hasRatings) drawErrors(history);
  if (isRanking) drawRecall(history);
  showThroughput();
}

function loseContact(reason) {
  showSilent(reason);
  showFiguresAsOld();
  throughput.interrupt();
  showThroughput();
  updatePanel(null);
}

async function poll() {
  try {
    const status = await api("v1/status");
    const shard = chartedShard(status);
    const history = await (shard === null ? api("v1/history") : api("v1/shards/history", { query: { shard } }));
    showStatus(status, shard, history);
  } catch (error) {
    if (error.status !== 503) throw error;
    throughput.interrupt();
    updatePanel(null);
    showStarting(await api("page/startup"));
  }
}

function explain(error) {
  if (!(error instanceof ApiError)) reportError(error);
  else if (error.status === 401) showLocked();
  else loseContact(error.message);
}

for (;;) {
  // The request may go on, for a slow link's sake, but the page stops calling itself live.
  const watchdog = setInterval(() => loseContact("The server is not answering."), PATIENCE_MS);
  if (document.hidden) throughput.interrupt();
  else await poll().catch(explain);
  clearInterval(watchdog);
  await pause(PERIOD_MS);
}
