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
  decodeToken,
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
import type { Dispatcher } from "./dispatcher.js";
import { DispatcherPool } from "./dispatcher-pool.js";
import { ProgressCleaner } from "./progress-cleaner.js";
import { ProgressStore, progressId, type Stored } from "./progress-store.js";
import { type Subject, startOf } from "./range-source.js";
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
  readonly #pool: DispatcherPool;
  readonly #cleaner: ProgressCleaner;
  readonly #subjects = new WeakMap<DatabaseRecord, Map<string, Subject>>();
  #takes = 0;

  constructor(private readonly parts: Parts) {
    const { catalog, databases, documents, feeds, env } = parts;
    this.#store = new ProgressStore(databases, documents);
    this.#pool = new DispatcherPool({ catalog, feeds, env, store: this.#store, date: () => this.#date() });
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
    const subject = this.#subject(db, named(db, name));
    return describeConsumer(this.parts.router, subject, await this.#progress(subject), this.#date());
  }

  async parked(db: DatabaseRecord, name: string): Promise<ParkedRow[]> {
    const ranges = await this.#progress(this.#subject(db, named(db, name)));
    return ranges.flatMap(({ parked }) => parked.filter(({ retry }) => !retry));
  }

  async take(db: DatabaseRecord, name: string, request: TakeRequest): Promise<ConsumerBatch | undefined> {
    if (this.#takes >= LIMITS.takesMax) {
      throw new ApiError("too_many_requests", `At most ${LIMITS.takesMax} takes may be in progress at once.`);
    }
    this.#takes++;
    try {
      return await this.#use(db, name, (dispatcher) => {
        if (request.waitMs > 0) this.#pool.followOthers();
        return dispatcher.take(request);
      });
    } finally {
      this.#takes--;
    }
  }

  async ack(db: DatabaseRecord, name: string, batch: string, failed: readonly ParkedRow[]): Promise<void> {
    await this.#change(db, name, batch, (progress, _, id, date) => Progress.ack(progress, id, failed, date));
  }

  async extend(db: DatabaseRecord, name: string, batch: string): Promise<number> {
    await this.#change(db, name, batch, Progress.extend);
    return named(db, name).leaseMs;
  }

  async release(db: DatabaseRecord, name: string, batch: string, failure: string | undefined): Promise<void> {
    await this.#change(db, name, batch, (progress, consumer, id, date) =>
      Progress.release(progress, consumer, { id, failure }, date),
    );
  }

  retry(db: DatabaseRecord, name: string, ids: readonly string[] | undefined): Promise<number> {
    const chosen = ids && new Set(ids);
    const retryIn = async (slot: Dispatcher["slots"][number]): Promise<number> => {
      let count = 0;
      await slot.update((stored, { consumer }, date) => {
        const progress = Progress.atDate(stored, consumer, date);
        count = progress.parked.filter(({ id, retry }) => !retry && (chosen?.has(id) ?? true)).length;
        return count > 0 ? Progress.retry(progress, chosen) : stored;
      });
      return count;
    };
    return this.#use(db, name, async ({ slots }) =>
      (await allOf(slots.map(retryIn))).reduce((sum, each) => sum + each),
    );
  }

  /** The consumers that a trim must stop short of. A checkpoint that lags only over rows of no concern is moved first. */
  async holds(db: DatabaseRecord): Promise<TrimHold[]> {
    // Another coordinator may just have created a consumer.
    await this.parts.catalog.refresh();
    const holds: TrimHold[] = [];
    for (const consumer of consumersOf(this.#latest(db))) {
      const subject = this.#subject(db, consumer);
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

  /** The consumers' progress for a backup. A batch that is out counts as never taken. */
  async exportProgress(db: DatabaseRecord): Promise<SavedProgress[]> {
    const saved: SavedProgress[] = [];
    for (const consumer of consumersOf(db)) {
      const ranges = await this.#progress({ db, consumer, start: decodeToken(consumer.since) });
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
        const [before] = (await this.#store.load([id])) as [Stored];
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

  #change(
    db: DatabaseRecord,
    name: string,
    batch: string,
    change: (progress: RangeProgress, consumer: Consumer, leaseId: string, date: number) => RangeProgress,
  ): Promise<RangeProgress> {
    return this.#use(db, name, (dispatcher) => {
      const { slot, leaseId } = dispatcher.parseBatch(batch);
      return slot.update((progress, { consumer }, date) => change(progress, consumer, leaseId, date));
    });
  }

  /** Each range's progress as it is stored now, with the leases that have run out counted. */
  async #progress(subject: Subject): Promise<RangeProgress[]> {
    const { db, consumer } = subject;
    const stored = await this.#store.load(db.placement.map((_, range) => progressId(db, consumer, range)));
    return stored.map(({ progress }, range) =>
      Progress.atDate(Progress.inEpoch(progress, consumer, startOf(subject, range)), consumer, this.#date()),
    );
  }

  /** Turns `since` into a token. One that was rolled back becomes the place that it goes back to. */
  async #resolve(db: DatabaseRecord, since: Since, { channels }: ConsumerSettings, acceptGap = false): Promise<string> {
    if (since === "foreign" || (typeof since === "object" && !tokenFor(since, db))) {
      throw badRequest("`since` is a token of another database.");
    }
    const options = { ...PLAIN_FEED, since, channels, acceptGap, limit: 0, durableOnly: true, live: false };
    const feed = await this.parts.feeds.open(db, options);
    feed.close();
    return feed.lastSeq();
  }

  #configure(
    db: DatabaseRecord,
    check: RecordCheck | undefined,
    change: (now: readonly Consumer[]) => Consumer[],
  ): Promise<void> {
    return this.parts.databases.configure(db, (current) => ({ consumers: change(consumersOf(current)) }), check);
  }

  async #use<T>(db: DatabaseRecord, name: string, work: (dispatcher: Dispatcher) => Promise<T>): Promise<T> {
    const consumer = named(db, name);
    return this.#pool.use(db, consumer, () => this.#subject(db, consumer), work);
  }

  /** The consumer as the catalog has it at this moment. */
  #subject(known: DatabaseRecord, { id, name }: Consumer): Subject {
    const db = this.#latest(known);
    const subjects = this.#subjects.get(db) ?? new Map<string, Subject>();
    let subject = subjects.get(id);
    if (!subject) {
      const consumer = consumersOf(db).find((each) => each.id === id);
      if (!consumer) throw consumerNotFound(name);
      subject = { db, consumer, start: decodeToken(consumer.since) };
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
