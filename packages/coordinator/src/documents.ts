import {
  type Attachment,
  type DatabaseRecord,
  decodeLeaves,
  type Edit,
  type Env,
  isLocalId,
  type Leaf,
  majorityOf,
  type Rejection,
  rangeOf,
} from "@shardfeed/core";
import { BLOB_CHUNK_BYTES } from "@shardfeed/wire";
import { listDocuments } from "./listing.js";
import { allOf, type Router, type Target } from "./router.js";
import type { DocumentService, Listing, ListOptions, WriteOptions, WriteOutcome } from "./service.js";
import { WriteWindow } from "./write-window.js";

/** One message to a node. Small enough that applying it never makes the node miss a heartbeat. */
const CHUNK_EDITS_MAX = 1000;
const CHUNK_LENGTH_MAX = 1024 * 1024;
/** An edit costs a node as much as all the leaves of its document, and a replicator may add hundreds to one. */
const CHUNK_REPEATS_MAX = 32;
const CHUNK_IDS_MAX = 1000;
const SHARES_AT_ONCE_MAX = 16;

interface Share {
  readonly target: Target;
  /** Into the request's list. */
  readonly indexes: number[];
}

function targetOf(db: DatabaseRecord, id: string): Target {
  return { db, range: rangeOf(id, db.q), local: isLocalId(id) };
}

function shareOut(db: DatabaseRecord, ids: readonly string[]): Share[] {
  const shares = new Map<number, Share>();
  ids.forEach((id, index) => {
    const target = targetOf(db, id);
    const key = target.local ? -1 - target.range : target.range;
    const share = shares.get(key);
    if (share) share.indexes.push(index);
    else shares.set(key, { target, indexes: [index] });
  });
  return [...shares.values()];
}

/** Told of a write to anything but `_local` documents. It is not `certain` if it failed, but may have been stored. */
export type WriteListener = (db: DatabaseRecord, certain: boolean) => void;

export class Documents implements DocumentService {
  readonly #router: Router;
  /** With a counter, unique to each write of each coordinator. */
  readonly #instance: string;
  readonly #onWrite: WriteListener;
  readonly #window = new WriteWindow();
  #writes = 0;

  constructor(router: Router, env: Env, onWrite: WriteListener) {
    this.#router = router;
    this.#onWrite = onWrite;
    this.#instance = Buffer.from(env.randomHex(6), "hex").toString("base64url");
  }

  async write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    const { newEdits, w = majorityOf(db.n) } = options;
    this.#window.admit(edits.length);
    const results = new Array<string | Rejection>(edits.length);
    let quorum = true;
    const writeShare = async ({ target, indexes }: Share): Promise<void> => {
      const requestId = `${this.#instance}${(this.#writes++).toString(36)}.`;
      for (let next = 0; next < indexes.length; ) {
        const chunk: Edit[] = [];
        const carried = new Map<string, Uint8Array>();
        const ids = newEdits ? undefined : new Set<string>();
        for (
          let length = 0;
          next + chunk.length < indexes.length && chunk.length < CHUNK_EDITS_MAX && length < CHUNK_LENGTH_MAX;
        ) {
          const edit = edits[indexes[next + chunk.length] as number] as Edit;
          if (ids && chunk.length - ids.add(edit.id).size >= CHUNK_REPEATS_MAX) break;
          length += edit.body.length;
          chunk.push(edit);
          for (const attachment of edit.attachments) {
            const bytes = "blob" in attachment && options.blobs?.get(attachment.blob);
            if (!bytes) continue;
            carried.set(attachment.blob, bytes);
            length += bytes.length;
          }
        }
        const sent = { requestId, offset: next, edits: chunk, blobs: [...carried], newEdits, w };
        const answer = await this.#router.send({ ...target, changes: true }, (node, to) =>
          this.#window.send(node.peer, chunk.length, () => node.call("write", { ...to, ...sent })),
        );
        if (!target.local && answer.results.some((result) => typeof result === "string")) this.#onWrite(db, true);
        quorum &&= answer.quorum;
        for (const result of answer.results) results[indexes[next++] as number] = result;
      }
    };
    await allOf(
      shareOut(
        db,
        edits.map(({ id }) => id),
      ).map(writeShare),
    ).catch((error) => {
      this.#onWrite(db, false);
      throw error;
    });
    return { results, quorum };
  }

  async read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]> {
    const trees = new Array<readonly Leaf[]>(ids.length);
    const readShare = async ({ target, indexes }: Share): Promise<void> => {
      for (let next = 0; next < indexes.length; ) {
        const chunk = indexes.slice(next, next + CHUNK_IDS_MAX).map((index) => ids[index] as string);
        const { entries } = await this.#router.send(target, (node, to) => node.call("read", { ...to, ids: chunk }));
        for (const entry of entries) trees[indexes[next++] as number] = entry ? decodeLeaves(entry) : [];
      }
    };
    await allOf(shareOut(db, ids).map(readShare));
    return trees;
  }

  async *readEach(db: DatabaseRecord, ids: readonly string[]): AsyncIterable<readonly Leaf[]> {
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
      await allOf(shares.slice(0, SHARES_AT_ONCE_MAX).map(fetch));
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
