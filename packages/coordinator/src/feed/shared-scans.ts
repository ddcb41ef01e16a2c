import type { Env } from "@shardfeed/core";
import type { Params, ScanRequest } from "@shardfeed/wire";
import type { Batch } from "./batch.js";

type From = Params<"scan">["from"];

/** After a scan made in vain, as under steady writes, when readers are never quite where the watch was. */
const PAUSE_MS = 250;

const keyOf = (from: From, { limit, view }: ScanRequest): string => JSON.stringify([from, limit, view]);

/** The scans of a range since it last moved. Listeners that were woken at the same place ask for the same thing. */
export class SharedScans {
  readonly #env: Env;
  #scans = new Map<string, Promise<Batch>>();
  #lastOrder: ScanRequest | undefined;
  /** The key of the scan that came with the last move, until a listener takes it. */
  #unused: string | undefined;
  #pausedUntil = Number.NEGATIVE_INFINITY;

  constructor(env: Env) {
    this.#env = env;
  }

  /** What the listeners will probably ask for after the next move. */
  get foreseen(): ScanRequest | undefined {
    return this.#env.now() < this.#pausedUntil ? undefined : this.#lastOrder;
  }

  share(from: From, order: ScanRequest, scan: () => Promise<Batch>): Promise<Batch> {
    const { channels, filter, attachments } = order.view;
    // Those could be slow, and every listener waits for the watch.
    if (!channels && !filter && !attachments) this.#lastOrder = order;
    const scans = this.#scans;
    const key = keyOf(from, order);
    if (key === this.#unused) this.#unused = undefined;
    let batch = scans.get(key);
    if (!batch) {
      batch = scan().finally(() => scans.delete(key));
      scans.set(key, batch);
    }
    return batch;
  }

  /** The range has moved, so no earlier scan will do. */
  reset(): void {
    this.#scans = new Map();
  }

  /** Offers a batch to the listeners that are being woken now. */
  offer(from: From, order: ScanRequest, batch: Batch): void {
    const scans = this.#scans;
    const key = keyOf(from, order);
    scans.set(key, Promise.resolve(batch));
    this.#unused = key;
    this.#env.soon(() => {
      scans.delete(key);
      if (this.#unused !== key) return;
      this.#lastOrder = undefined;
      this.#pausedUntil = this.#env.now() + PAUSE_MS;
    });
  }
}
