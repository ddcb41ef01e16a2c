/** Follows work that the coordinators do. A command that is interrupted, or times out, only stops watching. */
import { setTimeout as sleep } from "node:timers/promises";
import { Progress } from "../terminal/output.js";
import { isUnavailable } from "./client.js";

const POLL_MS = 200;
/** How long one request for the status may stay unanswered. */
export const POLL_SILENCE_MS = 10_000;
/** How long the server may stay unavailable while a command waits: long enough for a coordinator to restart. */
const OUTAGE_MS_MAX = 60_000;

export interface Watched<Status> {
  fetch(): Promise<Status>;
  /** One line about what is still to be done, or undefined once nothing is. */
  describePending(status: Status): string | undefined;
  /** A log gets a line whenever this changes. */
  topicOf(status: Status): string;
}

/** Polls until nothing is pending or time runs out. Resolves with the last status, and what is still pending. */
export async function watch<Status>(
  watched: Watched<Status>,
  first: Status,
  seconds = Number.POSITIVE_INFINITY,
): Promise<[Status, string | undefined]> {
  const progress = new Progress();
  let status = first;
  let answeredAt = performance.now();
  const deadline = answeredAt + seconds * 1000;
  let outage: string | undefined;
  try {
    for (;;) {
      const pending = outage ?? watched.describePending(status);
      if (!pending || performance.now() > deadline) return [status, pending];
      progress.show(pending, outage ?? watched.topicOf(status));
      await sleep(POLL_MS);
      try {
        status = await watched.fetch();
        [answeredAt, outage] = [performance.now(), undefined];
      } catch (error) {
        if (!isUnavailable(error) || performance.now() - answeredAt > OUTAGE_MS_MAX) throw error;
        outage = `Waiting for the server. ${error.message}`;
      }
    }
  } finally {
    progress.clear();
  }
}
