/** Reads one consumer's progress in the ranges of one record, after any that they inherit has been handed over. */
import type { Catalog } from "@shardfeed/catalog";
import type { Consumer, DatabaseRecord, RangeProgress } from "@shardfeed/core";
import { ancestorOf, everyQ, isHandedOver, isSeal } from "@shardfeed/core";
import { allOf } from "../all-of.js";
import { RangeSplit } from "../routing/range-split.js";
import type { Handovers, Parent } from "./handovers.js";
import { type ProgressStore, progressId, type StoredDocument } from "./progress-store.js";

export interface Stored extends Pick<StoredDocument, "revs"> {
  /** Undefined until the range's first batch. */
  readonly progress: RangeProgress | undefined;
}

export interface ReaderParts {
  readonly catalog: Pick<Catalog, "refresh">;
  readonly store: ProgressStore;
  readonly handovers: Handovers;
}

export class ProgressReader {
  /** The ids of the ancestors that are known to have been handed over. */
  readonly #handedOver = new Set<string>();

  constructor(
    private readonly parts: ReaderParts,
    private readonly db: DatabaseRecord,
    private readonly consumer: Consumer,
  ) {}

  /** Fails with `RangeSplit` if one of the ranges has itself been sealed. */
  async load(ranges: readonly number[]): Promise<Stored[]> {
    const { db, consumer } = this;
    if (db.settings.earlierQs?.length) await this.#inherit(ranges);
    const loaded = await this.parts.store.load(ranges.map((range) => progressId(db, consumer, range)));
    const stored = loaded.flatMap(({ document, revs }) =>
      document && isSeal(document) ? [] : { progress: document, revs },
    );
    if (stored.length === loaded.length) return stored;
    // Another coordinator has heard of the flip first.
    await this.parts.catalog.refresh();
    throw new RangeSplit();
  }

  async #inherit(ranges: readonly number[]): Promise<void> {
    const { store, handovers } = this.parts;
    const generations = this.#ancestors(ranges);
    const ids = generations.flat().flatMap(({ id }) => (this.#handedOver.has(id) ? [] : id));
    if (ids.length === 0) return;
    const loaded = await store.load(ids);
    for (const [index, id] of ids.entries()) if (isFinished(loaded[index] as StoredDocument)) this.#handedOver.add(id);
    const finish = async (parent: Parent): Promise<void> => {
      if (!this.#handedOver.has(parent.id)) await handovers.finish(this.db, this.consumer, parent);
      this.#handedOver.add(parent.id);
    };
    for (const parents of generations) await allOf(parents.map(finish));
  }

  /** One list for each split, oldest first. */
  #ancestors(ranges: readonly number[]): Parent[][] {
    const { db, consumer } = this;
    const qs = everyQ(db);
    return qs.slice(1).map((childQ, splits) => {
      const q = qs[splits] as number;
      const parents = new Set(ranges.map((range) => ancestorOf(range, db.q, q)));
      return [...parents].map((range) => ({ id: progressId({ uuid: db.uuid, q }, consumer, range), range, q, childQ }));
    });
  }
}

/** A version that lost to the seal after a partition may still name parked documents, and a write deletes it. */
function isFinished({ document, revs }: StoredDocument): boolean {
  return isHandedOver(document) && revs.length === 1;
}
