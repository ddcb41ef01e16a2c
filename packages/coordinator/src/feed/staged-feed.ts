/** One feed to its reader, which goes on in a new stage when its channels change, and when a backfill has ended. */
import { ApiError, decodeToken, type Env, sleep } from "@shardfeed/core";
import type { Feed, FeedEnd, FeedOptions, RowSink } from "../service.js";
import type { ChannelFeed } from "./feed-service.js";
import type { MergedFeed } from "./merged-feed.js";

export interface Stage {
  readonly feed: MergedFeed;
  /** Whether it reads a later layer of the token. */
  readonly isChanging: boolean;
  /** The reader's token, given the one that `feed` has at this moment. */
  cover(token: string): string;
}

const ROW_START = '{"seq":"';
const RETRY_MS = 500;

export class StagedFeed implements ChannelFeed {
  readonly rollback: Feed["rollback"];
  #stage: Stage;
  /** Set between two stages: the token from which the next one goes on. */
  #pausedAt: string | undefined;
  #ended: FeedEnd | undefined;
  #remaining: number;

  constructor(
    first: Stage,
    private options: FeedOptions,
    private readonly openStage: (options: FeedOptions) => Promise<Stage>,
    private readonly env: Env,
  ) {
    this.#stage = first;
    this.rollback = first.feed.rollback;
    this.#remaining = options.limit;
  }

  get ended(): FeedEnd | undefined {
    return this.#ended ?? (this.#pausedAt === undefined ? this.#stage.feed.ended : undefined);
  }

  get consistent(): boolean {
    return this.#pausedAt === undefined && this.#stage.feed.consistent;
  }

  setChannels(channels: readonly string[]): void {
    this.options = { ...this.options, channels: [...channels] };
    this.#pause();
  }

  async read(sink: RowSink): Promise<boolean> {
    while (this.#pausedAt !== undefined && !this.#ended) await this.#resume(this.#pausedAt);
    if (this.#ended) return false;
    const { feed, cover, isChanging } = this.#stage;
    const more = await feed.read((seq, row) => {
      this.#remaining--;
      if (seq === null) return sink(null, row);
      const token = cover(seq);
      sink(token, ROW_START + token + row.slice(ROW_START.length + seq.length));
    });
    // A stage that went on would tell of every later change to a document that it has revoked.
    if (isChanging && feed.consistent && (more || this.options.live)) this.#pause();
    return more || (this.#pausedAt !== undefined && !this.#ended);
  }

  async wait(): Promise<void> {
    await this.#stage.feed.wait();
  }

  refresh(): boolean {
    return this.#pausedAt !== undefined || this.#stage.feed.refresh();
  }

  lastSeq(): string {
    return this.#pausedAt ?? this.#stage.cover(this.#stage.feed.lastSeq());
  }

  pending(): number {
    return Math.max(this.#stage.feed.pending(), Number(this.#pausedAt !== undefined));
  }

  close(): void {
    this.#ended = this.ended ?? "closed";
    this.#stage.feed.close();
  }

  /** Leaving the stage drops the rows that it has read ahead, and ends a pending `read` or `wait`. */
  #pause(): void {
    if (this.ended || this.#pausedAt !== undefined) return;
    this.#pausedAt = this.lastSeq();
    this.#stage.feed.abandon();
  }

  async #resume(token: string): Promise<void> {
    const { options } = this;
    let stage: Stage;
    try {
      stage = await this.openStage({ ...options, since: decodeToken(token), limit: this.#remaining });
    } catch (error) {
      const code = error instanceof ApiError ? error.code : undefined;
      // A live feed outlasts a range that is away, as it does within a stage.
      if (options.live && (code === "service_unavailable" || code === "too_many_requests"))
        return sleep(this.env, RETRY_MS);
      if (code !== "since_trimmed" && code !== "not_found") throw error;
      this.#ended ??= code === "not_found" ? "deleted" : "trimmed";
      return;
    }
    // The reader is told the details of a rollback when it comes back with its token.
    if (stage.feed.rollback) this.#ended ??= "rollback";
    if (this.#ended || options !== this.options) return stage.feed.abandon();
    this.#stage = stage;
    this.#pausedAt = undefined;
  }
}
