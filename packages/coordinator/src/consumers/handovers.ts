/**
 * Passes a consumer's progress from a range that has been split to its children. Each step is a compare-and-swap that
 * may be repeated, so any coordinator can finish what another began, or work beside it.
 */
import type { Consumer, DatabaseRecord, ProgressDocument, RangeProgress } from "@shardfeed/core";
import { ApiError, descendantsOf, HANDED_OVER, inheritProgress, isHandedOver, sealOf } from "@shardfeed/core";
import { allOf } from "../all-of.js";
import { type ProgressStore, progressId, type StoredDocument } from "./progress-store.js";

/** One of the `q` ranges that the database had before it was split into `childQ`. */
export interface Parent {
  readonly id: string;
  readonly range: number;
  readonly q: number;
  readonly childQ: number;
}

/** A try fails only because another coordinator's has succeeded. */
const TRIES_MAX = 16;

export class Handovers {
  /** By the parent's id, so that the requests of this coordinator do not compete with each other. */
  readonly #running = new Map<string, Promise<void>>();

  constructor(private readonly store: ProgressStore) {}

  /** The parent's own parent, if it has one, must have been handed over. */
  finish(db: DatabaseRecord, consumer: Consumer, parent: Parent): Promise<void> {
    const { id } = parent;
    const running = this.#running.get(id) ?? this.#run(db, consumer, parent).finally(() => this.#running.delete(id));
    this.#running.set(id, running);
    return running;
  }

  async #run({ uuid }: DatabaseRecord, consumer: Consumer, { id, range, q, childQ }: Parent): Promise<void> {
    const seal = await this.#repeat(() => this.#rewrite(id, sealOf));
    if (isHandedOver(seal)) return;
    const { progress } = seal;
    const create = (child: number, parent: RangeProgress): Promise<unknown> => {
      const childId = progressId({ uuid, q: childQ }, consumer, child);
      const inherit = (found: ProgressDocument | undefined): ProgressDocument =>
        found ?? inheritProgress(parent, child, childQ);
      // If another coordinator has finished first, its workers may change the child faster than this could.
      return this.#repeat(async () => (await this.#rewrite(childId, inherit)) ?? (await this.#finishedSeal(id)));
    };
    if (progress) await allOf(descendantsOf(range, q, childQ).map((child) => create(child, progress)));
    // The progress names parked documents, which must not outlast their erasure.
    await this.#repeat(() => this.#rewrite(id, () => HANDED_OVER));
  }

  /**
   * Writes even what is there already, because only a minority may have that, and the next step relies on a majority.
   * Resolves with undefined if another write came between.
   */
  async #rewrite<T extends ProgressDocument>(
    id: string,
    change: (found: ProgressDocument | undefined) => T,
  ): Promise<T | undefined> {
    const [before] = (await this.store.load([id])) as [StoredDocument];
    const document = change(before.document);
    return (await this.store.save(id, before, document)) ? document : undefined;
  }

  async #finishedSeal(id: string): Promise<ProgressDocument | undefined> {
    const [{ document }] = (await this.store.load([id])) as [StoredDocument];
    return isHandedOver(document) ? document : undefined;
  }

  async #repeat<T>(attempt: () => Promise<T | undefined>): Promise<T> {
    for (let tries = 0; tries < TRIES_MAX; tries++) {
      const outcome = await attempt();
      if (outcome) return outcome;
    }
    throw new ApiError("service_unavailable", "Too many coordinators are dividing this consumer's position at once.");
  }
}
