// The table of shards, and which one the charts show. A state without shards has none of it.

import { byId, element, fill, setText } from "./dom.js";
import { UNKNOWN, duration, whole } from "./format.js";

const field = byId("charted-shard");

/** The numbers of the shards that no server within reach has. */
export const shardsDown = ({ shards = [] }) => shards.flatMap((shard, number) => (shard ? [] : [number]));

/** The chosen one, unless it is down. Null without shards. */
export function chartedShard({ shards }) {
  if (!shards) return null;
  const chosen = Number(field.value);
  return shards[chosen] ? chosen : shards.findIndex(Boolean);
}

function cells(shard, number, now) {
  if (!shard) return [number, "down", UNKNOWN, UNKNOWN, UNKNOWN];
  const { status, repeated, saved_at, lag_messages } = shard;
  const lag = lag_messages === null ? UNKNOWN : whole(lag_messages);
  return [number, whole(status.events - repeated), whole(status.users), duration(Math.max(now - saved_at, 0)), lag];
}

export function showShards(status, charted) {
  byId("shards").hidden = charted === null;
  for (const label of document.querySelectorAll(".of-shard")) setText(label, charted === null ? "" : `shard ${charted}`);
  if (charted === null) return;
  const now = status.saved_at + status.model_age_seconds;
  const rows = status.shards.map((shard, number) => cells(shard, number, now));
  fill(byId("shard-rows"), rows, (row) => element("tr", {}, ...row.map((cell) => element("td", {}, cell))));
  fill(field, [...status.shards.keys()], (number) => element("option", { value: number }, `Charts of shard ${number}`));
}
