// The badge and the banner, and which of its views the page shows.

import { byId, setText } from "./dom.js";
import { counted, whole } from "./format.js";
import { shardsDown } from "./shards.js";

let answeredAt = null;

function show(view, badge, tone, banner = "") {
  for (const id of ["sign-in", "starting", "dashboard"]) byId(id).hidden = id !== view;
  setText(byId("health"), badge);
  byId("health").className = `badge ${tone}`;
  setText(byId("banner"), banner);
  byId("dashboard").classList.remove("old");
}

export function showAnswering(status) {
  answeredAt = new Date();
  const troubles = new Map();
  if (!status.store_reachable) {
    troubles.set("The store is away", `Lists come from the last model that was read. ${status.store_trouble}`);
  }
  if (status.kafka_reachable === false) {
    troubles.set("Kafka is away", "Lists still work, but nothing can be rated until Kafka is back.");
  }
  const down = shardsDown(status);
  if (down.length) {
    troubles.set(`${counted(down.length, "shard")} down`, `The users of shard ${down.join(", ")} get fallback lists.`);
  }
  const [badge = "Live"] = troubles.keys();
  show("dashboard", badge, troubles.size ? "bad" : "good", [...troubles.values()].join(" "));
}

export function showSilent(reason) {
  const since = answeredAt ? `What you see is from ${answeredAt.toLocaleTimeString()}.` : "";
  show(answeredAt && "dashboard", "No answer", "bad", `${reason} ${since}`);
  byId("dashboard").classList.add("old");
}

export function showLocked() {
  show("sign-in", sessionStorage.getItem("token") ? "That token is wrong" : "Locked", "bad");
}

export function showStarting({ seconds, compiled }) {
  show("starting", "Starting", "");
  setText(byId("start-step"), compiled ? "Compiling for this machine" : "Waiting for the first model");
  setText(byId("start-count"), `${compiled ? `${counted(compiled, "function")} in ` : ""}${whole(seconds)} s so far`);
}

byId("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  byId("token").value = "";
};
