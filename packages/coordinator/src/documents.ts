import { type Attachment, type DatabaseRecord, decodeLeaves, type Edit, type Leaf } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import { allOf } from "./all-of.js";
import { listDocuments } from "./listing.js";
import type { Router } from "./router.js";
import type { DocumentService, Listing, ListOptions, WriteOptions, WriteOutcome } from "./service.js";
import { type Share, shareOut, targetOf } from "./shares.js";
import type { Writes } from "./write/writes.js";

const CHUNK_IDS_MAX = 1000;
const SHARES_AT_ONCE_MAX = 16;

export class Documents implements DocumentService {
  readonly #router: Router;
  readonly #writes: Writes;

  constructor(router: Router, writes: Writes) {
    this.#router = router;
    this.#writes = writes;
  }

  checkRoom(): void {
    this.#writes.checkRoom();
  }

  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    return this.#writes.write(db, edits, options);
  }

  async read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    const trees: (readonly Leaf[])[] = [];
    for await (const leaves of this.readEach(db, ids, Number.POSITIVE_INFINITY)) trees.push(leaves);
    return trees;
  }

  async *readEach(
    db: DatabaseRecord,
    ids: readonly string[],
    sharesAtOnce = SHARES_AT_ONCE_MAX,
  ): AsyncIterable<readonly Leaf[]> {
    for (let from = 0; from < ids.length; from += CHUNK_IDS_MAX) {
      const chunk = ids.slice(from, from + CHUNK_IDS_MAX);
      const shares = shareOut(db, chunk);
      const entries = new Map<number, string>();
      // A node answers for as many ids as fit in a message, and is asked again once those have been given.
      const fetch = async ({ target, indexes }: Share): Promise<void> => {
        const wanted = indexes.map((index) => chunk[index] as string);
        const answer = await this.#router.send(target, (node, to) => node.call("read", { ...to, ids: wanted }));
        for (const entry of answer.entries) entries.set(indexes.shift() as number, entry);
      };
      await allOf(shares.slice(0, sharesAtOnce).map(fetch));
      for (let index = 0; index < chunk.length; index++) {
        if (!entries.has(index)) await fetch(shares.find(({ indexes }) => indexes[0] === index) as Share);
        const entry = entries.get(index);
        entries.delete(index);
        yield entry ? decodeLeaves(entry) : [];
      }
    }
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
    { blob, length }: Attachment,
    start = 0,
    end = length,
  ): AsyncIterable<Uint8Array> {
    const target = targetOf(db, id);
    for (let offset = start; offset < end; ) {
      const index = Math.floor(offset / BLOB_CHUNK_BYTES);
      const { bytes } = await this.#router.send({ ...target, anyCopy: true }, (node, { copy }) =>
        node.call("readBlob", { copy, blob, index }),
      );
      yield bytes.subarray(offset - index * BLOB_CHUNK_BYTES, end - index * BLOB_CHUNK_BYTES);
      offset = (index + 1) * BLOB_CHUNK_BYTES;
    }
  }

  list(db: DatabaseRecord, options: ListOptions): Promise<Listing> {
    return listDocuments(this.#router, db, options);
  }
}
