import { setTimeout as sleep } from "node:timers/promises";

const POLL_MS = 20;

/** Resolves with the first truthy result of `condition`. An error that it throws ends the wait. */
export async function until(condition, { timeoutMs = 30_000, what = String(condition) } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await condition();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`Waited ${timeoutMs} ms for ${what}`);
    await sleep(POLL_MS);
  }
}
