/** Measures every consumer for a scrape. That takes a scan of each range, so scrapes share one measurement. */
import type { Catalog } from "@shardfeed/catalog";
import { Condition, type Env, isServed } from "@shardfeed/core";
import type { Sample, Scrape } from "@shardfeed/wire";
import type { ConsumerService, ConsumerStatus } from "../service.js";

const AT_ONCE_MAX = 8;
/** After this long a scrape is answered with what the last measurement found. */
const WAIT_MS_MAX = 2000;
/** An older figure is left out, so that it cannot hide a lag that has grown since. */
const AGE_MS_MAX = 120_000;

interface Measured {
  readonly labels: Sample[0];
  readonly status: ConsumerStatus;
  readonly atMs: number;
}

export class ConsumerMetrics {
  readonly #measured = new Map<string, Measured>();
  readonly #done: Condition;
  #isMeasuring = false;

  constructor(
    private readonly catalog: Catalog,
    private readonly consumers: Pick<ConsumerService, "describe">,
    private readonly env: Env,
  ) {
    this.#done = new Condition(env);
  }

  async collect(scrape: Scrape): Promise<void> {
    if (!this.#isMeasuring) void this.#measureAll();
    await this.#done.until(() => !this.#isMeasuring, WAIT_MS_MAX);
    const recent = [...this.#measured.values()].filter(({ atMs }) => this.env.now() - atMs < AGE_MS_MAX);
    const gauge = (name: string, help: string, measure: (status: ConsumerStatus) => number | null): void => {
      const values = recent.map(({ labels, status }) => [labels, measure(status)] as const);
      scrape.gauge(
        `consumer_${name}`,
        help,
        values.filter((sample): sample is Sample => sample[1] !== null),
      );
    };
    gauge("pending", "Rows that a consumer has not acked.", ({ pending }) => pending);
    gauge("lag_seconds", "The age of the oldest row that a consumer has not acked.", ({ lag_seconds }) => lag_seconds);
    gauge("parked", "Rows that a consumer has given up on.", ({ parked }) => parked);
    gauge("halted", "Whether a consumer needs a reset after a gap or a rollback.", ({ halted }) => Number(!!halted));
  }

  async #measureAll(): Promise<void> {
    this.#isMeasuring = true;
    const all = [...this.catalog.databases.values()]
      .filter(isServed)
      .flatMap((db) => (db.settings.consumers ?? []).map(({ id, name }) => ({ db, name, key: `${db.uuid}/${id}` })));
    const keys = new Set(all.map(({ key }) => key));
    for (const key of this.#measured.keys()) if (!keys.has(key)) this.#measured.delete(key);
    const queue = all.values();
    const work = async (): Promise<void> => {
      for (const { db, name, key } of queue) {
        const status = await this.consumers.describe(db, name).catch(() => undefined);
        if (!status) this.#measured.delete(key);
        else this.#measured.set(key, { labels: { database: db.name, consumer: name }, status, atMs: this.env.now() });
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE_MAX }, work));
    this.#isMeasuring = false;
    this.#done.notify();
  }
}
