/** Sends the edits of one range to its owner, in order and a chunk at a time. */
import { type DatabaseRecord, type Edit, type Env, majorityOf, type Rejection, sleep } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import type { Attempt, Router, Target } from "../routing/router.js";
import type { WriteOptions, WriteOutcome } from "../service.js";
import { WideWrites } from "./wide-writes.js";
import { chunkAt, EDITS_MAX } from "./write-chunk.js";
import type { WriteWindow } from "./write-window.js";

/** Called after a write that may show in the feed. `certain` is false if the write failed but may have been stored. */
export type WriteListener = (db: DatabaseRecord, certain: boolean) => void;

type Written = Result<"write">;

/** For this long after a write, more writes are expected, and heavy work makes way for them. */
const ACTIVE_MS = 1000;
/** How long to wait when a node has taken no edit because its next commit was full. */
const FULL_COMMIT_MS = 5;

export class RangeWriter {
  /** Together with `#count`, this makes an id that is unique to each write of each coordinator. */
  readonly #instance: string;
  readonly #wide: WideWrites;
  #count = 0;
  #sentAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly router: Pick<Router, "send">,
    private readonly env: Env,
    private readonly onWrite: WriteListener,
  ) {
    this.#wide = new WideWrites(env, () => this.active);
    this.#instance = Buffer.from(env.randomHex(6), "hex").toString("base64url");
  }

  /** Whether ordinary writes are being made. */
  get active(): boolean {
    return this.env.now() - this.#sentAt < ACTIVE_MS;
  }

  /** With a `window`, each chunk waits there until its node has room for it. */
  async write(
    target: Target,
    edits: readonly Edit[],
    options: WriteOptions,
    window?: WriteWindow,
  ): Promise<WriteOutcome> {
    const { db, range, local = false } = target;
    const { newEdits, w = majorityOf(db.n) } = options;
    const requestId = `${this.#instance}${(this.#count++).toString(36)}.`;
    const results: (string | Rejection)[] = [];
    let quorum = true;
    /** Set while the node takes fewer edits than it is sent. Only the node knows how many channels an edit leaves. */
    let editsMax: number | undefined;
    while (results.length < edits.length) {
      const offset = results.length;
      const chunk = chunkAt(edits, offset, options, editsMax);
      const attempt: Attempt<Written> = (node, { copy, route }) => {
        const params = { copy, route, requestId, offset, edits: chunk.edits, blobs: chunk.blobs, newEdits, w };
        const call = (): Promise<Written> => node.call("write", params);
        return window ? window.send(node.peer, chunk.edits.length, call, chunk.weight) : call();
      };
      const send = (): Promise<Written> => this.router.send({ db, range, local, intent: { kind: "write" } }, attempt);
      const isWide = chunk.isWide || editsMax !== undefined;
      if (!isWide) this.#sentAt = this.env.now();
      const answer = await (isWide ? this.#wide.send(db, options, send) : send()).catch((error) => {
        this.onWrite(db, false);
        throw error;
      });
      if (!local && answer.results.some((result) => typeof result === "string")) this.onWrite(db, true);
      quorum &&= answer.quorum;
      results.push(...answer.results);
      const taken = answer.results.length;
      if (taken < chunk.edits.length || editsMax !== undefined) editsMax = 2 * taken + 1;
      if (2 * taken >= EDITS_MAX) editsMax = undefined;
      if (taken === 0) await sleep(this.env, FULL_COMMIT_MS);
    }
    return { results, quorum };
  }
}
