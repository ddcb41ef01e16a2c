import type { IncomingMessage } from "node:http";
import { counter, type Family, histogram, outcomesOf, Tally } from "@shardfeed/core";
import type { Route } from "./route.js";

type Path = Route["path"] | undefined;

const METHODS = new Set(["GET", "HEAD", "PUT", "POST", "DELETE", "COPY", "OPTIONS"]);

/** Counts responses by the pattern of their route, so that no label holds a client's text. */
export class Meter {
  readonly #tallies = new Map<Path, Map<string, Tally>>();

  /** Express sets `route` on a request that it has matched. */
  add(req: IncomingMessage & { route?: { path: Path } }, status: number, durationMs: number): void {
    const path = req.route?.path instanceof RegExp ? undefined : req.route?.path;
    const method = req.method && METHODS.has(req.method) ? req.method : "other";
    (this.#tallies.get(path)?.get(method) ?? this.#begin(path, method)).add(status, durationMs);
  }

  metrics(): Family[] {
    const tallies = [...this.#tallies.values()].flatMap((byMethod) => [...byMethod.values()]);
    return [
      counter("http_requests_total", "HTTP requests that were answered.", outcomesOf(tallies, "status")),
      histogram("http_request_duration_seconds", "From a request's headers to its response's.", tallies),
    ];
  }

  #begin(path: Path, method: string): Tally {
    const tally = new Tally({ route: patternOf(path), method });
    this.#tallies.set(path, (this.#tallies.get(path) ?? new Map<string, Tally>()).set(method, tally));
    return tally;
  }
}

/** A route with several patterns goes by its shortest. */
function patternOf(path: Path): string {
  if (Array.isArray(path)) return path.reduce((a, b) => (b.length < a.length ? b : a));
  return typeof path === "string" ? path : "other";
}
