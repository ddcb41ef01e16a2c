/** Follows a database's feed across outages, and resumes each time from the last complete row. */
import { RollbackError, ShardfeedError, unavailable } from "./errors.js";
import { RetryBudget, type RetryOptions, sleep } from "./retry.js";
import { bodyWithSelector, excerpt, parseJson } from "./text.js";
import { type Exchange, pathSegment, type Transport } from "./transport.js";

const HEARTBEAT_MS = 1000;
/** The wait before a feed whose bearer token has expired is opened again, so that no fault can make that a busy loop. */
const RENEWAL_PAUSE_MS = 100;
const BARE_HEARTBEAT_MS = 10_000;
const SILENCE_MS_MAX = 30_000;
/** The server's limit on a document with all its revisions. */
const LINE_LENGTH_MAX = 64 * 1024 * 1024;
/** Matches the start of a row, and captures its token. A heartbeat is a row whose id is null. */
const ROW = /^\{"seq":"([^"]+)","id":(null)?/;
/** The lines that surround the rows of a normal feed. */
const FRAME = ["", '{"results":[', "]"];
const TRANSIENT_ENDINGS = ["service_unavailable", "internal_server_error"];

/** A row of a feed or of a batch. */
export interface Change<Doc = Record<string, unknown>> {
  readonly seq: string;
  readonly id: string;
  readonly changes: readonly { readonly rev: string }[];
  readonly deleted?: true;
  /** The channels that the document has left. */
  readonly removed?: readonly string[];
  /** The reader has lost the channels through which it had the document. */
  readonly revoked?: true;
  readonly doc?: Doc & { readonly _id: string; readonly _rev: string };
}

export interface FeedOptions extends RetryOptions {
  /** A token, a time, "now", or "0", which is the default. */
  readonly since?: string | undefined;
  /** With false, the feed ends when it has caught up. */
  readonly follow?: boolean | undefined;
  readonly limit?: number | undefined;
  readonly includeDocs?: boolean | undefined;
  readonly channels?: readonly string[] | undefined;
  /** When `channels` differ from those that `since` has covered, first gives the documents of the new ones. */
  readonly backfill?: boolean | undefined;
  /** Gives a row with `revoked` for each document of the channels that the reader has lost. */
  readonly revocations?: boolean | undefined;
  /** An object, or its JSON text. */
  readonly selector?: object | string | undefined;
  readonly docIds?: readonly string[] | undefined;
  /** Each by its name, or by its number from 0. */
  readonly ranges?: readonly (string | number)[] | undefined;
  /** Shows nothing that only a minority of the copies hold. */
  readonly durable?: boolean | undefined;
  /** With false, the position advances only with rows, and an idle feed then costs the server no reads. */
  readonly heartbeatSeq?: boolean | undefined;
  /** Is awaited before any row that follows a rollback. Without it, the feed throws the error. */
  readonly onRollback?: ((rollback: RollbackError) => void | Promise<void>) | undefined;
  /** Ends the iteration, without an error. */
  readonly signal?: AbortSignal | undefined;
}

/** The rows that arrived together. There may be none, when only the position has moved. */
export interface FeedPage {
  /** Each row's JSON, as the server sent it. */
  readonly lines: readonly string[];
  /** The token to save once these rows are handled. */
  readonly seq: string;
}

/** The last line of a feed. */
interface FeedEnd {
  readonly last_seq: string;
  readonly pending: number;
  readonly error?: string;
  readonly reason?: string;
}

export class Feed<Doc = Record<string, unknown>> implements AsyncIterable<Change<Doc>> {
  readonly #transport: Transport;
  readonly #db: string;
  readonly #options: FeedOptions;

  constructor(transport: Transport, db: string, options: FeedOptions) {
    if ([options.channels, options.selector, options.docIds].filter((given) => given !== undefined).length > 1) {
      throw new TypeError("Give only one of `channels`, `selector` and `docIds`.");
    }
    this.#transport = transport;
    this.#db = db;
    this.#options = options;
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<Change<Doc>, void> {
    for await (const { lines } of this.pages()) {
      for (const line of lines) {
        if (this.#options.signal?.aborted) return;
        yield this.#transport.parse<Change<Doc>>(line);
      }
    }
  }

  /** Yields an empty page each time the server accepts the position, and then the rows as text. */
  async *pages(): AsyncGenerator<FeedPage, void> {
    const { follow = true, limit = Number.POSITIVE_INFINITY, heartbeatSeq = true, signal } = this.#options;
    const retries = new RetryBudget(this.#options);
    let seq = this.#options.since ?? "0";
    let rowsLeft = limit;
    while (!signal?.aborted && rowsLeft > 0) {
      let exchange: Exchange | undefined;
      try {
        // To ask for `now` again after a reconnection would skip what was written meanwhile.
        if (seq === "now") seq = await this.#head();
        exchange = await this.#connect(seq, rowsLeft);
        await this.#reportRollback(exchange);
        yield { lines: [], seq };
        let end: FeedEnd | undefined;
        for await (const received of readLines(exchange)) {
          const page = parseLines(received);
          if (page.seq !== undefined || (!heartbeatSeq && !page.end)) retries.succeeded();
          end = page.end;
          seq = end?.last_seq ?? page.seq ?? seq;
          rowsLeft -= page.lines.length;
          yield { lines: page.lines, seq };
          if (end) break;
        }
        if (!end) throw unavailable("The feed was cut short.");
        const { error, reason = "", pending } = end;
        if (error === "unauthorized" && this.#transport.renewsToken) {
          await sleep(RENEWAL_PAUSE_MS, signal);
          continue;
        }
        if (error) throw new ShardfeedError(error, reason, { transient: TRANSIENT_ENDINGS.includes(error) });
        if (rowsLeft === 0 || (!follow && pending === 0)) return;
        // Either the coordinator is stopping, or there was a rollback, which the next response will report.
        throw unavailable("The server ended the feed.");
      } catch (error) {
        exchange?.close();
        if (!signal?.aborted) await retries.waitToRetry(error, signal);
      } finally {
        exchange?.close();
      }
    }
  }

  async #head(): Promise<string> {
    const parts = { signal: this.#options.signal };
    return (await this.#transport.json<{ update_seq: string }>("GET", pathSegment(this.#db), parts)).update_seq;
  }

  #connect(since: string, rowsLeft: number): Promise<Exchange> {
    const { follow = true, includeDocs, durable, ranges, channels, selector, docIds, signal } = this.#options;
    const { backfill, revocations, heartbeatSeq = true } = this.#options;
    const query = {
      feed: follow ? "continuous" : "normal",
      since,
      heartbeat: String(heartbeatSeq ? HEARTBEAT_MS : BARE_HEARTBEAT_MS),
      heartbeat_seq: String(heartbeatSeq),
      ...(Number.isFinite(rowsLeft) && { limit: String(rowsLeft) }),
      ...(includeDocs && { include_docs: "true" }),
      ...(durable && { durable: "true" }),
      ...(backfill && { backfill: "true" }),
      ...(revocations && { revocations: "true" }),
      ...(ranges && { ranges: ranges.join(",") }),
      ...(docIds && { filter: "_doc_ids" }),
      ...(selector !== undefined && { filter: "_selector" }),
    };
    const body = bodyWithSelector({ doc_ids: docIds, channels: channels?.join(",") }, selector);
    const parts = { query, body, silenceMs: SILENCE_MS_MAX, signal };
    return this.#transport.open("POST", `${pathSegment(this.#db)}/_changes`, parts);
  }

  async #reportRollback(exchange: Exchange): Promise<void> {
    const header = exchange.header("x-shardfeed-rollback");
    if (!header) return;
    const rollback = new RollbackError(this.#db, this.#transport.parse(header));
    if (!this.#options.onRollback) throw rollback;
    await this.#options.onRollback(rollback);
  }
}

/** Yields the complete lines of each chunk. A partial line that a broken connection leaves is discarded. */
async function* readLines(exchange: Exchange): AsyncGenerator<string[]> {
  let rest = "";
  for await (const text of exchange.chunks()) {
    const lines = text.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop() as string;
    if (rest.length > LINE_LENGTH_MAX) {
      throw new ShardfeedError("bad_response", `A row is longer than ${LINE_LENGTH_MAX} characters.`);
    }
    if (lines.length > 0) yield lines;
  }
}

/** Sorts lines into rows, the token of the last row or heartbeat, and the feed's end. */
function parseLines(received: readonly string[]): { lines: string[]; seq?: string; end?: FeedEnd } {
  const page: ReturnType<typeof parseLines> = { lines: [] };
  for (const whole of received) {
    const line = whole.endsWith(",") ? whole.slice(0, -1) : whole;
    const [, seq, isHeartbeat] = ROW.exec(line) ?? [];
    if (seq) {
      page.seq = seq;
      if (!isHeartbeat) page.lines.push(line);
    } else if (!FRAME.includes(line)) page.end = parseFeedEnd(line);
  }
  return page;
}

function parseFeedEnd(line: string): FeedEnd {
  const end = /^\{?"last_seq":"/.test(line) && parseJson(line.startsWith("{") ? line : `{${line}`);
  if (end) return end as FeedEnd;
  throw new ShardfeedError("bad_response", `This is no line of a Shardfeed feed: ${excerpt(line)}`);
}
