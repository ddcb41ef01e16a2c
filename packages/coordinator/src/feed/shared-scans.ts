/** Lets the live feeds of a range share scans, since those that wake at the same place ask for the same rows. */
import type { Env } from "@shardfeed/core";
import type { Params, ScanRequest } from "@shardfeed/wire";
import type { Batch } from "./batch.js";

type From = Params<"scan">["from"];

/** How long to stop predicting after an unused scan. Under steady writes, readers are rarely where the watch was. */
const PAUSE_MS = 250;

/** A feed keeps its view, and the listeners that shared a batch have the same object for the place after it. */
const texts = new WeakMap<object, string>();

function textOf(value: From | ScanRequest["view"]): string {
  if (typeof value !== "object") return String(value);
  const text = texts.get(value) ?? JSON.stringify(value);
  texts.set(value, text);
  return text;
}

const scanKey = (from: From, { limit, view }: ScanRequest): string => `${textOf(from)} ${limit} ${textOf(view)}`;

export class SharedScans {
  #scans = new Map<string, Promise<Batch>>();
  #lastRequest: ScanRequest | undefined;
  /** The key of the batch that came with the last watch, until a listener takes that batch. */
  #unclaimedKey: string | undefined;
  #pausedUntil = Number.NEGATIVE_INFINITY;

  constructor(private readonly env: Env) {}

  /** The scan that listeners will probably ask for after the next change. The watch carries it to the node. */
  get predicted(): ScanRequest | undefined {
    return this.env.now() < this.#pausedUntil ? undefined : this.#lastRequest;
  }

  share(from: From, request: ScanRequest, scan: () => Promise<Batch>): Promise<Batch> {
    const { channels, filter, attachments } = request.view;
    // Scans with these options could be slow, and would delay the watch that every listener waits for.
    if (!channels && !filter && !attachments) this.#lastRequest = request;
    const scans = this.#scans;
    const key = scanKey(from, request);
    if (key === this.#unclaimedKey) this.#unclaimedKey = undefined;
    let batch = scans.get(key);
    if (!batch) {
      batch = scan().finally(() => scans.delete(key));
      scans.set(key, batch);
    }
    return batch;
  }

  /** Call when the range has changed, because a scan that began earlier may miss the change. */
  reset(): void {
    this.#scans = new Map();
  }

  /** Offers a batch that came with a watch to the listeners that are being woken now. */
  offer(from: From, request: ScanRequest, batch: Batch): void {
    const scans = this.#scans;
    const key = scanKey(from, request);
    scans.set(key, Promise.resolve(batch));
    this.#unclaimedKey = key;
    this.env.soon(() => {
      scans.delete(key);
      if (this.#unclaimedKey !== key) return;
      this.#lastRequest = undefined;
      this.#pausedUntil = this.env.now() + PAUSE_MS;
    });
  }
}
