/** What coordinators and nodes share in answering a Prometheus scrape. */
import { createHash, createHmac, timingSafeEqual } from "node:crypto";
import type { Family } from "@shardfeed/core";

export const METRICS_HEADERS = {
  "Content-Type": "text/plain; version=0.0.4; charset=utf-8",
  "Cache-Control": "no-store",
  "X-Content-Type-Options": "nosniff",
};

let library: Promise<typeof import("prom-client")> | undefined;

/** The text format, with the process's own metrics added. A process that is never scraped never loads the library. */
export async function renderMetrics(families: readonly Family[]): Promise<string> {
  library ??= import("prom-client").then((loaded) => {
    loaded.collectDefaultMetrics();
    return loaded;
  });
  const { AggregatorRegistry, register } = await library;
  const ours = families.map((family) => ({ ...family, aggregator: "first" }));
  return `${await AggregatorRegistry.aggregate([ours]).metrics()}\n${await register.metrics()}`;
}

/** Stands for the cluster's secret in a scrape, which may be overheard. It opens nothing else. */
export function metricsToken(secret: string): string {
  return createHmac("sha256", secret).update("shardfeed metrics").digest("hex");
}

/** Whether an `Authorization` header presents `expected` under `scheme`. Takes as long however much of it is right. */
export function presents(header: string | undefined, scheme: "basic" | "bearer", expected: string): boolean {
  const [, given = "", value = ""] = /^(\S+) +(\S+)$/.exec(header ?? "") ?? [];
  const digestOf = (text: string): Buffer => createHash("sha256").update(text).digest();
  return given.toLowerCase() === scheme && timingSafeEqual(digestOf(value), digestOf(expected));
}
