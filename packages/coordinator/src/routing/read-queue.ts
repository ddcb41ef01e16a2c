/**
 * Keeps scans, listings and other long reads waiting in the coordinator rather than in the nodes, so that a write never
 * finds more than a few milliseconds of them in its way.
 */
import { ApiError, type Env } from "@shardfeed/core";
import { FairQueue, type Leave } from "./fair-queue.js";
import type { ReadAccount } from "./read-budget.js";
import type { Attempt, Router, Target } from "./router.js";

export interface Read<T> {
  readonly account: ReadAccount;
  readonly target: Target;
  /** About how long the answer should be. */
  readonly bytes: number;
  /** Whether a single large document could make it far longer. */
  readonly unbounded: boolean;
  /** What it costs the node besides, as a number of bytes that would cost as much. */
  readonly effort?: number;
  /** Other responses wait for the answer too, so it is fetched even if this one has closed. */
  readonly shared?: boolean;
  /** Kinds take turns. A filter may wait long for a script, so those get a lane apart from the rest. */
  readonly kind?: "scan" | "filter";
  readonly attempt: Attempt<T>;
  lengthOf(answer: T): number;
}

/** What is on its way from one node, for light readers and again for heavy ones. */
const WINDOW_BYTES = 1024 * 1024;
const COST_MIN = WINDOW_BYTES / 64;
/** Even a short read takes a node's turn, and a write should find few of those before it. */
const BESIDE_WRITES_COST_MIN = WINDOW_BYTES / 8;
/** Each could bring 8 MiB. */
const UNBOUNDED_COST_MIN = WINDOW_BYTES / 4;
const UNBOUNDED_LEASE_MS = 1000;
/** A reader that has had this much since it last caught up is heavy. */
const LIGHT_BYTES_MAX = 128 * 1024;
export const CROWD_READERS = 32;
/** While there are writes to make way for, this many heavy readers are a crowd. */
const CROWD_HEAVY_READERS = 3;
/** The length of a batch in a crowd: under a millisecond's work for a node. */
export const CROWDED_BYTES = 32 * 1024;
/** An answer that cannot be made short takes a long turn, so a crowd gets them only at this rate while there are writes. */
const LONG_BYTES_PER_MS = 48 * 1024;
const LONG_BYTES_MIN = 4 * CROWDED_BYTES;
/** A scan of very many channels cannot be made short either. Beside writes it rests for half its time, up to half of this. */
const EFFORT_REST_MS_MAX = 100;

export type Reads = Pick<ReadQueue, "crowded" | "send">;

/** For the reads that a write waits for, which must neither queue behind scans nor count as a crowd. */
export function unqueued(router: Router): Reads {
  return { crowded: false, send: ({ target, attempt }) => router.send(target, attempt) };
}

export class ReadQueue {
  readonly #router: Router;
  readonly #env: Env;
  readonly #hasWrites: () => boolean;
  readonly #lanes = new Map<string, FairQueue>();
  readonly #spent = new WeakMap<ReadAccount, number>();
  /** How many reads each account has waiting or on their way, as a light reader and as a heavy one. */
  readonly #light = new Map<ReadAccount, number>();
  readonly #heavy = new Map<ReadAccount, number>();
  /** By group, until when it rests. */
  readonly #rests = new Map<string, number>();

  constructor(router: Router, env: Env, hasWrites: () => boolean) {
    this.#router = router;
    this.#env = env;
    this.#hasWrites = hasWrites;
  }

  /** Whether readers should ask for short batches, and for none ahead of need. */
  get crowded(): boolean {
    const heavy = this.#heavy.size;
    return heavy + this.#light.size >= CROWD_READERS || (heavy >= CROWD_HEAVY_READERS && this.#hasWrites());
  }

  /** The reader has caught up, and is light again. */
  forgive(account: ReadAccount): void {
    this.#spent.delete(account);
  }

  /** As `Router.send`, whose patience begins only when the read's turn has come. */
  async send<T>(read: Read<T>): Promise<T> {
    const { account, bytes, unbounded, effort = 0 } = read;
    const isHeavy = (this.#spent.get(account) ?? 0) + effort > LIGHT_BYTES_MAX;
    const readers = isHeavy ? this.#heavy : this.#light;
    const group = `${account.group.name} ${read.kind} ${unbounded}`;
    const leaseMs = unbounded ? UNBOUNDED_LEASE_MS : undefined;
    const claim = { group, owner: account, cost: () => this.#costOf(read, isHeavy), leaseMs };
    count(readers, account, 1);
    const leaveLane = await this.#laneOf(read, isHeavy).enter(claim);
    let hasLeft = false;
    // A read that is waiting for a range to come back costs the nodes nothing, and so is no part of a crowd.
    const leave = (): void => {
      if (!hasLeft) count(readers, account, -1);
      hasLeft = true;
      leaveLane();
    };
    try {
      if (account.closed && !read.shared) throw new ApiError("service_unavailable", "The response has been closed.");
      const began = this.#env.now();
      const answer = await this.#route(read, leave);
      const length = read.lengthOf(answer);
      const isLong = length > Math.max(2 * bytes, LONG_BYTES_MIN);
      this.#spent.set(account, (this.#spent.get(account) ?? 0) + length + effort);
      if (unbounded && length > 0) account.oversize = isLong ? length : 0;
      if (length > LONG_BYTES_MIN && this.crowded && this.#hasWrites()) this.#rest(group, length / LONG_BYTES_PER_MS);
      else if (effort > LIGHT_BYTES_MAX && this.#hasWrites())
        this.#rest(group, Math.min(this.#env.now() - began, EFFORT_REST_MS_MAX) / 2);
      return answer;
    } finally {
      leave();
    }
  }

  #costOf<T>({ account, bytes, unbounded, shared, effort = 0 }: Read<T>, isHeavy: boolean): number {
    const mayBeLong = unbounded && (account.oversize > 0 || (this.crowded && !shared));
    const makesWay = !shared && this.#hasWrites();
    if (mayBeLong || (makesWay && this.crowded)) return isHeavy || mayBeLong ? WINDOW_BYTES : WINDOW_BYTES / 2;
    return Math.max(bytes + effort, unbounded ? UNBOUNDED_COST_MIN : makesWay ? BESIDE_WRITES_COST_MIN : COST_MIN);
  }

  /** A read that finds no copy to answer it leaves the lane, and waits for one outside. */
  #route<T>({ target, attempt }: Read<T>, leave: Leave): Promise<T> {
    let isSent = false;
    const answer = this.#router.send(target, (connection, to) => {
      isSent = true;
      return attempt(connection, to).catch((error) => {
        leave();
        throw error;
      });
    });
    if (!isSent) this.#env.soon(() => isSent || leave());
    return answer;
  }

  /** The lane of the node that will probably answer. */
  #laneOf<T>({ target: { db, range, prefer }, kind }: Read<T>, isHeavy: boolean): FairQueue {
    const key = `${prefer ?? db.placement[range]?.[0]} ${isHeavy} ${kind === "filter"}`;
    const lane = this.#lanes.get(key) ?? new FairQueue(this.#env, WINDOW_BYTES, (group) => this.#rests.has(group));
    this.#lanes.set(key, lane);
    return lane;
  }

  #rest(group: string, restMs: number): void {
    const now = this.#env.now();
    const until = Math.max(now, this.#rests.get(group) ?? now) + restMs;
    this.#rests.set(group, until);
    this.#env.after(until - now, () => {
      if (this.#rests.get(group) !== until) return;
      this.#rests.delete(group);
      for (const lane of this.#lanes.values()) lane.advance();
    });
  }
}

function count(readers: Map<ReadAccount, number>, account: ReadAccount, change: number): void {
  const reads = (readers.get(account) ?? 0) + change;
  if (reads > 0) readers.set(account, reads);
  else readers.delete(account);
}
