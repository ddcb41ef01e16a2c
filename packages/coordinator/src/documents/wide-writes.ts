/** Paces *wide* writes, which occupy every copy for long because their documents are in hundreds of channels. */
import type { DatabaseRecord, Env } from "@shardfeed/core";
import { FairQueue } from "../routing/fair-queue.js";

/** The pause after a wide write, as a multiple of its duration. It also leaves time for the sweep that follows. */
const PAUSE_FACTOR = 1.25;
/** A write that takes longer is waiting for a copy, and stops holding up the other wide writes. */
const LEASE_MS = 1000;
/** Time beyond this was spent waiting rather than working, and does not lengthen the pause. */
const WORK_MS_MAX = 200;

export class WideWrites {
  readonly #queue: FairQueue;
  #pauses = 0;

  /** Wide writes pause only while `hasOtherWrites` says that there are ordinary writes to make way for. */
  constructor(
    private readonly env: Env,
    private readonly hasOtherWrites: () => boolean,
  ) {
    this.#queue = new FairQueue(env, 1, () => this.#pauses > 0);
  }

  /** Runs one write at a time, taking the databases round-robin. */
  async send<T>(db: DatabaseRecord, request: object, write: () => Promise<T>): Promise<T> {
    const release = await this.#queue.enter({ group: db.uuid, client: request, cost: () => 1, leaseMs: LEASE_MS });
    const began = this.env.now();
    try {
      const outcome = await write();
      if (this.hasOtherWrites()) this.#pause(PAUSE_FACTOR * Math.min(this.env.now() - began, WORK_MS_MAX));
      return outcome;
    } finally {
      release();
    }
  }

  #pause(pauseMs: number): void {
    this.#pauses++;
    this.env.after(pauseMs, () => {
      this.#pauses--;
      this.#queue.advance();
    });
  }
}
