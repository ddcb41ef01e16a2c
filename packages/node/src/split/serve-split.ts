/** Answers a coordinator's questions about a database that is being resharded. */
import type { Params, Result } from "@shardfeed/wire";
import type { Copies } from "../cluster/copies.js";
import type { Store } from "../storage/store.js";

export async function serveSpace(copies: Copies, store: Store, { uuid }: Params<"space">): Promise<Result<"space">> {
  let used = 0;
  for (const { storage } of copies.heldOf(uuid)) used += await store.size(storage.keys.all);
  return { used, free: await store.freeBytes() };
}

export function serveSplitStatus(copies: Copies, { uuid }: Params<"splitStatus">): Result<"splitStatus"> {
  const splits = copies.splits.filter(({ parent }) => parent.replica.database.uuid === uuid);
  let [done, of] = [0, 0];
  for (const { parent, reached } of splits) {
    const { log, applied } = parent.replica;
    done += log.count(reached);
    of += log.count(applied);
  }
  return {
    version: copies.databases.get(uuid)?.version ?? 0,
    ready: splits.every(({ isPrepared }) => isPrepared),
    done,
    of,
    shortOfDisk: splits.some(({ isShortOfDisk }) => isShortOfDisk),
  };
}
