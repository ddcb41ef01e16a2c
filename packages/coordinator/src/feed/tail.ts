import { type DatabaseRecord, type Env, sleep } from "@shardfeed/core";
import { type Connection, type Horizon, WATCH_MS } from "@shardfeed/wire";
import type { Router } from "../routing/router.js";
import { batchOf } from "./batch.js";
import { SharedScans } from "./shared-scans.js";

/** Told that there may be more to read, and on which node. */
export type TailListener = (node: string) => void;

const RETRY_MS = 250;
/** A feed of more channels is not indexed by each, since that would be repeated in every range. */
const INDEXED_CHANNELS_MAX = 64;

/** One set for all the ranges of a feed. */
const channelSets = new WeakMap<readonly string[], ReadonlySet<string>>();

/** Follows the end of one range for all the live feeds that read it. */
export class Tail {
  /** How often the range has moved, and the node that last said so. */
  moves = 0;
  node: string | undefined;
  /** How many listeners it has. */
  size = 0;
  readonly scans: SharedScans;
  readonly #ofAll = new Set<TailListener>();
  readonly #byChannel = new Map<string, Set<TailListener>>();
  readonly #ofMany = new Map<TailListener, ReadonlySet<string>>();

  constructor(env: Env) {
    this.scans = new SharedScans(env);
  }

  /** With `channels`, only their entries wake the listener. Returns the function that removes it, to be called once. */
  listen(listener: TailListener, channels: readonly string[] | undefined): () => void {
    if (channels && channels.length > INDEXED_CHANNELS_MAX) return this.#listenToMany(listener, channels);
    const byChannel = this.#byChannel;
    this.size++;
    if (!channels) this.#ofAll.add(listener);
    for (const channel of channels ?? [])
      byChannel.set(channel, (byChannel.get(channel) ?? new Set<TailListener>()).add(listener));
    return () => {
      this.size--;
      this.#ofAll.delete(listener);
      for (const channel of channels ?? []) {
        byChannel.get(channel)?.delete(listener);
        if (byChannel.get(channel)?.size === 0) byChannel.delete(channel);
      }
    };
  }

  /** Runs until a change or a time-out finds no listener left. */
  async follow(router: Router, env: Env, db: DatabaseRecord, range: number, onEnd: () => void): Promise<void> {
    let last: { connection: Connection; horizon: Horizon } | undefined;
    while (this.size > 0) {
      try {
        const before = last;
        const order = this.scans.foreseen;
        const askedAt = env.now();
        const answer = await router.send({ db, range }, async (connection, to) => {
          // A node that has reconnected may have less than before, which the listeners must find out too.
          const seen = before?.connection === connection ? before.horizon : undefined;
          const nameChannels = this.#byChannel.size + this.#ofMany.size > 0;
          return {
            connection,
            seen,
            ...(await connection.call("watch", { ...to, seen, nameChannels, order }, 2 * WATCH_MS)),
          };
        });
        last = { connection: answer.connection, horizon: answer.horizon };
        const { connection, seen, horizon, channels, scanned } = answer;
        if (JSON.stringify(seen) === JSON.stringify(horizon)) continue;
        this.scans.reset();
        if (order && scanned)
          this.scans.offer(scanned.from, order, batchOf(scanned.batch, router, db, connection, askedAt));
        this.#moved(connection.peer, channels);
      } catch {
        last = undefined;
        await sleep(env, RETRY_MS);
      }
    }
    onEnd();
  }

  #listenToMany(listener: TailListener, channels: readonly string[]): () => void {
    const set = channelSets.get(channels) ?? new Set(channels);
    channelSets.set(channels, set);
    this.size++;
    this.#ofMany.set(listener, set);
    return () => {
      this.size--;
      this.#ofMany.delete(listener);
    };
  }

  /** Without `channels`, any may have changed. */
  #moved(node: string, channels: readonly string[] | undefined): void {
    this.moves++;
    this.node = node;
    for (const listener of this.#ofAll) listener(node);
    for (const channel of channels ?? this.#byChannel.keys())
      for (const listener of this.#byChannel.get(channel) ?? []) listener(node);
    for (const [listener, set] of this.#ofMany)
      if (channels?.some((channel) => set.has(channel)) ?? true) listener(node);
  }
}
