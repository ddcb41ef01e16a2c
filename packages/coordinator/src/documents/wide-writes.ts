/** Paces the writes that cost every copy a long turn, as a document in hundreds of channels does. */
import type { DatabaseRecord, Env } from "@shardfeed/core";
import { FairQueue } from "../routing/fair-queue.js";

/** After a wide write the nodes are left alone for this many times as long as it took, which also covers its sweep. */
const REST_FACTOR = 1.25;
/** A write that takes longer is waiting for a copy, and holds up the others no further. */
const LEASE_MS = 1000;
/** Beyond this, a write was waiting rather than working, which earns the nodes no rest. */
const WORK_MS_MAX = 200;

export class WideWrites {
  readonly #env: Env;
  readonly #hasOthers: () => boolean;
  readonly #lane: FairQueue;
  #rests = 0;

  /** They rest only while there are other writes to make way for. */
  constructor(env: Env, hasOthers: () => boolean) {
    this.#env = env;
    this.#hasOthers = hasOthers;
    this.#lane = new FairQueue(env, 1, () => this.#rests > 0);
  }

  /** One at a time, the databases in turn. */
  async send<T>(db: DatabaseRecord, request: object, write: () => Promise<T>): Promise<T> {
    const leave = await this.#lane.enter({ group: db.uuid, owner: request, cost: () => 1, leaseMs: LEASE_MS });
    const began = this.#env.now();
    try {
      const outcome = await write();
      if (this.#hasOthers()) this.#rest(REST_FACTOR * Math.min(this.#env.now() - began, WORK_MS_MAX));
      return outcome;
    } finally {
      leave();
    }
  }

  #rest(restMs: number): void {
    this.#rests++;
    this.#env.after(restMs, () => {
      this.#rests--;
      this.#lane.advance();
    });
  }
}
