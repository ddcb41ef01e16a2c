/** Sends an open feed in CouchDB's line layout, which some clients read instead of the JSON. */
import { ApiError } from "@shardfeed/core";
import type { Feed, FeedEnd, RowSink } from "../service.js";
import { ReplyStream } from "./reply.js";
import type { Call } from "./route.js";

/** How long a feed with nothing to send waits before it ends or, with `heartbeat`, sends a newline and waits again. */
export interface Patience {
  readonly waitMs: number;
  readonly heartbeat: boolean;
}

/** Clients take the end of a normal feed to mean that they have it all, so these ends are failures there. */
const CUT_SHORT: Partial<Record<FeedEnd, () => ApiError>> = {
  trimmed: () => new ApiError("since_trimmed", "The feed was trimmed past this reader."),
  deleted: () => new ApiError("not_found", "The database was deleted."),
  closed: () => new ApiError("service_unavailable", "The feed was closed before its end."),
};

export class FeedResponse {
  readonly #call: Call;
  readonly #feed: Feed;
  readonly #stream: ReplyStream;
  #unsent = '{"results":[\n';
  /** Empty until there has been a row. */
  #separator = "";

  constructor(call: Call, feed: Feed) {
    this.#call = call;
    this.#feed = feed;
    const headers = feed.rollback && { "X-Shardfeed-Rollback": JSON.stringify(feed.rollback) };
    this.#stream = new ReplyStream(call.res, call.site.env, headers);
    call.res.once("close", () => feed.close());
  }

  async sendNormal(): Promise<void> {
    await this.#catchUp();
    const failure = this.#feed.ended && CUT_SHORT[this.#feed.ended];
    if (failure) throw failure();
    this.#finish();
  }

  async sendLongpoll({ waitMs, heartbeat }: Patience): Promise<void> {
    const { env } = this.#call.site;
    await this.#flush();
    await this.#catchUp();
    let deadline = env.now() + waitMs;
    let changed: Wakeup | undefined;
    while (this.#shouldWait()) {
      changed ??= new Wakeup(this.#feed.wait());
      await this.#sleep(changed, deadline - env.now());
      if (changed.happened()) {
        changed = undefined;
        await this.#catchUp();
      }
      if (env.now() < deadline || !this.#shouldWait()) continue;
      if (!heartbeat) break;
      await this.#stream.write("\n");
      deadline = env.now() + waitMs;
    }
    this.#finish();
  }

  /** A reader that was rolled back is told at once, rows or none. */
  #shouldWait(): boolean {
    const { ended, rollback } = this.#feed;
    return !this.#separator && !ended && !rollback && !this.#stream.abandoned && !this.#call.site.shutdown.begun;
  }

  #sleep(changed: Wakeup, delayMs: number): Promise<void> {
    const { env, shutdown } = this.#call.site;
    return new Promise((resolve) => {
      const wake = (): void => {
        cancel();
        stopListening();
        resolve();
      };
      const cancel = env.after(Math.max(Math.ceil(delayMs), 0), wake);
      const stopListening = shutdown.listen(wake);
      changed.notify(wake);
    });
  }

  readonly #sink: RowSink = (_seq, row) => {
    this.#unsent += this.#separator + row;
    this.#separator = ",\n";
  };

  /** Leaves the last rows unsent, so that a short answer is one write. */
  async #catchUp(): Promise<void> {
    while (!this.#stream.abandoned && (await this.#feed.read(this.#sink))) {
      if (this.#separator) await this.#flush();
    }
  }

  async #flush(): Promise<void> {
    const text = this.#unsent;
    this.#unsent = "";
    if (text) await this.#stream.write(text);
  }

  #finish(): void {
    const feed = this.#feed;
    const rollback = feed.rollback ? `,"rollback":${JSON.stringify(feed.rollback)}` : "";
    this.#stream.end(`${this.#unsent}\n],\n"last_seq":"${feed.lastSeq()}","pending":${feed.pending()}${rollback}}\n`);
  }
}

/** A promise with one replaceable listener. Racing it anew after every heartbeat would leak until it settles. */
class Wakeup {
  #outcome: { readonly failure?: unknown } | undefined;
  #listener: (() => void) | undefined;

  constructor(promise: Promise<void>) {
    const settle = (outcome: { readonly failure?: unknown }): void => {
      this.#outcome = outcome;
      this.#listener?.();
    };
    promise.then(
      () => settle({}),
      (failure: unknown) => settle({ failure }),
    );
  }

  notify(listener: () => void): void {
    this.#listener = listener;
    if (this.#outcome) listener();
  }

  /** Throws if the promise was rejected. */
  happened(): boolean {
    if (this.#outcome?.failure) throw this.#outcome.failure;
    return this.#outcome !== undefined;
  }
}
