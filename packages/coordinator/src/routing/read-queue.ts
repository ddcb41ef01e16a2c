/**
 * Keeps scans, listings and other long reads waiting in the coordinator rather than in the nodes, so that a write never
 * finds more than a few milliseconds of them in its way. Each node has separate queues for light and heavy readers.
 * When many readers compete, the coordinator is *crowded*, and they all ask for short batches.
 */
import { ApiError, type Env } from "@shardfeed/core";
import { FairQueue, type Release } from "./fair-queue.js";
import type { ReadAccount } from "./read-budget.js";
import type { Attempt, Router, Target } from "./router.js";

export interface Read<T> {
  readonly account: ReadAccount;
  readonly target: Target;
  /** The expected length of the answer. */
  readonly bytes: number;
  /** Whether a single large document could make the answer far longer than `bytes`. */
  readonly unbounded: boolean;
  /** The node's work beyond sending the answer, as the number of bytes that would cost as much to send. */
  readonly effort?: number;
  /** Other responses wait for the answer too, so it is fetched even if this one has closed. */
  readonly shared?: boolean;
  /** Each kind is served equally often. A filter may wait long for a script, so filters have queues of their own. */
  readonly kind?: "scan" | "filter";
  readonly attempt: Attempt<T>;
  lengthOf(answer: T): number;
}

/** The capacity of each queue: how many bytes may be in flight from its node. */
const WINDOW_BYTES = 1024 * 1024;
const COST_MIN = WINDOW_BYTES / 64;
/** Even a short read occupies the node, so only a few at once are allowed in front of a write. */
const BESIDE_WRITES_COST_MIN = WINDOW_BYTES / 8;
/** An unbounded read could bring 8 MiB. */
const UNBOUNDED_COST_MIN = WINDOW_BYTES / 4;
const UNBOUNDED_LEASE_MS = 1000;
/** A reader that has received more than this since it last caught up is heavy. */
const LIGHT_BYTES_MAX = 128 * 1024;
export const CROWD_READERS = 32;
/** While writes are being made, this many heavy readers are enough to make a crowd. */
const CROWD_HEAVY_READERS = 3;
/** The length of a batch while the coordinator is crowded. It takes a node under a millisecond. */
export const CROWDED_BYTES = 32 * 1024;
/** Large documents block a node for long, so a crowd gets them only at this rate while writes are being made. */
const LONG_BYTES_PER_MS = 48 * 1024;
const LONG_BYTES_MIN = 4 * CROWDED_BYTES;
/** A scan of very many channels is slow too. Beside writes, it pauses for half its duration, counted up to this. */
const EFFORT_PAUSE_MS_MAX = 100;

export type Reads = Pick<ReadQueue, "crowded" | "send">;

/** For the reads that a write waits for. They must neither queue behind scans nor count towards a crowd. */
export function unqueued(router: Router): Reads {
  return { crowded: false, send: ({ target, attempt }) => router.send(target, attempt) };
}

export class ReadQueue {
  readonly #queues = new Map<string, FairQueue>();
  readonly #bytesRead = new WeakMap<ReadAccount, number>();
  /** How many reads each account has queued or in flight, as a light reader and as a heavy one. */
  readonly #light = new Map<ReadAccount, number>();
  readonly #heavy = new Map<ReadAccount, number>();
  /** When the pause of each paused group ends. */
  readonly #pausedUntil = new Map<string, number>();

  constructor(
    private readonly router: Router,
    private readonly env: Env,
    private readonly hasWrites: () => boolean,
  ) {}

  /** Whether readers should ask for short batches, and for none ahead of need. */
  get crowded(): boolean {
    const heavy = this.#heavy.size;
    return heavy + this.#light.size >= CROWD_READERS || (heavy >= CROWD_HEAVY_READERS && this.hasWrites());
  }

  /** A reader that has caught up counts as light again. */
  markCaughtUp(account: ReadAccount): void {
    this.#bytesRead.delete(account);
  }

  /** Like `Router.send`, but waits in a queue first. The wait does not count against the router's retry budget. */
  async send<T>(read: Read<T>): Promise<T> {
    const { account, bytes, unbounded, effort = 0 } = read;
    const isHeavy = (this.#bytesRead.get(account) ?? 0) + effort > LIGHT_BYTES_MAX;
    const readers = isHeavy ? this.#heavy : this.#light;
    const group = `${account.group.name} ${read.kind} ${unbounded}`;
    const leaseMs = unbounded ? UNBOUNDED_LEASE_MS : undefined;
    const claim = { group, client: account, cost: () => this.#cost(read, isHeavy), leaseMs };
    addReads(readers, account, 1);
    const releaseQueue = await this.#queueFor(read, isHeavy).enter(claim);
    let isReleased = false;
    // A read that is waiting for a range to come back costs the nodes nothing, so it stops counting as a reader.
    const release = (): void => {
      if (!isReleased) addReads(readers, account, -1);
      isReleased = true;
      releaseQueue();
    };
    try {
      if (account.closed && !read.shared) throw new ApiError("service_unavailable", "The response has been closed.");
      const began = this.env.now();
      const answer = await this.#route(read, release);
      const length = read.lengthOf(answer);
      const isLong = length > Math.max(2 * bytes, LONG_BYTES_MIN);
      this.#bytesRead.set(account, (this.#bytesRead.get(account) ?? 0) + length + effort);
      if (unbounded && length > 0) account.oversize = isLong ? length : 0;
      if (length > LONG_BYTES_MIN && this.crowded && this.hasWrites()) this.#pause(group, length / LONG_BYTES_PER_MS);
      else if (effort > LIGHT_BYTES_MAX && this.hasWrites())
        this.#pause(group, Math.min(this.env.now() - began, EFFORT_PAUSE_MS_MAX) / 2);
      return answer;
    } finally {
      release();
    }
  }

  /** How much of its queue's capacity a read takes. A higher cost lets fewer reads run at once. */
  #cost<T>({ account, bytes, unbounded, shared, effort = 0 }: Read<T>, isHeavy: boolean): number {
    const mayBeLong = unbounded && (account.oversize > 0 || (this.crowded && !shared));
    const yieldsToWrites = !shared && this.hasWrites();
    if (mayBeLong || (yieldsToWrites && this.crowded)) return isHeavy || mayBeLong ? WINDOW_BYTES : WINDOW_BYTES / 2;
    if (unbounded) return Math.max(bytes + effort, UNBOUNDED_COST_MIN);
    return Math.max(bytes + effort, yieldsToWrites ? BESIDE_WRITES_COST_MIN : COST_MIN);
  }

  /** A read that finds no copy to answer it releases its share of the queue while the router retries. */
  #route<T>({ target, attempt }: Read<T>, release: Release): Promise<T> {
    let isSent = false;
    const answer = this.router.send(target, (connection, to) => {
      isSent = true;
      return attempt(connection, to).catch((error) => {
        release();
        throw error;
      });
    });
    if (!isSent) this.env.soon(() => isSent || release());
    return answer;
  }

  /** Picks among the queues of the node that will probably answer. */
  #queueFor<T>({ target: { db, range, intent }, kind }: Read<T>, isHeavy: boolean): FairQueue {
    const key = `${intent?.node ?? db.placement[range]?.[0]} ${isHeavy} ${kind === "filter"}`;
    const isPaused = (group: string): boolean => this.#pausedUntil.has(group);
    const queue = this.#queues.get(key) ?? new FairQueue(this.env, WINDOW_BYTES, isPaused);
    this.#queues.set(key, queue);
    return queue;
  }

  #pause(group: string, pauseMs: number): void {
    const now = this.env.now();
    const until = Math.max(now, this.#pausedUntil.get(group) ?? now) + pauseMs;
    this.#pausedUntil.set(group, until);
    this.env.after(until - now, () => {
      if (this.#pausedUntil.get(group) !== until) return;
      this.#pausedUntil.delete(group);
      for (const queue of this.#queues.values()) queue.advance();
    });
  }
}

function addReads(readers: Map<ReadAccount, number>, account: ReadAccount, change: number): void {
  const reads = (readers.get(account) ?? 0) + change;
  if (reads > 0) readers.set(account, reads);
  else readers.delete(account);
}
