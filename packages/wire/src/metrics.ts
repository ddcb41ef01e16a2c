/** What coordinators and nodes share in answering a Prometheus scrape. The metrics themselves are prom-client's. */
import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import { createRequire } from "node:module";
import { acceptedSecrets, type Secrets } from "@shardfeed/core";
import type * as Prometheus from "prom-client";
import type { Result } from "./messages.js";

// The library's index loads 88 files, which costs each process 7 MiB. These four are all that a request needs.
const require = createRequire(import.meta.url);
const Counter: typeof Prometheus.Counter = require("prom-client/lib/counter.js");
const Gauge: typeof Prometheus.Gauge = require("prom-client/lib/gauge.js");
const Histogram: typeof Prometheus.Histogram = require("prom-client/lib/histogram.js");
const Registry: typeof Prometheus.Registry = require("prom-client/lib/registry.js");

/** How many writes one copy of a range lacks. */
export type Lag = Result<"lags">["lags"][number];

const LABELS = ["node", "peer", "database", "database_id", "range", "mirror", "consumer"] as const;
export type Sample = readonly [labels: { readonly [Name in (typeof LABELS)[number]]?: string }, value: number];

export const METRICS_HEADERS = {
  "Content-Type": "text/plain; version=0.0.4; charset=utf-8",
  "Cache-Control": "no-store",
  "X-Content-Type-Options": "nosniff",
};

const PREFIX = "shardfeed_";
const BUCKETS_SECONDS = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10];
/** When more copies than this lag, a scrape lists those that lag most. */
const LAGS_LISTED_MAX = 2000;

/** The process's own metrics. They sample the event loop, so a process that is never scraped does not collect them. */
let processMetrics: Prometheus.Registry | undefined;

export function counter(name: string, help: string, labelNames: string[] = []): Prometheus.Counter {
  return new Counter({ name: PREFIX + name, help, labelNames, registers: [] });
}

export function durationHistogram(name: string, help: string, labelNames: string[] = []): Prometheus.Histogram {
  return new Histogram({ name: PREFIX + name, help, labelNames, buckets: BUCKETS_SECONDS, registers: [] });
}

/** The answer to one scrape. Gauges are made anew for each, because their labels depend on who is asking. */
export class Scrape {
  readonly #registry = new Registry();

  /** `trusted` is set if the caller has credentials, and so may see the names of nodes and databases. */
  constructor(readonly trusted: boolean) {}

  add(...metrics: Prometheus.Metric[]): void {
    for (const metric of metrics) this.#registry.registerMetric(metric);
  }

  counter(name: string, help: string, total: number): void {
    new Counter({ name: PREFIX + name, help, registers: [this.#registry] }).inc(total);
  }

  gauge(name: string, help: string, values: number | readonly Sample[]): void {
    const labelNames = typeof values === "number" ? [] : LABELS;
    const gauge = new Gauge({ name: PREFIX + name, help, labelNames, registers: [this.#registry] });
    if (typeof values === "number") gauge.set(values);
    else for (const [labels, value] of values) gauge.set(labels, value);
  }

  lags(lags: readonly Lag[]): void {
    const samples = worstLags(lags).map(({ node, database, uuid, range, writes }): Sample => {
      return [{ node, ...(this.trusted && { database }), database_id: uuid, range }, writes];
    });
    this.gauge("copy_lag_writes", "Writes that another copy of the range has and this one lacks.", samples);
  }

  clockSkew(aheadMs: number): void {
    this.gauge("clock_skew_seconds", "How far this process's clock is ahead of the cluster's.", aheadMs / 1000);
  }

  text(): Promise<string> {
    if (!processMetrics) {
      processMetrics = new Registry();
      (require("prom-client") as typeof Prometheus).collectDefaultMetrics({ register: processMetrics });
    }
    return Registry.merge([this.#registry, processMetrics]).metrics();
  }
}

/** Sorts the worst first. A copy that several nodes report on is listed once. */
export function worstLags(lags: readonly Lag[]): Lag[] {
  const worst = new Map<string, Lag>();
  for (const lag of lags.toSorted((a, b) => b.writes - a.writes)) {
    const copy = `${lag.uuid}/${lag.range}/${lag.node}`;
    if (worst.size < LAGS_LISTED_MAX && !worst.has(copy)) worst.set(copy, lag);
  }
  return [...worst.values()];
}

/** A scrape may be overheard, so it presents this token, which is good for nothing else, instead of the secret. */
export function metricsToken(secret: string): string {
  return createHmac("sha256", secret).update("shardfeed metrics").digest("hex");
}

/** The token of the previous secret is accepted too, so that scrapes go on while the secret is rotated. */
export function presentsMetricsToken(header: string | undefined, secrets: Secrets): boolean {
  return acceptedSecrets(secrets).some((secret) => presents(header, "bearer", metricsToken(secret)));
}

/** Whether an `Authorization` header presents `expected` under `scheme`. The comparison takes constant time. */
export function presents(header: string | undefined, scheme: "basic" | "bearer", expected: string): boolean {
  const [, given = "", value = ""] = /^(\S+) +(\S+)$/.exec(header ?? "") ?? [];
  const sha256 = (text: string): Buffer => createHash("sha256").update(text).digest();
  return given.toLowerCase() === scheme && timingSafeEqual(sha256(value), sha256(expected));
}
