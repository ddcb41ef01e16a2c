/** The little HTTP that a node speaks on its one port: probes and metrics. */

import { readdir, stat, statfs } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import type { Env } from "@shardfeed/core";
import type { NodeLifecycle } from "@shardfeed/node";
import { METRICS_HEADERS, metricsToken, presents, Scrape } from "@shardfeed/wire";
import type { Credentials } from "../server/secrets.js";

interface Options {
  readonly dir: string;
  readonly secret: string;
  readonly admin: Credentials | undefined;
  readonly env: Env;
}

type Handler = (req: IncomingMessage, res: ServerResponse) => Promise<void> | void;

/** After a wrong password none is checked for this long, so that a node is no place to guess the admin's. */
const GUESS_PAUSE_MS = 1000;
const OK = { status: "ok" };

export class NodeRoutes {
  /** Unset until the node has started. */
  lifecycle: NodeLifecycle | undefined;
  readonly #options: Options;
  readonly #routes: ReadonlyMap<string, Handler>;
  #guessedAt = Number.NEGATIVE_INFINITY;
  /** Requests that overlap share the work, so that many cost no more than one. */
  readonly #unreadiness = shared(async () => (this.lifecycle ? this.lifecycle.unreadiness() : "The node is starting."));
  readonly #diskUse = shared(() => diskUseOf(this.#options.dir));

  constructor(options: Options) {
    this.#options = options;
    const ready: Handler = (_req, res) => this.#ready(res);
    const metrics: Handler = (req, res) => this.#metrics(req, res);
    const live: Handler = (_req, res) => send(res, 200, OK);
    const routes = { "/_live": live, "/_ready": ready, "/_up": ready, "/_metrics": metrics, "/metrics": metrics };
    this.#routes = new Map(Object.entries(routes));
  }

  async serve(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const handle = this.#routes.get(req.url?.split("?", 1)[0] ?? "");
    if (!handle) return refuse(res, 404, "not_found", "This is a Shardfeed node. Clients talk to the coordinator.");
    if (req.method !== "GET" && req.method !== "HEAD") {
      return refuse(res.setHeader("Allow", "GET,HEAD"), 405, "method_not_allowed", "Only GET,HEAD allowed");
    }
    try {
      await handle(req, res);
    } catch (err) {
      this.#options.env.log.error({ err }, "a request failed unexpectedly");
      refuse(res, 500, "internal_server_error", "The request failed unexpectedly. The node's log has the cause.");
    }
  }

  async #ready(res: ServerResponse): Promise<void> {
    const reason = await this.#unreadiness();
    if (reason) refuse(res, 503, "service_unavailable", reason);
    else send(res, 200, OK);
  }

  async #metrics({ headers: { authorization } }: IncomingMessage, res: ServerResponse): Promise<void> {
    const { secret, admin, env } = this.#options;
    let named = presents(authorization, "bearer", metricsToken(secret));
    // A node that was not told the admin's password cannot call it wrong, and answers as it would anyone.
    if (admin && /^basic /i.test(authorization ?? "")) {
      if (env.now() - this.#guessedAt < GUESS_PAUSE_MS) {
        return refuse(res.setHeader("Retry-After", "1"), 429, "too_many_requests", "A wrong password was just tried.");
      }
      named = presents(authorization, "basic", Buffer.from(`${admin.name}:${admin.password}`).toString("base64"));
      if (!named) {
        this.#guessedAt = env.now();
        res.setHeader("WWW-Authenticate", 'Basic realm="shardfeed", charset="UTF-8"');
        return refuse(res, 401, "unauthorized", "Name or password is incorrect.");
      }
    }
    const scrape = new Scrape(named);
    this.lifecycle?.collectMetrics(scrape);
    const { used, free, size } = await this.#diskUse();
    scrape.gauge("disk_used_bytes", "The size of the node's files.", used);
    scrape.gauge("disk_free_bytes", "What the node may still take of its file system.", free);
    scrape.gauge("disk_size_bytes", "The size of that file system.", size);
    const text = await scrape.text();
    res.writeHead(200, METRICS_HEADERS).end(text);
  }
}

async function diskUseOf(dir: string): Promise<{ used: number; free: number; size: number }> {
  let used = 0;
  // One at a time, to leave the thread pool to LevelDB, which may also delete a file meanwhile.
  for (const name of await readdir(dir)) used += (await stat(join(dir, name)).catch(() => undefined))?.size ?? 0;
  const { bavail, blocks, bsize } = await statfs(dir);
  return { used, free: bavail * bsize, size: blocks * bsize };
}

function shared<T>(work: () => Promise<T>): () => Promise<T> {
  let running: Promise<T> | undefined;
  return () => {
    running ??= work().finally(() => {
      running = undefined;
    });
    return running;
  };
}

function send(res: ServerResponse, status: number, body: object): void {
  res.writeHead(status, { "Content-Type": "application/json", "Cache-Control": "no-store" });
  res.end(`${JSON.stringify(body)}\n`);
}

function refuse(res: ServerResponse, status: number, error: string, reason: string): void {
  send(res, status, { error, reason });
}
