/** Follows the hidden database of progress, so that a waiting take hears of acks made through other coordinators. */

import { ApiError, type Env, sleep } from "@shardfeed/core";
import { PLAIN_FEED } from "../feed/plain-feed.js";
import type { Feed, FeedOptions, FeedService } from "../service.js";
import type { ProgressStore } from "./progress-store.js";

const REOPEN_MS = 500;
const DURABLE_FROM_NOW: FeedOptions = { ...PLAIN_FEED, since: "now", live: true, durableOnly: true };

/** Is told of a document's new revision or, without arguments, that any document may have changed. */
export type ProgressListener = (id?: string, rev?: string) => void;

export class ProgressFollower {
  #isWanted = false;
  #isRunning = false;
  #feed: Feed | undefined;

  constructor(
    private readonly store: ProgressStore,
    private readonly feeds: Pick<FeedService, "open">,
    private readonly env: Env,
    private readonly listener: ProgressListener,
  ) {}

  start(): void {
    this.#isWanted = true;
    if (!this.#isRunning) void this.#run();
  }

  stop(): void {
    this.#isWanted = false;
    this.#feed?.close();
  }

  async #run(): Promise<void> {
    this.#isRunning = true;
    while (this.#isWanted) {
      await this.#follow().catch((err) => {
        this.env.log[err instanceof ApiError ? "debug" : "error"]({ err }, "could not follow the consumers' progress");
      });
      this.#feed?.close();
      if (this.#isWanted) await sleep(this.env, REOPEN_MS);
    }
    this.#isRunning = false;
  }

  async #follow(): Promise<void> {
    const feed = await this.feeds.open(await this.store.database(), DURABLE_FROM_NOW);
    this.#feed = feed;
    this.listener();
    const onRow = (_seq: string | null, json: string): void => {
      const { id, changes } = JSON.parse(json) as { id: string; changes: { rev: string }[] };
      this.listener(id, changes[0]?.rev);
    };
    while (this.#isWanted && !feed.ended) if (!(await feed.read(onRow))) await feed.wait();
  }
}
