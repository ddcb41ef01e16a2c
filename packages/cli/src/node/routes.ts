/** The HTTP routes on a node's port: health probes and metrics. */
import { readdir, stat, statfs } from "node:fs/promises";
import type { IncomingMessage, ServerResponse } from "node:http";
import { join } from "node:path";
import type { Env, Secrets } from "@shardfeed/core";
import type { NodeLifecycle } from "@shardfeed/node";
import { METRICS_HEADERS, presents, presentsMetricsToken, Scrape } from "@shardfeed/wire";
import type { Credentials } from "../server/secrets.js";

interface Options {
  readonly dir: string;
  readonly secrets: Secrets;
  readonly admin: Credentials | undefined;
  readonly env: Env;
}

/** After a wrong password, none is checked for this long, so that the admin's password cannot be guessed at a node. */
const GUESS_PAUSE_MS = 1000;
const PATHS = ["/_live", "/_ready", "/_up", "/_metrics", "/metrics"];

export class NodeRoutes {
  /** Unset until the node has started. */
  lifecycle: NodeLifecycle | undefined;
  #wrongPasswordAt = Number.NEGATIVE_INFINITY;
  /** Concurrent requests share one call, so that many of them cost no more than one. */
  readonly #unreadiness = coalesce(async () =>
    this.lifecycle ? this.lifecycle.unreadiness() : "The node is starting.",
  );
  readonly #diskUse = coalesce(() => measureDiskUse(this.options.dir));

  constructor(private readonly options: Options) {}

  async serve(req: IncomingMessage, res: ServerResponse): Promise<void> {
    const path = req.url?.split("?", 1)[0] ?? "";
    if (!PATHS.includes(path))
      return sendError(res, 404, "not_found", "This is a Shardfeed node. Clients talk to the coordinator.");
    if (req.method !== "GET" && req.method !== "HEAD") {
      return sendError(res.setHeader("Allow", "GET,HEAD"), 405, "method_not_allowed", "Only GET,HEAD allowed");
    }
    try {
      if (path.endsWith("metrics")) return await this.#metrics(req, res);
      const reason = path === "/_live" ? undefined : await this.#unreadiness();
      if (reason) sendError(res, 503, "service_unavailable", reason);
      else send(res, 200, { status: "ok" });
    } catch (err) {
      this.options.env.log.error({ err }, "a request failed unexpectedly");
      sendError(res, 500, "internal_server_error", "The request failed unexpectedly. The node's log has the cause.");
    }
  }

  async #metrics({ headers: { authorization } }: IncomingMessage, res: ServerResponse): Promise<void> {
    const { secrets, admin, env } = this.options;
    let isAuthorized = presentsMetricsToken(authorization, secrets);
    // A node that does not know the admin's password cannot check it, and treats the request as anonymous.
    if (admin && /^basic /i.test(authorization ?? "")) {
      if (env.now() - this.#wrongPasswordAt < GUESS_PAUSE_MS) {
        return sendError(
          res.setHeader("Retry-After", "1"),
          429,
          "too_many_requests",
          "A wrong password was just tried.",
        );
      }
      isAuthorized = presents(
        authorization,
        "basic",
        Buffer.from(`${admin.name}:${admin.password}`).toString("base64"),
      );
      if (!isAuthorized) {
        this.#wrongPasswordAt = env.now();
        res.setHeader("WWW-Authenticate", 'Basic realm="shardfeed", charset="UTF-8"');
        return sendError(res, 401, "unauthorized", "Name or password is incorrect.");
      }
    }
    const scrape = new Scrape(isAuthorized);
    this.lifecycle?.collectMetrics(scrape);
    const { used, free, size } = await this.#diskUse();
    scrape.gauge("disk_used_bytes", "The size of the node's files.", used);
    scrape.gauge("disk_free_bytes", "What the node may still take of its file system.", free);
    scrape.gauge("disk_size_bytes", "The size of that file system.", size);
    const text = await scrape.text();
    res.writeHead(200, METRICS_HEADERS).end(text);
  }
}

async function measureDiskUse(dir: string): Promise<{ used: number; free: number; size: number }> {
  let used = 0;
  // Files are measured one at a time, to leave the thread pool to LevelDB. LevelDB may delete one meanwhile.
  for (const name of await readdir(dir)) used += (await stat(join(dir, name)).catch(() => undefined))?.size ?? 0;
  const { bavail, blocks, bsize } = await statfs(dir);
  return { used, free: bavail * bsize, size: blocks * bsize };
}

function coalesce<T>(work: () => Promise<T>): () => Promise<T> {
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

function sendError(res: ServerResponse, status: number, error: string, reason: string): void {
  send(res, status, { error, reason });
}
