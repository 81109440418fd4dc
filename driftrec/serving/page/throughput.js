// Events a second, measured from one update of the model to the next, however far apart they are.

import { duration, whole } from "./format.js";

const KEPT_SECONDS = 120;
const SHORTEST_SPAN = 0.5;
const LAG_DELAY = 1; // the server measures the lag once a second
const USUAL_WAIT = 5;

const localSeconds = () => performance.now() / 1000;

/** Its times are by the server's clock. */
export class Throughput {
  #runs = []; // each is an unbroken series of spans
  #reading = null;
  #status = null;
  #isInterrupted = false;
  #resumedAt = -Infinity;
  #clockOffset = 0;

  note(status) {
    if (status.saved_at === null) return;
    const now = status.saved_at + status.model_age_seconds;
    this.#clockOffset = now - localSeconds();
    if (status.events < this.#status?.events) this.interrupt(); // this is another model
    if (this.#isInterrupted) this.#resumedAt = now;
    this.#isInterrupted = false;
    // An unchanged count means no events only if none is waiting for the next update.
    const isIdle = status.lag_messages === 0 && status.events === this.#status?.events;
    this.#status = status;
    this.#read(isIdle ? Math.max(now - LAG_DELAY, status.saved_at) : status.saved_at, status.events);
  }

  /** Nothing is known about the time from here to the next status. */
  interrupt() {
    this.#isInterrupted = this.#status !== null;
    this.#reading = null;
  }

  /** With times in seconds from now. */
  get runs() {
    const now = localSeconds() + this.#clockOffset;
    const shifted = ({ from, to, pace }) => ({ from: Math.max(from - now, -KEPT_SECONDS), to: to - now, pace });
    return this.#runs.map((spans) => spans.map(shifted).filter(({ to }) => to > -KEPT_SECONDS)).filter((spans) => spans.length);
  }

  get summary() {
    if (this.#isInterrupted || !this.#status) return "not known";
    const span = this.#reading && this.#runs.at(-1).at(-1);
    const waited = localSeconds() + this.#clockOffset - (span?.to ?? this.#status.saved_at);
    const isOverdue = waited > Math.max(USUAL_WAIT, span ? 2 * (span.to - span.from) : 0);
    if (isOverdue) return `no update for ${duration(this.#status.model_age_seconds)}`;
    return span ? `${whole(span.pace)} events a second` : "measuring";
  }

  #read(time, events) {
    if (time < this.#resumedAt || time < this.#reading?.time + SHORTEST_SPAN) return;
    if (this.#reading) {
      const from = this.#reading.time;
      this.#runs.at(-1).push({ from, to: time, pace: (events - this.#reading.events) / (time - from) });
    } else {
      this.#runs.push([]);
    }
    this.#reading = { time, events };
    const kept = this.#runs.map((spans) => spans.filter(({ to }) => to > time - KEPT_SECONDS));
    this.#runs = kept.filter((spans, place) => spans.length || place === kept.length - 1);
  }
}
