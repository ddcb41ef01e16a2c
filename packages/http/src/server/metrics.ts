/** Counts and times responses by the pattern of their route, so that no label holds a client's text. */
import type { IncomingMessage } from "node:http";
import { counter, durationHistogram, type Scrape } from "@shardfeed/wire";

type Path = string | string[] | RegExp | undefined;

const LABELS = ["route", "method"];
const METHODS = new Set(["GET", "HEAD", "PUT", "POST", "DELETE", "COPY", "OPTIONS"]);

export class RequestMetrics {
  readonly #requests = counter("http_requests_total", "HTTP requests that were answered.", [...LABELS, "status"]);
  readonly #durations = durationHistogram(
    "http_request_duration_seconds",
    "From a request's headers to its response's.",
    LABELS,
  );

  /** Express sets `route` on a request that it has matched. */
  add(req: IncomingMessage & { route?: { path: Path } }, status: number, durationMs: number): void {
    const route = routeLabel(req.route?.path);
    const method = req.method && METHODS.has(req.method) ? req.method : "other";
    this.#requests.inc({ route, method, status });
    this.#durations.observe({ route, method }, durationMs / 1000);
  }

  collect(scrape: Scrape): void {
    scrape.add(this.#requests, this.#durations);
  }
}

/** A route with several patterns is labelled with the shortest. */
function routeLabel(path: Path): string {
  if (Array.isArray(path)) return path.reduce((a, b) => (b.length < a.length ? b : a));
  return typeof path === "string" ? path : "other";
}
