/** The handle of one consumer. Only `run` retries: each of the other calls is a single request. */
import type { ParkedRow } from "./lease.js";
import { bodyWithSelector } from "./text.js";
import type { Transport } from "./transport.js";
import { type BatchHandler, Worker, type WorkerOptions } from "./worker.js";

export interface ConsumerSettings {
  /** A token, a time, "now", or "0", which is the default. It is ignored if the consumer exists. */
  readonly since?: string | undefined;
  readonly includeDocs?: boolean | undefined;
  readonly channels?: readonly string[] | undefined;
  /** An object, or its JSON text. */
  readonly selector?: object | string | undefined;
  /** How long a batch stays with a worker that has gone silent: seconds, or text such as "30s". */
  readonly lease?: number | string | undefined;
  /** How often a row may fail alone before it is parked. */
  readonly maxAttempts?: number | undefined;
  /** How long after its last activity the consumer holds back trims: seconds, or text such as "7d". */
  readonly hold?: number | string | undefined;
}

export interface ConsumerRange {
  readonly range: string;
  /** Null if the range cannot be read, and `error` then says why. */
  readonly pending: number | null;
  readonly lag_seconds: number | null;
  readonly parked: number;
  readonly fence: number;
  readonly attempts: number;
  readonly lease: { readonly rows: number; readonly attempt: number; readonly expires_in_seconds: number } | null;
  readonly error?: string;
}

/** The answer of `GET /{db}/_consumers/{name}`. `lease` and `hold` are in seconds. */
export interface ConsumerInfo {
  readonly name: string;
  readonly include_docs: boolean;
  readonly channels?: readonly string[];
  readonly selector?: object;
  readonly lease: number;
  readonly max_attempts: number;
  readonly hold: number;
  /** Null if any range cannot be read. */
  readonly pending: number | null;
  readonly lag_seconds: number | null;
  readonly parked: number;
  readonly leased: number;
  readonly idle_seconds: number;
  readonly seq: string;
  readonly halted?: { readonly error: string; readonly reason: string };
  readonly ranges: readonly ConsumerRange[];
}

export class Consumer<Doc = Record<string, unknown>> {
  readonly #transport: Transport;
  readonly #path: string;

  constructor(transport: Transport, path: string) {
    this.#transport = transport;
    this.#path = path;
  }

  /** Hands batches to `handler` until `options.signal` aborts, and resolves once those under way are finished. */
  async run(handler: BatchHandler<Doc>, options: WorkerOptions = {}): Promise<void> {
    await new Worker(this.#transport, this.#path, handler, options).run();
  }

  /** Creates the consumer, or replaces all its settings. It never moves an existing position. */
  async create(settings: ConsumerSettings = {}): Promise<void> {
    const { since, includeDocs, channels, selector, lease, maxAttempts, hold } = settings;
    const members = { since, include_docs: includeDocs, channels, lease, max_attempts: maxAttempts, hold };
    await this.#transport.json("PUT", this.#path, { body: bodyWithSelector(members, selector) });
  }

  info(): Promise<ConsumerInfo> {
    return this.#transport.json("GET", this.#path);
  }

  async parked(): Promise<ParkedRow[]> {
    return (await this.#transport.json<{ results: ParkedRow[] }>("GET", `${this.#path}/_parked`)).results;
  }

  /** Has these parked documents, or all of them, delivered again. Resolves with their number. */
  async retry(ids?: readonly string[]): Promise<number> {
    return (await this.#transport.json<{ retried: number }>("POST", `${this.#path}/_retry`, { body: { ids } })).retried;
  }

  /** Moves the position, and voids the batches that are out. `acceptGap` allows a position behind a trim. */
  async reset(since: string, options: { readonly acceptGap?: boolean | undefined } = {}): Promise<void> {
    await this.#transport.json("POST", `${this.#path}/_reset`, { body: { since, accept_gap: options.acceptGap } });
  }

  async delete(): Promise<void> {
    await this.#transport.json("DELETE", this.#path);
  }
}
