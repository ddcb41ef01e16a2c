// Waiting for a condition, which tests do in place of sleeping.
import { setTimeout as sleep } from "node:timers/promises";

/** A wait this long means a hang, even on a slow and busy machine. It is never a bound on the product's speed. */
export const WAIT_MS_MAX = 90_000;
const POLL_MS = 20;

/**
 * Resolves with the first truthy result of `condition`. An error that it throws ends the wait.
 * @template T
 * @param {() => T | Promise<T>} condition
 * @param {{ timeoutMs?: number, what?: string }} [options] `what` completes the message "Waited … ms for".
 * @returns {Promise<NonNullable<T>>}
 */
export async function until(condition, { timeoutMs = WAIT_MS_MAX, what = String(condition) } = {}) {
  const deadline = performance.now() + timeoutMs;
  for (;;) {
    const result = await condition();
    if (result) return result;
    if (performance.now() > deadline) throw new Error(`Waited ${timeoutMs} ms for ${what}`);
    await sleep(POLL_MS);
  }
}
