import { type DatabaseRecord, type Edit, type Env, majorityOf, type Rejection, sleep } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Attempt, Router, Target } from "../routing/router.js";
import { type Share, shareOut, targetOf } from "../routing/shares.js";
import type { WriteOptions, WriteOutcome } from "../service.js";
import { WideWrites } from "./wide-writes.js";
import { isBatchable, WriteBatcher } from "./write-batcher.js";
import { chunkAt, EDITS_MAX } from "./write-chunk.js";
import { WriteWindow } from "./write-window.js";

/** Told of a write to anything but `_local` documents. It is not `certain` if it failed, but may have been stored. */
export type WriteListener = (db: DatabaseRecord, certain: boolean) => void;

/** A request this small is never queued behind bulk writes, nor refused for their sake. */
const SMALL_EDITS_MAX = 10;
/** For this long after a write, others are expected, and heavy work makes way for them. */
const ACTIVE_MS = 1000;
/** How long to leave a node that took no edit because its next commit was full. */
const FULL_COMMIT_MS = 5;

/** Takes a request's edits to the owners of their ranges. */
export class Writes {
  readonly #router: Router;
  /** With a counter, unique to each write of each coordinator. */
  readonly #instance: string;
  readonly #onWrite: WriteListener;
  readonly #window = new WriteWindow();
  readonly #gatherer: WriteBatcher;
  readonly #wide: WideWrites;
  readonly #env: Env;
  #count = 0;
  #sentAt = Number.NEGATIVE_INFINITY;

  constructor(router: Router, env: Env, onWrite: WriteListener) {
    this.#router = router;
    this.#onWrite = onWrite;
    this.#env = env;
    this.#wide = new WideWrites(env, () => this.active);
    this.#instance = Buffer.from(env.randomHex(6), "hex").toString("base64url");
    this.#gatherer = new WriteBatcher(env, (target, edits, options) => this.#send(target, edits, options, false));
  }

  /** Whether ordinary writes are being made. */
  get active(): boolean {
    return this.#env.now() - this.#sentAt < ACTIVE_MS;
  }

  checkRoom(): void {
    this.#window.checkRoom();
  }

  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    const only = edits.length === 1 ? edits[0] : undefined;
    if (only && isBatchable(only)) return this.#gatherer.write(targetOf(db, only.id), only, options);
    return this.#writeShares(db, edits, options);
  }

  async #writeShares(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome> {
    const isBulk = edits.length > SMALL_EDITS_MAX;
    if (isBulk) this.checkRoom();
    const results = new Array<string | Rejection>(edits.length);
    const writeShare = async ({ target, indexes }: Share): Promise<boolean> => {
      const share = indexes.map((index) => edits[index] as Edit);
      const outcome = await this.#send(target, share, options, isBulk);
      outcome.results.forEach((result, at) => {
        results[indexes[at] as number] = result;
      });
      return outcome.quorum;
    };
    const ids = edits.map(({ id }) => id);
    const quorums = await allOf(shareOut(db, ids).map(writeShare));
    return { results, quorum: !quorums.includes(false) };
  }

  /** Writes edits of one range, in order. */
  async #send(target: Target, edits: readonly Edit[], options: WriteOptions, isBulk: boolean): Promise<WriteOutcome> {
    const { db, range, local = false } = target;
    const { newEdits, w = majorityOf(db.n) } = options;
    const requestId = `${this.#instance}${(this.#count++).toString(36)}.`;
    const results: (string | Rejection)[] = [];
    let quorum = true;
    /** Set while the node takes fewer edits than it is sent. Only it can tell how many channels an edit leaves. */
    let editsMax: number | undefined;
    while (results.length < edits.length) {
      const offset = results.length;
      const chunk = chunkAt(edits, offset, options, editsMax);
      const attempt: Attempt<Result<"write">> = (node, { copy, route }) => {
        const params = { copy, route, requestId, offset, edits: chunk.edits, blobs: chunk.blobs, newEdits, w };
        const call = (): Promise<Result<"write">> => node.call("write", params);
        return isBulk ? this.#window.send(node.peer, chunk.edits.length, call, chunk.weight) : call();
      };
      const send = (): Promise<Result<"write">> => this.#router.send({ db, range, local, changes: true }, attempt);
      const isWide = chunk.isWide || editsMax !== undefined;
      if (!isWide) this.#sentAt = this.#env.now();
      const answer = await (isWide ? this.#wide.send(db, options, send) : send()).catch((error) => {
        this.#onWrite(db, false);
        throw error;
      });
      if (!local && answer.results.some((result) => typeof result === "string")) this.#onWrite(db, true);
      quorum &&= answer.quorum;
      results.push(...answer.results);
      const taken = answer.results.length;
      if (taken < chunk.edits.length || editsMax !== undefined) editsMax = 2 * taken + 1;
      if (2 * taken >= EDITS_MAX) editsMax = undefined;
      if (taken === 0) await sleep(this.#env, FULL_COMMIT_MS);
    }
    return { results, quorum };
  }
}
