import { type DatabaseRecord, type Env, sleep } from "@shardfeed/core";
import { type Connection, type Horizon, WATCH_MS } from "@shardfeed/wire";
import type { Router } from "../router.js";
import type { Batch } from "./range-reader.js";

/** Told that there may be more to read, and on which node. */
export type TailListener = (node: string) => void;

const RETRY_MS = 250;

/** Follows the end of one range for all the live feeds that read it. */
export class Tail {
  readonly listeners = new Set<TailListener>();
  /** The scans begun since the last change. Listeners that were woken at the same place ask for the same thing. */
  #scans = new Map<string, Promise<Batch>>();

  /** Runs until a change or a time-out finds no listener left. */
  async follow(router: Router, env: Env, db: DatabaseRecord, range: number, onEnd: () => void): Promise<void> {
    let last: { connection: Connection; horizon: Horizon } | undefined;
    while (this.listeners.size > 0) {
      try {
        const before = last;
        last = await router.send({ db, range }, async (connection, to) => {
          // A node that has reconnected may have less than before, which the listeners must find out too.
          const seen = before?.connection === connection ? before.horizon : undefined;
          return { connection, horizon: await connection.call("watch", { ...to, seen }, 2 * WATCH_MS) };
        });
        if (before?.connection === last.connection && JSON.stringify(before.horizon) === JSON.stringify(last.horizon))
          continue;
        this.#scans = new Map();
        for (const listener of this.listeners) listener(last.connection.peer);
      } catch {
        last = undefined;
        await sleep(env, RETRY_MS);
      }
    }
    onEnd();
  }

  share(key: string, scan: () => Promise<Batch>): Promise<Batch> {
    const scans = this.#scans;
    let batch = scans.get(key);
    if (!batch) {
      batch = scan().finally(() => scans.delete(key));
      scans.set(key, batch);
    }
    return batch;
  }
}
