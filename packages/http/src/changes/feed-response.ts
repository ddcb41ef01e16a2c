/** Sends an open feed of any kind. One loop reads and writes rows, and one timer handles heartbeats and timeouts. */
import type { Feed, FeedEnd, RowSink } from "@shardfeed/coordinator";
import {
  ApiError,
  DATA_GAP,
  type DatabaseRecord,
  type Gap,
  parseGap,
  sinceTrimmedError,
  type User,
} from "@shardfeed/core";
import type { GatedFeed } from "../gate/read-gate.js";
import { encodeBase64 } from "../server/base64.js";
import { type Call, pathParam } from "../server/call.js";
import { ReplyStream } from "../server/reply.js";
import type { FeedFormat } from "./feed-formats.js";

export interface Delivery {
  /** When the response ends: once the feed has caught up, once it has also sent a row, or only when it is stopped. */
  readonly until: "caught up" | "a row" | "stopped";
  readonly format: FeedFormat;
  readonly fromNow: boolean;
  /** How long the feed may go without a row. It then sends a heartbeat if `heartbeats` is set, and otherwise ends. */
  readonly idleMs: number;
  readonly heartbeats: boolean;
  /** Whether each heartbeat is a row with no id, which carries the token. */
  readonly seqHeartbeats: boolean;
  /** Whether a row with no id is sent at each point where the reader's view is consistent. */
  readonly snapshots: boolean;
  /** Reads the attachment data that a node left out of a row. Set only if the rows may have such gaps. */
  readonly readGap?: ((gap: Gap) => AsyncIterable<Uint8Array>) | undefined;
}

/** However short its timeout, a feed gets this long to finish a read, so that a backlog is not taken for silence. */
const READ_GRACE_MS = 1000;
const READ_CHECK_MS = 10;
/** How long a heartbeat or the last line may be delayed for a fresh token. */
const REFRESH_MS_MAX = 200;
const WRITE_CHECK_MS = 100;
/** Heartbeats are rounded down to a multiple of this share of their interval, so that many feeds share a wake-up. */
const HEARTBEAT_SLACK = 1 / 50;

const END_ERRORS: Partial<Record<FeedEnd, () => ApiError>> = {
  trimmed: sinceTrimmedError,
  deleted: () => new ApiError("not_found", "The database was deleted."),
};

export class FeedResponse {
  private readonly feed: Feed;
  readonly #stream: ReplyStream;
  #unsent: string;
  #hasRows = false;
  /** Unlike `#hasRows`, this also counts the rows with no id. */
  #hasLines = false;
  #atSnapshot = false;
  /** Whether the feed has been asked for a fresh token since it became idle. */
  #refreshed = false;
  #state: "reading" | "writing" | "waiting" = "reading";
  /** Each write updates this time and the timer reads it when it fires, so that no write has to reset the timer. */
  #idleSince: number;
  #cancelTimer: (() => void) | undefined;
  #stopped = false;
  /** Whether the feed timed out in the middle of a read. That read may have had rows, so `pending` must not be 0. */
  #timedOutInRead = false;
  /** Set while a row is partly sent. An error cannot then be reported in the body. */
  #inRow = false;
  #error: ApiError | undefined;

  constructor(
    private readonly call: Call,
    private readonly gated: GatedFeed,
    private readonly delivery: Delivery,
  ) {
    const { format, fromNow } = delivery;
    const { feed } = gated;
    this.feed = feed;
    const rollback = feed.rollback && { "X-Shardfeed-Rollback": JSON.stringify(feed.rollback) };
    this.#stream = new ReplyStream(call.res, call.server.env, { ...format.headers, ...rollback });
    if (delivery.until === "caught up" && !delivery.heartbeats) this.#stream.compressible();
    this.#unsent = format.opening(feed, fromNow);
    this.#idleSince = call.server.env.now();
  }

  /** Sends the whole response. The feed is closed afterwards, even if this throws. */
  async send(): Promise<void> {
    const { server, req, res, user, audience } = this.call;
    const { until, idleMs, heartbeats } = this.delivery;
    const live = until !== "caught up";
    const stop = (): void => this.#stop();
    res.once("close", stop);
    const stopListening = live ? server.shutdown.listen(stop) : undefined;
    const onRevoked = (error: ApiError): void => this.#stop(error);
    // A reader who has become restricted, or is so no longer, comes back with `last_seq` for the other kind of feed.
    const onChecked = (now: User, db: DatabaseRecord): void => void (this.gated.follow(now, db) || stop());
    const stopWatching = server.auth.watch({
      database: pathParam(this.call, "db"),
      audience,
      user,
      onRevoked,
      onChecked,
    });
    if (live || heartbeats) this.#checkWhenIdle(idleMs);
    try {
      if (live || req.method === "HEAD") await this.#flush();
      if (this.#stream.abandoned || (live && server.shutdown.begun)) stop();
      await this.#sendRows();
      if (this.#hasGaps(this.#unsent)) await this.#flush();
    } catch (error) {
      // Clients mistake a well-formed end for success. So unless the feed is continuous, any error but `not_found`
      // breaks the connection, and is not put in the last line.
      if (this.#inRow || !(error instanceof ApiError) || (until !== "stopped" && error.code !== "not_found"))
        throw error;
      this.#stop(error);
    } finally {
      this.#cancelTimer?.();
      stopListening?.();
      stopWatching();
      this.#error ??= this.#errorAtEnd();
      this.feed.close();
    }
    if (!live && this.#error && !this.#stream.abandoned) throw this.#error;
    this.#finish();
  }

  /** Ends the response after the rows that have been read, and reports `error` to the reader. */
  #stop(error?: ApiError): void {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#error = error;
    this.#cancelTimer?.();
    this.feed.close();
  }

  /** Reads and sends rows until the response should end. The last stay in `#unsent`, so a short page is one write. */
  async #sendRows(): Promise<void> {
    const feed = this.feed;
    const { until, snapshots } = this.delivery;
    while (!this.#stopped) {
      this.#state = "reading";
      const more = await feed.read(this.#sink);
      if (snapshots && !this.#atSnapshot && feed.consistent) {
        this.#addTokenRow(',"snapshot":true');
        this.#atSnapshot = true;
        await this.#flush();
      }
      if (more) {
        // Under steady writes a feed never catches up, so a longpoll ends once no row is known to be pending.
        if (until === "a row" && this.#hasRows && feed.pending() === 0) return;
        if (this.#hasRows && this.#unsent) await this.#flush();
        continue;
      }
      if (feed.ended || until === "caught up") return;
      // A longpoll that was rolled back ends at once, even without rows, so that its reader is told.
      if (until === "a row" && (this.#hasRows || feed.rollback)) return;
      this.#state = "waiting";
      await feed.wait();
    }
  }

  readonly #sink: RowSink = (seq, row) => {
    this.#addLine(seq, row);
    this.#hasRows = true;
    this.#atSnapshot = false;
  };

  #addLine(seq: string | null, row: string): void {
    this.#unsent += this.delivery.format.row(seq, row, !this.#hasLines, this.feed);
    this.#hasLines = true;
  }

  /** Adds a row with no id, which carries the current token and any further `members`. */
  #addTokenRow(members: string): void {
    const seq = this.feed.lastSeq();
    this.#addLine(seq, `{"seq":"${seq}","id":null,"changes":[]${members}}`);
  }

  async #flush(): Promise<void> {
    const text = this.#unsent;
    this.#unsent = "";
    this.#state = "writing";
    this.#refreshed = false;
    await (this.#hasGaps(text) ? this.#writeFillingGaps(text) : this.#stream.write(text));
    this.#idleSince = this.call.server.env.now();
  }

  #hasGaps(text: string): boolean {
    return !!this.delivery.readGap && text.includes(DATA_GAP);
  }

  /** Writes rows with the data of their attachments, which is fetched as fast as the client takes it. */
  async #writeFillingGaps(text: string): Promise<void> {
    const { readGap } = this.delivery;
    this.#inRow = true;
    for (const [index, piece] of text.split(DATA_GAP).entries()) {
      for await (const part of readGap && index % 2 === 1 ? encodeBase64(readGap(parseGap(piece))) : [piece]) {
        await this.#stream.write(part);
        if (this.#stream.abandoned) return;
      }
    }
    this.#inRow = false;
  }

  get #slackMs(): number {
    return this.delivery.heartbeats ? Math.floor(this.delivery.idleMs * HEARTBEAT_SLACK) : 0;
  }

  #checkWhenIdle(delayMs: number): void {
    const earlyMs = this.#slackMs && (this.call.server.env.now() + delayMs) % this.#slackMs;
    this.#checkIn(delayMs - earlyMs);
  }

  #checkIn(delayMs: number): void {
    this.#cancelTimer = this.call.server.env.after(Math.ceil(delayMs), this.#onTimer);
  }

  /** Sends a heartbeat or ends the feed if it has been idle for long enough, and otherwise sets the timer again. */
  readonly #onTimer = (): void => {
    const { server, req, res } = this.call;
    const { format, idleMs, heartbeats, seqHeartbeats } = this.delivery;
    const idleFor = server.env.now() - this.#idleSince;
    // A pipelined response does not emit `close` when its connection closes, so the socket is checked here.
    if (req.socket.destroyed) this.#stop();
    else if (this.#state === "writing" || res.writableNeedDrain) this.#checkIn(Math.max(idleMs, WRITE_CHECK_MS));
    else if (idleFor < idleMs - 2 * this.#slackMs) this.#checkWhenIdle(idleMs - idleFor);
    else if ((seqHeartbeats || !heartbeats) && this.#isRefreshing(idleFor - idleMs)) this.#checkIn(READ_CHECK_MS);
    else if (heartbeats) {
      if (seqHeartbeats) this.#addTokenRow("");
      this.#refreshed = false;
      void this.#stream.write(seqHeartbeats ? this.#unsent : this.#unsent + format.heartbeat);
      this.#unsent = "";
      this.#idleSince = server.env.now();
      this.#checkWhenIdle(idleMs);
    } else if (this.#state === "reading" && idleFor < READ_GRACE_MS) this.#checkIn(READ_CHECK_MS);
    else {
      this.#timedOutInRead = this.#state === "reading";
      this.#stop();
    }
  };

  /** Refreshes a token that is about to be sent, since writes to other channels do not wake the feed. */
  #isRefreshing(lateMs: number): boolean {
    if (this.#refreshed) return this.#state === "reading" && lateMs < REFRESH_MS_MAX;
    this.#refreshed = this.#state === "waiting" && this.feed.refresh();
    return this.#refreshed;
  }

  #errorAtEnd(): ApiError | undefined {
    const { ended } = this.feed;
    if (ended !== "closed" || this.delivery.until !== "caught up") return ended && END_ERRORS[ended]?.();
    return new ApiError("service_unavailable", "The feed was closed before its end.");
  }

  #finish(): void {
    const feed = this.feed;
    const closing = this.delivery.format.closing({
      last_seq: feed.lastSeq(),
      pending: Math.max(feed.pending(), Number(this.#timedOutInRead)),
      rollback: feed.rollback,
      error: this.#error?.code,
      reason: this.#error?.message,
    });
    this.#stream.end(this.#unsent + closing);
  }
}
