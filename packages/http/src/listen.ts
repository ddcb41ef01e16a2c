/** Opens and closes the coordinator's HTTP port. */
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { LIMITS, messageOf, OperatorError, sleep } from "@shardfeed/core";
import { type Certificate, requireTls } from "@shardfeed/wire";
import { createApp } from "./app.js";
import { Access, type AccessOptions } from "./auth/access.js";
import { acceptRawUrls, explainParserErrors } from "./server/connections.js";
import { messageClassesOf } from "./server/message-classes.js";
import { Meter } from "./server/metrics.js";
import type { Site } from "./server/route.js";
import { Shutdown } from "./server/shutdown.js";

export interface HttpOptions extends AccessOptions {
  /** 0 takes any free port. */
  readonly port: number;
  readonly version: string;
  /** With one, the port takes only TLS. */
  readonly certificate?: Certificate | undefined;
  /** How long closing goes on serving while readiness fails, so that a load balancer can turn away first. */
  readonly drainMs?: number;
  /** Should be longer than clients and proxies keep an idle connection, so that they never reuse one as it closes. */
  readonly keepAliveSeconds?: number | undefined;
}

export interface HttpServer {
  readonly port: number;
  /** Ends waiting feeds with a `last_seq`, and gives other requests a few seconds to finish before cutting them. */
  close(): Promise<void>;
}

const TIMEOUT_CHECK_MS = 1000;
const KEEP_ALIVE_SECONDS = 65;
const CLOSE_GRACE_MS = 5000;
const CLOSE_SWEEP_MS = 20;

const LISTEN_FAULTS: Readonly<Record<string, string>> = {
  EADDRINUSE: "the port is already in use. Stop what is using it, or choose another with --port",
  EACCES: "permission denied. Choose a port above 1023 with --port",
  EADDRNOTAVAIL: "this machine has no such address",
  ENOTFOUND: "the host name is unknown",
};

export async function serveHttp(options: HttpOptions): Promise<HttpServer> {
  const {
    service,
    host,
    port,
    version,
    env,
    certificate,
    keepAliveSeconds = KEEP_ALIVE_SECONDS,
    drainMs = 0,
  } = options;
  const site: Site = {
    service,
    env,
    version,
    shutdown: new Shutdown(),
    access: new Access(options),
    meter: new Meter(),
  };
  const app = createApp(site);
  const server = createServer(
    {
      ...messageClassesOf(app, site),
      maxHeaderSize: LIMITS.headerBytesMax,
      headersTimeout: LIMITS.headersMsMax,
      requestTimeout: LIMITS.requestMsMax,
      connectionsCheckingInterval: TIMEOUT_CHECK_MS,
      keepAliveTimeout: keepAliveSeconds * 1000,
    },
    app,
  );
  acceptRawUrls(server, site);
  explainParserErrors(server, site);
  if (certificate) site.shutdown.listen(requireTls(server, certificate));
  try {
    await once(server.listen(port, host), "listening");
  } catch (error) {
    const cause = LISTEN_FAULTS[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
    throw new OperatorError(`Cannot listen on ${host}:${port}: ${cause}.`);
  }
  server.on("error", (err) => env.log.error({ err }, "could not accept an HTTP connection"));
  let closed: Promise<void> | undefined;
  return { port: (server.address() as AddressInfo).port, close: () => (closed ??= close(server, site, drainMs)) };
}

async function close(server: Server, { env, shutdown }: Site, drainMs: number): Promise<void> {
  shutdown.announced = true;
  if (drainMs > 0) await sleep(env, drainMs);
  const closed = new Promise((resolve) => server.close(resolve));
  shutdown.begin();
  const deadline = env.now() + CLOSE_GRACE_MS;
  // Node closes only the connections that are idle now, and has no event for one that falls idle later.
  const sweep = (): void => {
    if (env.now() < deadline) server.closeIdleConnections();
    else server.closeAllConnections();
    cancel = env.after(CLOSE_SWEEP_MS, sweep);
  };
  let cancel = env.after(CLOSE_SWEEP_MS, sweep);
  await closed;
  cancel();
}
