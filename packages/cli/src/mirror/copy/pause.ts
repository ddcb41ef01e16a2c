/** A wait that ends, by throwing, as soon as the command is told to stop. */
import { setTimeout as delay } from "node:timers/promises";
import type { Context } from "../context.js";

export function pause({ signal }: Context, ms: number): Promise<void> {
  return delay(ms, undefined, { signal });
}
