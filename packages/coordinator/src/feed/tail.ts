/** Follows the end of one range with a single `watch` request, and wakes the live feeds that a change concerns. */
import { type DatabaseRecord, type Env, sleep } from "@shardfeed/core";
import { type Connection, type Horizon, WATCH_MS } from "@shardfeed/wire";
import type { Router } from "../routing/router.js";
import { toBatch } from "./batch.js";
import { SharedScans } from "./shared-scans.js";

/** Called when there may be more to read, with the node that reported the change. */
export type TailListener = (node: string) => void;

const RETRY_MS = 250;
/** A feed with more channels is not indexed by channel, because the index would be repeated in every range. */
const INDEXED_CHANNELS_MAX = 64;

/** Lets all the ranges of a feed share one set of its channels. */
const channelSets = new WeakMap<readonly string[], ReadonlySet<string>>();

export class Tail {
  /** How many changes have been reported, and the node that reported the last one. */
  changes = 0;
  node: string | undefined;
  listenerCount = 0;
  readonly scans: SharedScans;
  readonly #unfiltered = new Set<TailListener>();
  readonly #byChannel = new Map<string, Set<TailListener>>();
  readonly #withManyChannels = new Map<TailListener, ReadonlySet<string>>();

  constructor(private readonly env: Env) {
    this.scans = new SharedScans(env);
  }

  /** Adds a listener, for all entries or only those of `channels`. Call the returned function once to remove it. */
  listen(listener: TailListener, channels: readonly string[] | undefined): () => void {
    const byChannel = this.#byChannel;
    const indexed = channels && channels.length <= INDEXED_CHANNELS_MAX ? channels : [];
    for (const channel of indexed) byChannel.set(channel, (byChannel.get(channel) ?? new Set()).add(listener));
    if (!channels) this.#unfiltered.add(listener);
    else if (channels !== indexed) {
      const set = channelSets.get(channels) ?? new Set(channels);
      channelSets.set(channels, set);
      this.#withManyChannels.set(listener, set);
    }
    this.listenerCount++;
    return () => {
      this.listenerCount--;
      this.#unfiltered.delete(listener);
      this.#withManyChannels.delete(listener);
      for (const channel of indexed) {
        byChannel.get(channel)?.delete(listener);
        if (byChannel.get(channel)?.size === 0) byChannel.delete(channel);
      }
    };
  }

  /** Watches the range again and again. Ends when a watch returns and no listener is left. */
  async follow(router: Router, db: DatabaseRecord, range: number, onEnd: () => void): Promise<void> {
    let last: { connection: Connection; horizon: Horizon } | undefined;
    while (this.listenerCount > 0) {
      try {
        const before = last;
        const request = this.scans.predicted;
        const askedAt = this.env.now();
        const answer = await router.send({ db, range }, async (connection, to) => {
          // A node that has reconnected may hold less than before, so the listeners must be woken in any case.
          const seen = before?.connection === connection ? before.horizon : undefined;
          const nameChannels = this.#byChannel.size + this.#withManyChannels.size > 0;
          // Release 0.1.0 fixed `order` as the name of the scan request in a message.
          const params = { ...to, seen, nameChannels, order: request };
          return { connection, seen, ...(await connection.call("watch", params, 2 * WATCH_MS)) };
        });
        last = { connection: answer.connection, horizon: answer.horizon };
        const { connection, seen, horizon, channels, scanned } = answer;
        if (JSON.stringify(seen) === JSON.stringify(horizon)) continue;
        this.scans.reset();
        if (request && scanned)
          this.scans.offer(scanned.from, request, toBatch(scanned.batch, router, db, connection, askedAt));
        this.#notify(connection.peer, channels);
      } catch {
        last = undefined;
        await sleep(this.env, RETRY_MS);
      }
    }
    onEnd();
  }

  /** Wakes the listeners that `channels` concern. If the node named no channels, any may have changed. */
  #notify(node: string, channels: readonly string[] | undefined): void {
    this.changes++;
    this.node = node;
    for (const listener of this.#unfiltered) listener(node);
    for (const channel of channels ?? this.#byChannel.keys())
      for (const listener of this.#byChannel.get(channel) ?? []) listener(node);
    for (const [listener, set] of this.#withManyChannels)
      if (channels?.some((channel) => set.has(channel)) ?? true) listener(node);
  }
}
