/** Waits for the parts of a request that run side by side. */
import type { DatabaseRecord } from "@shardfeed/core";

/** Like `Promise.all`, but it waits for every task even if one fails, so that nothing is left running. */
export async function allOf<T>(tasks: readonly Promise<T>[]): Promise<T[]> {
  if (tasks.length > 1) await Promise.allSettled(tasks);
  return Promise.all(tasks);
}

export function allRanges<T>(db: DatabaseRecord, task: (range: number) => Promise<T>): Promise<T[]> {
  return allOf(db.placement.map((_, range) => task(range)));
}
