/** Sends an open feed of any kind: one loop that reads and writes, and one timer beside it. */

import type { Feed, FeedEnd, RowSink } from "@shardfeed/coordinator";
import { ApiError, DATA_GAP, type Gap, parseGap, sinceTrimmedError } from "@shardfeed/core";
import { base64Of } from "../documents/base64.js";
import { ReplyStream } from "../server/reply.js";
import type { Call } from "../server/route.js";
import type { Layout } from "./feed-layouts.js";

export interface Delivery {
  /** What ends the response if nothing else does: catching up, catching up with a row sent, or nothing. */
  readonly until: "caught up" | "a row" | "stopped";
  readonly layout: Layout;
  readonly fromNow: boolean;
  /** How long the feed may go without a row. It then sends a heartbeat if `beats`, and otherwise ends. */
  readonly quietMs: number;
  readonly beats: boolean;
  /** A heartbeat is a row with no id, which carries the token. */
  readonly seqBeats: boolean;
  /** Such a row also marks each point at which the view is consistent. */
  readonly snapshots: boolean;
  /** Reads the data that belongs in a gap, if the rows may have any. */
  readonly readGap?: ((gap: Gap) => AsyncIterable<Uint8Array>) | undefined;
}

/** However short its timeout, a feed gets this long to finish a read, so that a backlog is not taken for silence. */
const READ_GRACE_MS = 1000;
const READ_CHECK_MS = 10;
const REFRESH_MS_MAX = 200;
const WRITE_CHECK_MS = 100;
/** A heartbeat is brought forward to a multiple of this share of its interval, so that many take one wake-up. */
const BEAT_SLACK = 1 / 50;

const END_FAILURES: Partial<Record<FeedEnd, () => ApiError>> = {
  trimmed: sinceTrimmedError,
  deleted: () => new ApiError("not_found", "The database was deleted."),
};

export class FeedResponse {
  readonly #call: Call;
  readonly #feed: Feed;
  readonly #delivery: Delivery;
  readonly #stream: ReplyStream;
  #unsent: string;
  #hasRows = false;
  #hasLines = false;
  #atSnapshot = false;
  /** Whether the feed has been asked for a fresh token since it fell quiet. */
  #refreshed = false;
  #state: "reading" | "writing" | "waiting" = "reading";
  /** Rows only move this. The timer looks at it when it fires, so no row costs a timer. */
  #quietSince: number;
  #cancelTimer: (() => void) | undefined;
  #stopped = false;
  /** Whether it timed out in the middle of a read, which may have had rows. */
  #cutShort = false;
  /** Whether part of a row has been sent, after which nothing but its rest makes sense. */
  #inRow = false;
  #failure: ApiError | undefined;

  constructor(call: Call, feed: Feed, delivery: Delivery) {
    const { layout, fromNow } = delivery;
    this.#call = call;
    this.#feed = feed;
    this.#delivery = delivery;
    const rollback = feed.rollback && { "X-Shardfeed-Rollback": JSON.stringify(feed.rollback) };
    this.#stream = new ReplyStream(call.res, call.site.env, { ...layout.headers, ...rollback });
    if (delivery.until === "caught up" && !delivery.beats) this.#stream.compressible();
    this.#unsent = layout.opening(feed, fromNow);
    this.#quietSince = call.site.env.now();
  }

  /** Closes the feed, whatever happens. */
  async send(): Promise<void> {
    const { site, req, res } = this.#call;
    const { until, quietMs, beats } = this.#delivery;
    const live = until !== "caught up";
    const stop = (): void => this.stop();
    res.once("close", stop);
    const stopListening = live ? site.shutdown.listen(stop) : undefined;
    const stopWatching = site.access.watch(this.#call, (refusal) => this.stop(refusal));
    if (live || beats) this.#checkWhenQuiet(quietMs);
    try {
      if (live || req.method === "HEAD") await this.#flush();
      if (this.#stream.abandoned || (live && site.shutdown.begun)) stop();
      await this.#pump();
      if (this.#hasGaps(this.#unsent)) await this.#flush();
    } catch (error) {
      // The reader of a page may take a well-formed end for the whole answer, and never look for `error`.
      if (this.#inRow || !(error instanceof ApiError) || (until !== "stopped" && error.code !== "not_found"))
        throw error;
      this.stop(error);
    } finally {
      this.#cancelTimer?.();
      stopListening?.();
      stopWatching();
      this.#failure ??= this.#failureOfEnd();
      this.#feed.close();
    }
    if (!live && this.#failure && !this.#stream.abandoned) throw this.#failure;
    this.#finish();
  }

  /** Ends the response after the rows that have been read, and tells the reader of `failure`. */
  stop(failure?: ApiError): void {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#failure = failure;
    this.#cancelTimer?.();
    this.#feed.close();
  }

  /** Leaves the last rows of a page unsent, so that a short answer is one write. */
  async #pump(): Promise<void> {
    const feed = this.#feed;
    const { until, snapshots } = this.#delivery;
    while (!this.#stopped) {
      this.#state = "reading";
      const more = await feed.read(this.#sink);
      if (snapshots && !this.#atSnapshot && feed.consistent) {
        this.#addMark(',"snapshot":true');
        this.#atSnapshot = true;
        await this.#flush();
      }
      if (more) {
        // Under steady writes a feed never catches up, so a longpoll settles for the rows that it knows of.
        if (until === "a row" && this.#hasRows && feed.pending() === 0) return;
        if (this.#hasRows && this.#unsent) await this.#flush();
        continue;
      }
      if (feed.ended || until === "caught up") return;
      // A longpoll that was rolled back is told at once, rows or none.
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
    this.#unsent += this.#delivery.layout.row(seq, row, !this.#hasLines, this.#feed);
    this.#hasLines = true;
  }

  #addMark(members: string): void {
    const seq = this.#feed.lastSeq();
    this.#addLine(seq, `{"seq":"${seq}","id":null,"changes":[]${members}}`);
  }

  async #flush(): Promise<void> {
    const text = this.#unsent;
    this.#unsent = "";
    this.#state = "writing";
    this.#refreshed = false;
    await (this.#hasGaps(text) ? this.#writeFilled(text) : this.#stream.write(text));
    this.#quietSince = this.#call.site.env.now();
  }

  #hasGaps(text: string): boolean {
    return !!this.#delivery.readGap && text.includes(DATA_GAP);
  }

  /** Writes rows with the data of their attachments, which is fetched as fast as the client takes it. */
  async #writeFilled(text: string): Promise<void> {
    const { readGap } = this.#delivery;
    this.#inRow = true;
    for (const [index, piece] of text.split(DATA_GAP).entries()) {
      for await (const part of readGap && index % 2 === 1 ? base64Of(readGap(parseGap(piece))) : [piece]) {
        await this.#stream.write(part);
        if (this.#stream.abandoned) return;
      }
    }
    this.#inRow = false;
  }

  get #slackMs(): number {
    return this.#delivery.beats ? Math.floor(this.#delivery.quietMs * BEAT_SLACK) : 0;
  }

  #checkWhenQuiet(delayMs: number): void {
    const earlyMs = this.#slackMs && (this.#call.site.env.now() + delayMs) % this.#slackMs;
    this.#checkIn(delayMs - earlyMs);
  }

  #checkIn(delayMs: number): void {
    this.#cancelTimer = this.#call.site.env.after(Math.ceil(delayMs), this.#check);
  }

  readonly #check = (): void => {
    const { site, req, res } = this.#call;
    const { layout, quietMs, beats, seqBeats } = this.#delivery;
    const quietFor = site.env.now() - this.#quietSince;
    // A request that is queued behind another on its connection is not told when that closes.
    if (req.socket.destroyed) this.stop();
    else if (this.#state === "writing" || res.writableNeedDrain) this.#checkIn(Math.max(quietMs, WRITE_CHECK_MS));
    else if (quietFor < quietMs - 2 * this.#slackMs) this.#checkWhenQuiet(quietMs - quietFor);
    else if ((seqBeats || !beats) && this.#isRefreshing(quietFor - quietMs)) this.#checkIn(READ_CHECK_MS);
    else if (beats) {
      if (seqBeats) this.#addMark("");
      this.#refreshed = false;
      void this.#stream.write(seqBeats ? this.#unsent : this.#unsent + layout.heartbeat);
      this.#unsent = "";
      this.#quietSince = site.env.now();
      this.#checkWhenQuiet(quietMs);
    } else if (this.#state === "reading" && quietFor < READ_GRACE_MS) this.#checkIn(READ_CHECK_MS);
    else {
      this.#cutShort = this.#state === "reading";
      this.stop();
    }
  };

  /** Writes to other channels wake nobody, so a token that is about to be sent is first brought up to date. */
  #isRefreshing(lateMs: number): boolean {
    if (this.#refreshed) return this.#state === "reading" && lateMs < REFRESH_MS_MAX;
    this.#refreshed = this.#state === "waiting" && this.#feed.refresh();
    return this.#refreshed;
  }

  #failureOfEnd(): ApiError | undefined {
    const { ended } = this.#feed;
    if (ended !== "closed" || this.#delivery.until !== "caught up") return ended && END_FAILURES[ended]?.();
    return new ApiError("service_unavailable", "The feed was closed before its end.");
  }

  #finish(): void {
    const feed = this.#feed;
    const closing = this.#delivery.layout.closing({
      last_seq: feed.lastSeq(),
      pending: Math.max(feed.pending(), Number(this.#cutShort)),
      rollback: feed.rollback,
      error: this.#failure?.code,
      reason: this.#failure?.message,
    });
    this.#stream.end(this.#unsent + closing);
  }
}
