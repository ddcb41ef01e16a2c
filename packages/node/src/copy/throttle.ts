/** Keeps a node's long copies (rebuilds, moves, splits and restores) out of the way of its clients' writes. */
import { type Env, sleep } from "@shardfeed/core";
import pLimit from "p-limit";
import type { GroupCommit } from "../storage/group-commit.js";
import { untilCompacted } from "../storage/store.js";

/** For this long after a client's write, more are expected. */
const ACTIVE_MS = 1000;
/** The rest after a batch, as a multiple of its duration. Above 1, most writes meet no batch at all. */
const REST_FACTOR = 1.5;
/** A batch that takes longer is waiting for a peer or a disk. It gives up its turn, and earns no longer a rest. */
const BATCH_MS_MAX = 200;

export class Throttle {
  /** Each copy has at most one batch waiting here. */
  readonly #turns = pLimit(1);
  #wroteAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly disk: Pick<GroupCommit, "store" | "synced">,
    private readonly env: Env,
  ) {}

  /** Call for each write that this node takes, as the owner or by a push. */
  noteWrite(): void {
    this.#wroteAt = this.env.now();
  }

  /** Waits while the store is behind with its compactions, so that what room is left goes to the clients. */
  async untilRoom(): Promise<void> {
    await untilCompacted(this.disk.store, (ms) => sleep(this.env, ms));
  }

  /**
   * While clients are writing, runs one batch at a time on the whole node, with a rest after each. `mayWait` is asked
   * again when the batch's turn comes, so that a queue of batches that have become urgent drains at once.
   */
  async run<T>(batch: () => Promise<T>, mayWait: () => boolean): Promise<T> {
    const { env, disk } = this;
    const isPaced = (): boolean => env.now() - this.#wroteAt <= ACTIVE_MS && mayWait();
    if (mayWait()) await this.untilRoom();
    if (!isPaced()) return batch();
    return new Promise((resolve) => {
      void this.#turns(async () => {
        const [began, rests] = [env.now(), isPaced()];
        const result = batch();
        resolve(result);
        if (!rests) return;
        const stored = result.then(() => disk.synced()).catch(() => undefined);
        await Promise.race([stored, sleep(env, BATCH_MS_MAX)]);
        await sleep(env, REST_FACTOR * Math.min(env.now() - began, BATCH_MS_MAX));
      });
    });
  }
}
