/** Reads and writes documents. A request is divided among the ranges, and the results are put back in its order. */
import type { Attachment, DatabaseRecord, Departure, Edit, Env, Leaf, Rejection } from "@shardfeed/core";
import { ApiError, CONFLICT, decodeLeaves, EMPTY_HASH_PROTOCOL, hashOf } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import { documentTarget, groupByRange, type RangeGroup } from "../routing/by-range.js";
import { internalAccount, type ReadAccount } from "../routing/read-budget.js";
import { type ReadQueue, unqueued } from "../routing/read-queue.js";
import type { Attempt, Router } from "../routing/router.js";
import type { DocumentService, Listing, ListOptions, WriteOptions, WriteOutcome } from "../service.js";
import { EntryReader, SMALL_DOCUMENT_BYTES_MAX } from "./entry-reader.js";
import { listDocuments } from "./listing.js";
import { type RangeWriter, writeByRange } from "./range-writer.js";
import { isBatchable, WriteBatcher } from "./write-batcher.js";
import { WriteWindow } from "./write-window.js";

const CHUNK_IDS_MAX = 1000;
/** A write of this few edits bypasses the window, so it is never queued behind bulk writes or refused for them. */
const SMALL_EDITS_MAX = 10;

const toLeaves = (entry: string | undefined): readonly Leaf[] => (entry ? decodeLeaves(entry) : []);
const hasEmptyHash = ({ rev }: Edit): boolean => rev.endsWith("-") && hashOf(rev) === "";

export class Documents implements DocumentService {
  readonly #window = new WriteWindow();
  readonly #batcher: WriteBatcher;

  constructor(
    private readonly router: Router,
    private readonly reads: ReadQueue,
    private readonly writer: Pick<RangeWriter, "write">,
    private readonly env: Env,
    private readonly cluster: Pick<Cluster, "requireProtocol">,
  ) {
    this.#batcher = new WriteBatcher(env, (target, edits, options) => writer.write(target, edits, options));
  }

  checkRoom(): void {
    this.#window.checkRoom();
  }

  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    if (edits.some(hasEmptyHash)) return this.#writeWithEmptyHashes(db, edits, options);
    const only = edits.length === 1 ? edits[0] : undefined;
    // A batch has one set of options, and so cannot hold the writes of several members.
    if (only && isBatchable(only) && !options.channels)
      return this.#batcher.write(documentTarget(db, only.id), only, options);
    return this.#writeByRange(db, edits, options);
  }

  /** A node of release 0.1.0 takes a revision such as `1-` for a broken message, so it must never be sent one. */
  async #writeWithEmptyHashes(
    db: DatabaseRecord,
    edits: readonly Edit[],
    options: WriteOptions,
  ): Promise<WriteOutcome> {
    const refusal = options.newEdits ? undefined : await this.#allowEmptyHashes();
    const refusals: (Rejection | undefined)[] = [];
    for (const edit of edits) {
      if (!hasEmptyHash(edit)) refusals.push(undefined);
      // If the revision to replace is stored, then every node accepts its kind.
      else refusals.push(options.newEdits && !(await this.#isLeaf(db, edit)) ? CONFLICT : refusal);
    }
    const passed = edits.filter((_, index) => !refusals[index]);
    const { results, quorum } = await this.#writeByRange(db, passed, options);
    let next = 0;
    return { results: refusals.map((each) => each ?? (results[next++] as string | Rejection)), quorum };
  }

  async #allowEmptyHashes(): Promise<Rejection | undefined> {
    try {
      await this.cluster.requireProtocol(EMPTY_HASH_PROTOCOL, "A revision with an empty hash");
      return undefined;
    } catch (error) {
      if (!(error instanceof ApiError) || error.code !== "conflict") throw error;
      return { error: "forbidden", reason: error.message };
    }
  }

  async #isLeaf(db: DatabaseRecord, { id, rev }: Edit): Promise<boolean> {
    const [leaves = []] = await this.read(db, [id]);
    return leaves.some((leaf) => leaf.rev === rev);
  }

  async #writeByRange(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    const window = edits.length > SMALL_EDITS_MAX ? this.#window : undefined;
    window?.checkRoom();
    return writeByRange(db, edits, (target, share) => this.writer.write(target, share, options, window));
  }

  /** Writes and sign-ins wait for this read, so it bypasses the read queue. */
  read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    return this.router.acrossSplits(db, (latest) => this.#read(latest, ids));
  }

  async #read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    const trees = new Array<readonly Leaf[]>(ids.length);
    const readRange = async ({ target, indexes }: RangeGroup): Promise<void> => {
      // A node answers for only as many ids as fit in one message, so the rest are asked for again.
      while (indexes.length > 0) {
        const wanted = indexes.slice(0, CHUNK_IDS_MAX).map((index) => ids[index] as string);
        const { entries } = await this.router.send(target, (node, to) => node.call("read", { ...to, ids: wanted }));
        for (const [at, index] of indexes.splice(0, entries.length).entries()) trees[index] = toLeaves(entries[at]);
      }
    };
    await allOf(groupByRange(db, ids).map(readRange));
    return trees;
  }

  async *readEach(db: DatabaseRecord, ids: readonly string[], account: ReadAccount): AsyncIterable<readonly Leaf[]> {
    const only = ids.length === 1 ? await this.#readIfSmall(db, ids) : undefined;
    if (only !== undefined && account.tryTake(only.length, "next")) {
      yield toLeaves(only);
      account.release(only.length);
      return;
    }
    if (ids.length === 1) account.oversize ||= SMALL_DOCUMENT_BYTES_MAX;
    for (let from = 0; from < ids.length; from += CHUNK_IDS_MAX) {
      const reader = new EntryReader(this.reads, this.router, account, db, ids.slice(from, from + CHUNK_IDS_MAX));
      for await (const entry of reader.read()) yield toLeaves(entry);
    }
  }

  /** Reading one small document is the most common request, so it bypasses the read queue. */
  async #readIfSmall(db: DatabaseRecord, ids: readonly string[]): Promise<string | undefined> {
    const { entries } = await this.#sendFor(db, ids[0] as string, (node, to) =>
      node.call("read", { ...to, ids, sizeMax: SMALL_DOCUMENT_BYTES_MAX }),
    );
    return entries[0];
  }

  #sendFor<T>(db: DatabaseRecord, id: string, attempt: Attempt<T>): Promise<T> {
    return this.router.acrossSplits(db, (latest) => this.router.send(documentTarget(latest, id), attempt));
  }

  async readReplaced(db: DatabaseRecord, id: string, rev: string): Promise<Leaf | undefined> {
    const { entry } = await this.#sendFor(db, id, (node, to) => node.call("readReplaced", { ...to, id, rev }));
    return entry ? decodeLeaves(entry)[0] : undefined;
  }

  async readDepartures(db: DatabaseRecord, id: string, channels: readonly string[]): Promise<readonly Departure[]> {
    return (await this.#sendFor(db, id, (node, to) => node.call("readDepartures", { ...to, id, channels }))).departures;
  }

  async *readAttachment(
    db: DatabaseRecord,
    id: string,
    { blob, length }: Pick<Attachment, "blob" | "length">,
    start = 0,
    end = length,
    account = internalAccount(this.env),
  ): AsyncIterable<Uint8Array> {
    for (let offset = start; offset < end; ) {
      const index = Math.floor(offset / BLOB_CHUNK_BYTES);
      const size = Math.min(BLOB_CHUNK_BYTES, length - index * BLOB_CHUNK_BYTES);
      await account.take(size, "finish");
      const { bytes } = await this.router.acrossSplits(db, (latest) =>
        this.reads.send({
          account,
          target: { ...documentTarget(latest, id), intent: { kind: "anyCopy" } },
          bytes: size,
          unbounded: false,
          lengthOf: () => size,
          attempt: (node, { copy }) => node.call("readBlob", { copy, blob, index }),
        }),
      );
      yield bytes.subarray(offset - index * BLOB_CHUNK_BYTES, end - index * BLOB_CHUNK_BYTES);
      account.release(size);
      offset = (index + 1) * BLOB_CHUNK_BYTES;
    }
  }

  list(db: DatabaseRecord, options: ListOptions, account?: ReadAccount): Promise<Listing> {
    return listDocuments(
      account ? this.reads : unqueued(this.router),
      this.router,
      account ?? internalAccount(this.env),
      db,
      options,
    );
  }
}
