import { type Attachment, type DatabaseRecord, decodeLeaves, type Edit, type Env, type Leaf } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import { ownAccount, type ReadAccount } from "../routing/read-budget.js";
import { type ReadQueue, unqueued } from "../routing/read-queue.js";
import type { Router } from "../routing/router.js";
import { type Share, shareOut, targetOf } from "../routing/shares.js";
import type { DocumentService, Listing, ListOptions, WriteOptions, WriteOutcome } from "../service.js";
import { EntryReader, SMALL_DOCUMENT_BYTES_MAX } from "./entry-reader.js";
import { listDocuments } from "./listing.js";
import type { Writes } from "./writes.js";

const CHUNK_IDS_MAX = 1000;

const leavesOf = (entry: string | undefined): readonly Leaf[] => (entry ? decodeLeaves(entry) : []);

export class Documents implements DocumentService {
  readonly #router: Router;
  readonly #writes: Writes;
  readonly #reads: ReadQueue;
  readonly #env: Env;

  constructor(router: Router, reads: ReadQueue, writes: Writes, env: Env) {
    this.#reads = reads;
    this.#env = env;
    this.#router = router;
    this.#writes = writes;
  }

  checkRoom(): void {
    this.#writes.checkRoom();
  }

  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    return this.#writes.write(db, edits, options);
  }

  /** Writes and sign-ins wait for this, so it is never queued. */
  async read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    const trees = new Array<readonly Leaf[]>(ids.length);
    const readShare = async ({ target, indexes }: Share): Promise<void> => {
      // A node answers for as many ids as fit in a message.
      while (indexes.length > 0) {
        const wanted = indexes.slice(0, CHUNK_IDS_MAX).map((index) => ids[index] as string);
        const { entries } = await this.#router.send(target, (node, to) => node.call("read", { ...to, ids: wanted }));
        for (const [at, index] of indexes.splice(0, entries.length).entries()) trees[index] = leavesOf(entries[at]);
      }
    };
    await allOf(shareOut(db, ids).map(readShare));
    return trees;
  }

  async *readEach(db: DatabaseRecord, ids: readonly string[], account: ReadAccount): AsyncIterable<readonly Leaf[]> {
    const only = ids.length === 1 ? await this.#readIfSmall(db, ids) : undefined;
    if (only !== undefined && account.tryTake(only.length, "next")) {
      yield leavesOf(only);
      account.give(only.length);
      return;
    }
    if (ids.length === 1) account.oversize ||= SMALL_DOCUMENT_BYTES_MAX;
    for (let from = 0; from < ids.length; from += CHUNK_IDS_MAX) {
      const reader = new EntryReader(this.#reads, account, db, ids.slice(from, from + CHUNK_IDS_MAX));
      for await (const entry of reader.read()) yield leavesOf(entry);
    }
  }

  /** The commonest read waits in no queue. */
  async #readIfSmall(db: DatabaseRecord, ids: readonly string[]): Promise<string | undefined> {
    const { entries } = await this.#router.send(targetOf(db, ids[0] as string), (node, to) =>
      node.call("read", { ...to, ids, sizeMax: SMALL_DOCUMENT_BYTES_MAX }),
    );
    return entries[0];
  }

  async readReplaced(db: DatabaseRecord, id: string, rev: string): Promise<Leaf | undefined> {
    const { entry } = await this.#router.send(targetOf(db, id), (node, to) =>
      node.call("readReplaced", { ...to, id, rev }),
    );
    return entry ? decodeLeaves(entry)[0] : undefined;
  }

  async *readAttachment(
    db: DatabaseRecord,
    id: string,
    { blob, length }: Pick<Attachment, "blob" | "length">,
    start = 0,
    end = length,
    account = ownAccount(this.#env),
  ): AsyncIterable<Uint8Array> {
    const target = targetOf(db, id);
    for (let offset = start; offset < end; ) {
      const index = Math.floor(offset / BLOB_CHUNK_BYTES);
      const size = Math.min(BLOB_CHUNK_BYTES, length - index * BLOB_CHUNK_BYTES);
      await account.take(size, "finish");
      const { bytes } = await this.#reads.send({
        account,
        target: { ...target, anyCopy: true },
        bytes: size,
        unbounded: false,
        lengthOf: () => size,
        attempt: (node, { copy }) => node.call("readBlob", { copy, blob, index }),
      });
      yield bytes.subarray(offset - index * BLOB_CHUNK_BYTES, end - index * BLOB_CHUNK_BYTES);
      account.give(size);
      offset = (index + 1) * BLOB_CHUNK_BYTES;
    }
  }

  list(db: DatabaseRecord, options: ListOptions, account?: ReadAccount): Promise<Listing> {
    return listDocuments(account ? this.#reads : unqueued(this.#router), account ?? ownAccount(this.#env), db, options);
  }
}
