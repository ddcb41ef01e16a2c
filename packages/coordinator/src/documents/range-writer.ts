/** Sends the edits of one range to its owner, in order and a chunk at a time. */
import { type DatabaseRecord, type Edit, type Env, majorityOf, type Rejection, sleep } from "@shardfeed/core";
import type { Result } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import { groupByRange, type RangeGroup } from "../routing/by-range.js";
import { RangeSplit } from "../routing/range-split.js";
import type { Attempt, Router, Target } from "../routing/router.js";
import type { WriteOptions, WriteOutcome } from "../service.js";
import { WideWrites } from "./wide-writes.js";
import { chunkAt, EDITS_MAX } from "./write-chunk.js";
import type { WriteWindow } from "./write-window.js";

/** Called after a write that may show in the feed. `certain` is false if the write failed but may have been stored. */
export type WriteListener = (db: DatabaseRecord, certain: boolean) => void;

type Written = Result<"write">;

/** A request's edits for one range. An edit's write id is `requestId` and its number, which is at first its index. */
interface Share {
  readonly edits: readonly Edit[];
  readonly options: WriteOptions;
  readonly window: WriteWindow | undefined;
  readonly requestId: string;
  readonly numbers?: readonly number[];
}

/** For this long after a write, more writes are expected, and heavy work makes way for them. */
const ACTIVE_MS = 1000;
/** How long to wait when a node has taken no edit because its next commit was full. */
const FULL_COMMIT_MS = 5;

/** Divides edits among the ranges, and puts the results back in their order. */
export async function writeByRange(
  db: DatabaseRecord,
  edits: readonly Edit[],
  write: (target: Target, edits: readonly Edit[], indexes: readonly number[]) => Promise<WriteOutcome>,
): Promise<WriteOutcome> {
  const results = new Array<string | Rejection>(edits.length);
  const writeRange = async ({ target, indexes }: RangeGroup): Promise<boolean> => {
    const rangeEdits = indexes.map((index) => edits[index] as Edit);
    const outcome = await write(target, rangeEdits, indexes);
    for (const [at, result] of outcome.results.entries()) results[indexes[at] as number] = result;
    return outcome.quorum;
  };
  const ids = edits.map(({ id }) => id);
  const quorums = await allOf(groupByRange(db, ids).map(writeRange));
  return { results, quorum: !quorums.includes(false) };
}

export class RangeWriter {
  /** Together with `#count`, this makes an id that is unique to each write of each coordinator. */
  readonly #instance: string;
  readonly #wide: WideWrites;
  #count = 0;
  #sentAt = Number.NEGATIVE_INFINITY;

  constructor(
    private readonly router: Pick<Router, "send" | "latest">,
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
  write(target: Target, edits: readonly Edit[], options: WriteOptions, window?: WriteWindow): Promise<WriteOutcome> {
    const requestId = `${this.#instance}${(this.#count++).toString(36)}.`;
    return this.#write(target, { edits, options, window, requestId });
  }

  async #write(target: Target, share: Share): Promise<WriteOutcome> {
    const { db, range, local = false } = target;
    const { edits, options, window, requestId } = share;
    const { newEdits, w = majorityOf(db.n), channels } = options;
    const majority = options.w === undefined;
    const results: (string | Rejection)[] = [];
    let quorum = true;
    /** Set while the node takes fewer edits than it is sent. Only the node knows how many channels an edit leaves. */
    let editsMax: number | undefined;
    while (results.length < edits.length) {
      const offset = results.length;
      const chunk = chunkAt(edits, offset, options, editsMax);
      const numbers = share.numbers?.slice(offset, offset + chunk.edits.length);
      const attempt: Attempt<Written> = (node, { copy, route }) => {
        const { edits, blobs } = chunk;
        const params = { copy, route, requestId, offset, numbers, edits, blobs, newEdits, w, majority, channels };
        const call = (): Promise<Written> => node.call("write", params);
        return window ? window.send(node.peer, chunk.edits.length, call, chunk.weight) : call();
      };
      const send = (): Promise<Written> => this.router.send({ db, range, local, intent: { kind: "write" } }, attempt);
      const isWide = chunk.isWide || editsMax !== undefined;
      if (!isWide) this.#sentAt = this.env.now();
      const answer = await (isWide ? this.#wide.send(db, options, send) : send()).catch((error) => {
        this.onWrite(db, false);
        if (!(error instanceof RangeSplit)) throw error;
      });
      if (!answer) {
        const rest = await this.#writeToChildren(db, share, offset);
        return { results: [...results, ...rest.results], quorum: quorum && rest.quorum };
      }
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

  /** The parent may have stored some of the edits from `offset` on, so each keeps its write id in its child. */
  #writeToChildren(db: DatabaseRecord, share: Share, offset: number): Promise<WriteOutcome> {
    return writeByRange(this.router.latest(db), share.edits.slice(offset), (target, edits, indexes) => {
      const numbers = indexes.map((index) => share.numbers?.[offset + index] ?? offset + index);
      return this.#write(target, { ...share, edits, numbers });
    });
  }
}
