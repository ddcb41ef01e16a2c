/**
 * The consumers' service. Definitions are changed in the catalog. Each consumer that is in use here has a `Dispatcher`,
 * which holds nothing that must outlive it, so any coordinator can serve any request.
 */

import type { Catalog } from "@shardfeed/catalog";
import type { Consumer, ConsumerSettings, DatabaseRecord, Env, ParkedRow, RangeProgress, Since } from "@shardfeed/core";
import {
  ApiError,
  badRequest,
  CONSUMERS_PROTOCOL,
  consumerNotFound,
  isFromLaterSplit,
  LIMITS,
  Progress,
  tokenFor,
  withConsumer,
  withoutConsumer,
  withReset,
} from "@shardfeed/core";
import type { SavedProgress } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import { type Databases, databaseNotFound } from "../cluster/databases.js";
import type { Feeds } from "../feed/feeds.js";
import { PLAIN_FEED } from "../feed/plain-feed.js";
import { RangeSplit } from "../routing/range-split.js";
import type { Router } from "../routing/router.js";
import type {
  ConsumerBatch,
  ConsumerService,
  ConsumerStatus,
  DocumentService,
  RecordCheck,
  TakeRequest,
  TrimHold,
} from "../service.js";
import type { Dispatcher, LeaseChange } from "./dispatcher.js";
import { DispatcherPool } from "./dispatcher-pool.js";
import { Handovers } from "./handovers.js";
import { ProgressCleaner } from "./progress-cleaner.js";
import { ProgressReader, type ReaderParts } from "./progress-reader.js";
import { ProgressStore, progressId, type StoredDocument } from "./progress-store.js";
import { type Subject, startOf, subjectOf } from "./range-source.js";
import { describeConsumer } from "./status.js";

interface Parts {
  readonly catalog: Catalog;
  readonly cluster: Pick<Cluster, "date" | "requireProtocol">;
  readonly databases: Pick<Databases, "ensureHidden" | "configure">;
  readonly documents: DocumentService;
  readonly feeds: Feeds;
  readonly router: Router;
  readonly env: Env;
}

const ID_BYTES = 8;

export class Consumers implements ConsumerService {
  readonly #store: ProgressStore;
  readonly #readerParts: ReaderParts;
  readonly #pool: DispatcherPool;
  readonly #cleaner: ProgressCleaner;
  readonly #subjects = new WeakMap<DatabaseRecord, Map<string, Subject>>();
  #takes = 0;

  constructor(private readonly parts: Parts) {
    const { catalog, databases, documents, feeds, env } = parts;
    this.#store = new ProgressStore(databases, documents);
    this.#readerParts = { catalog, store: this.#store, handovers: new Handovers(this.#store) };
    this.#pool = new DispatcherPool({ ...this.#readerParts, catalog, feeds, env, date: () => this.#date() });
    this.#cleaner = new ProgressCleaner(catalog, this.#store, env);
  }

  async put(
    db: DatabaseRecord,
    name: string,
    settings: ConsumerSettings,
    since: Since,
    check?: RecordCheck,
  ): Promise<void> {
    const { cluster, env } = this.parts;
    await cluster.requireProtocol(CONSUMERS_PROTOCOL, "A consumer");
    await this.#store.database();
    // A repeated request must succeed even if its `since` has been trimmed meanwhile.
    const token =
      consumersOf(db).find((each) => each.name === name)?.since ?? (await this.#resolve(db, since, settings));
    const added = { ...settings, name, id: env.randomHex(ID_BYTES), epoch: 1, since: token, sinceDate: this.#date() };
    await this.#configure(db, check, (consumers) => withConsumer(consumers, added));
  }

  async reset(db: DatabaseRecord, name: string, since: Since, acceptGap: boolean, check?: RecordCheck): Promise<void> {
    const token = await this.#resolve(db, since, named(db, name), acceptGap);
    await this.#configure(db, check, (consumers) => withReset(consumers, name, token, this.#date()));
  }

  remove(db: DatabaseRecord, name: string, check?: RecordCheck): Promise<void> {
    return this.#configure(db, check, (consumers) => withoutConsumer(consumers, name));
  }

  async describe(db: DatabaseRecord, name: string): Promise<ConsumerStatus> {
    const { router } = this.parts;
    const consumer = named(db, name);
    return router.acrossSplits(db, async () => {
      const subject = this.#subject(db, consumer);
      return describeConsumer(router, subject, await this.#progress(subject), this.#date());
    });
  }

  async parked(db: DatabaseRecord, name: string): Promise<ParkedRow[]> {
    const consumer = named(db, name);
    const ranges = await this.parts.router.acrossSplits(db, async () => this.#progress(this.#subject(db, consumer)));
    return ranges.flatMap(({ parked }) => parked.filter(({ retry }) => !retry));
  }

  async take(db: DatabaseRecord, name: string, request: TakeRequest): Promise<ConsumerBatch | undefined> {
    if (this.#takes >= LIMITS.takesMax) {
      throw new ApiError("too_many_requests", `At most ${LIMITS.takesMax} takes may be in progress at once.`);
    }
    const { env } = this.parts;
    const deadlineMs = env.now() + request.waitMs;
    // A take that meets a split goes on with what is left of it. By then its ack may be too old to repeat.
    let { ack } = request;
    const onAcked = (): void => {
      ack = undefined;
    };
    this.#takes++;
    try {
      return await this.#use(db, name, (dispatcher) => {
        const waitMs = request.waitMs > 0 ? Math.max(deadlineMs - env.now(), 1) : 0;
        if (waitMs > 0) this.#pool.followOthers();
        return dispatcher.take({ ...request, waitMs, ack }, onAcked);
      });
    } finally {
      this.#takes--;
    }
  }

  async ack(db: DatabaseRecord, name: string, batch: string, failed: readonly ParkedRow[]): Promise<void> {
    await this.#use(db, name, (dispatcher) => dispatcher.ack(batch, failed));
  }

  async extend(db: DatabaseRecord, name: string, batch: string): Promise<number> {
    await this.#use(db, name, (dispatcher) => dispatcher.changeLease(batch, Progress.extend));
    return named(db, name).leaseMs;
  }

  async release(db: DatabaseRecord, name: string, batch: string, failure: string | undefined): Promise<void> {
    const release: LeaseChange = (progress, consumer, id, date) =>
      Progress.release(progress, consumer, { id, failure }, date);
    await this.#use(db, name, (dispatcher) => dispatcher.changeLease(batch, release));
  }

  async retry(db: DatabaseRecord, name: string, ids: readonly string[] | undefined): Promise<number> {
    const chosen = ids && new Set(ids);
    // If a split cuts in, the children's counts add to those of the parents that were done before it.
    let total = 0;
    const retryIn = async (slot: Dispatcher["slots"][number]): Promise<void> => {
      let count = 0;
      await slot.update((stored, { consumer }, date) => {
        const progress = Progress.atDate(stored, consumer, date);
        count = progress.parked.filter(({ id, retry }) => !retry && (chosen?.has(id) ?? true)).length;
        return count > 0 ? Progress.retry(progress, chosen) : stored;
      });
      total += count;
    };
    await this.#use(db, name, ({ slots }) => allOf(slots.map(retryIn)));
    return total;
  }

  /**
   * The consumers that a trim must stop short of. A checkpoint that lags only over rows of no concern is moved first.
   * The places are for the ranges of `db`, so this fails with `RangeSplit` if those have been split.
   */
  async holds(db: DatabaseRecord): Promise<TrimHold[]> {
    // Another coordinator may just have created a consumer.
    await this.parts.catalog.refresh();
    const holds: TrimHold[] = [];
    for (const consumer of consumersOf(this.#latest(db))) {
      const subject = this.#subject(db, consumer);
      if (subject.db.q !== db.q) throw new RangeSplit();
      if (!Progress.holdsTrims(consumer, await this.#progress(subject), this.#date())) continue;
      await this.#tidy(db, consumer);
      const places = (await this.#progress(subject)).map(({ checkpoint }) => checkpoint.place);
      holds.push({ name: consumer.name, places });
    }
    return holds;
  }

  /** Halts the consumers that a trim has overtaken. Each would also find that out when it next came to such a range. */
  async afterTrim(db: DatabaseRecord): Promise<void> {
    for (const consumer of consumersOf(this.#latest(db))) await this.#tidy(db, consumer).catch(() => {});
  }

  /**
   * The consumers' progress for a backup. A batch that is out counts as never taken. It is that of the ranges of `db`, so
   * this fails with `RangeSplit` if their children have taken it over.
   */
  async exportProgress(db: DatabaseRecord): Promise<SavedProgress[]> {
    const saved: SavedProgress[] = [];
    for (const consumer of consumersOf(db)) {
      const ranges = await this.#progress(subjectOf(db, consumer));
      saved.push(
        ...ranges.map(({ checkpoint, fence, parked }, range) => ({
          consumer: consumer.id,
          range,
          checkpoint,
          fence,
          parked,
        })),
      );
    }
    return saved;
  }

  /** For a database that is being restored. It may be repeated. */
  async importProgress(db: DatabaseRecord, saved: readonly SavedProgress[]): Promise<void> {
    for (const consumer of consumersOf(db)) {
      const own = saved.filter((each) => each.consumer === consumer.id && each.range < db.q);
      const importRange = async ({ range, checkpoint, fence, parked }: SavedProgress): Promise<void> => {
        const id = progressId(db, consumer, range);
        const [before] = (await this.#store.load([id])) as [StoredDocument];
        const progress = { ...Progress.inEpoch(undefined, consumer, checkpoint), fence, parked };
        if (await this.#store.save(id, before, progress)) return;
        throw new ApiError("service_unavailable", "Another request is finishing this restore.");
      };
      await allOf(own.map(importRange));
    }
  }

  close(): void {
    this.#cleaner.close();
    this.#pool.close();
  }

  async #tidy(db: DatabaseRecord, { name }: Consumer): Promise<void> {
    const ignoreLoss = (error: unknown): void => {
      if (!(error instanceof ApiError) || (error.code !== "since_trimmed" && error.code !== "rolled_back")) throw error;
    };
    await this.#use(this.#latest(db), name, ({ slots }) => allOf(slots.map((slot) => slot.tidy().catch(ignoreLoss))));
  }

  /** Each range's progress as it is stored now, with the leases that have run out counted. */
  async #progress(subject: Subject): Promise<RangeProgress[]> {
    const { db, consumer } = subject;
    const stored = await new ProgressReader(this.#readerParts, db, consumer).load([...db.placement.keys()]);
    return stored.map(({ progress }, range) =>
      Progress.atDate(Progress.inEpoch(progress, consumer, startOf(subject, range)), consumer, this.#date()),
    );
  }

  /** Turns `since` into a token. One that was rolled back becomes the place that it goes back to. */
  #resolve(known: DatabaseRecord, since: Since, { channels }: ConsumerSettings, acceptGap = false): Promise<string> {
    const { router, feeds } = this.parts;
    return router.acrossSplits(known, async (db) => {
      if (isFromLaterSplit(since, db)) await router.confirmUnsplit(db);
      if (since === "foreign" || (typeof since === "object" && !tokenFor(since, db))) {
        throw badRequest("`since` is a token of another database.");
      }
      const options = { ...PLAIN_FEED, since, channels, acceptGap, limit: 0, durableOnly: true, live: false };
      const feed = await feeds.open(db, options);
      feed.close();
      return feed.lastSeq();
    });
  }

  #configure(
    db: DatabaseRecord,
    check: RecordCheck | undefined,
    change: (now: readonly Consumer[]) => Consumer[],
  ): Promise<void> {
    return this.parts.databases.configure(db, (current) => ({ consumers: change(consumersOf(current)) }), check);
  }

  /** `work` is run again, with a new dispatcher, if the ranges are split meanwhile. */
  async #use<T>(db: DatabaseRecord, name: string, work: (dispatcher: Dispatcher) => Promise<T>): Promise<T> {
    const consumer = named(db, name);
    const subject = (): Subject => this.#subject(db, consumer);
    return this.parts.router.acrossSplits(db, () => this.#pool.use(db, consumer, subject, work));
  }

  /** The consumer as the catalog has it at this moment. */
  #subject(known: DatabaseRecord, { id, name }: Consumer): Subject {
    const db = this.#latest(known);
    const subjects = this.#subjects.get(db) ?? new Map<string, Subject>();
    let subject = subjects.get(id);
    if (!subject) {
      const consumer = consumersOf(db).find((each) => each.id === id);
      if (!consumer) throw consumerNotFound(name);
      subject = subjectOf(db, consumer);
      this.#subjects.set(db, subjects.set(id, subject));
    }
    return subject;
  }

  #latest({ name, uuid }: DatabaseRecord): DatabaseRecord {
    const db = this.parts.catalog.databases.get(name);
    if (db?.uuid !== uuid) throw databaseNotFound();
    return db;
  }

  #date(): number {
    return Math.floor(this.parts.cluster.date());
  }
}

function consumersOf(db: DatabaseRecord): readonly Consumer[] {
  return db.settings.consumers ?? [];
}

function named(db: DatabaseRecord, name: string): Consumer {
  const consumer = consumersOf(db).find((each) => each.name === name);
  if (!consumer) throw consumerNotFound(name);
  return consumer;
}
