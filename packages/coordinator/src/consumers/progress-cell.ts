/**
 * One document of progress, as this coordinator last saw it. Remembering it spares most requests a read. Operations on
 * it take turns, and if another coordinator has moved on, the write fails and the operation is planned again.
 */
import { ApiError, generationOf, type RangeProgress } from "@shardfeed/core";
import type { Stored } from "./progress-reader.js";
import type { ProgressStore } from "./progress-store.js";

const TRIES_MAX = 8;

export interface CellEvents {
  /** An operation has ended. */
  onDone(): void;
  /** A read has found a revision other than the remembered one. */
  onForeignChange(): void;
}

/** Thrown by an attempt that finds, part of the way through, that the remembered progress is old. */
export class OutOfDate extends Error {}

export class ProgressCell {
  /** How many operations are running or queued. */
  busy = 0;
  /** Undefined when it must be read again. */
  #stored: Stored | undefined;
  /** Counts the changes to `#stored`, so that a slow read cannot replace something newer. */
  #version = 0;
  /** The highest generation of the document that another coordinator is known to have written. */
  #generationSeen = 0;
  #queue: Promise<unknown> = Promise.resolve();

  constructor(
    private readonly store: Pick<ProgressStore, "save">,
    readonly id: string,
    private readonly read: () => Promise<Stored>,
    private readonly events: CellEvents,
  ) {}

  /** The document as last seen, unless a later revision is known to exist. */
  get fresh(): Stored | undefined {
    const stored = this.#stored;
    return stored && generationOf(stored.revs[0] ?? "0") >= this.#generationSeen ? stored : undefined;
  }

  /** The document has this revision or a later one. Without `rev`, it may have any. */
  notice(rev?: string): void {
    if (rev === undefined) this.#remember(undefined);
    else this.#generationSeen = Math.max(this.#generationSeen, generationOf(rev));
  }

  /** Call before a read of the document, and pass its result to the function that this returns. */
  beginLoad(): (stored: Stored) => void {
    const [version, generationSeen] = [this.#version, this.#generationSeen];
    return (stored) => {
      if (version !== this.#version) return;
      if (generationSeen === this.#generationSeen) this.#generationSeen = 0;
      if (stored.revs[0] !== this.#stored?.revs[0]) this.events.onForeignChange();
      this.#remember(stored);
    };
  }

  /** Runs `attempt` when its turn comes, and again on newly read progress for as long as it returns undefined. */
  repeat<T>(attempt: (stored: Stored, isJustRead: boolean) => Promise<{ value: T } | undefined>): Promise<T> {
    const run = async (): Promise<T> => {
      for (let tries = 0; tries < TRIES_MAX; tries++) {
        const remembered = tries === 0 ? this.fresh : undefined;
        const outcome = await attempt(remembered ?? (await this.#load()), !remembered).catch((error) => {
          if (!(error instanceof OutOfDate)) throw error;
        });
        if (outcome) return outcome.value;
      }
      throw new ApiError("service_unavailable", "Too many workers are changing this range at once.");
    };
    this.busy++;
    const result = this.#queue.then(run).finally(() => {
      this.busy--;
      this.events.onDone();
    });
    this.#queue = result.catch(() => {});
    return result;
  }

  /** Resolves with false if `before` was out of date. */
  async save(before: Stored, progress: RangeProgress): Promise<boolean> {
    try {
      const rev = await this.store.save(this.id, before, progress);
      this.#remember(rev === undefined ? undefined : { progress, revs: [rev] });
    } catch (error) {
      this.#remember(undefined);
      throw error;
    }
    return this.#stored !== undefined;
  }

  async #load(): Promise<Stored> {
    const finish = this.beginLoad();
    const stored = await this.read();
    finish(stored);
    return stored;
  }

  #remember(stored: Stored | undefined): void {
    this.#stored = stored;
    this.#version++;
  }
}
