/** Opens and closes the coordinator's HTTP port. */
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import { LIMITS, type Logger, messageOf, OperatorError, sleep } from "@shardfeed/core";
import { type Certificate, requireTls } from "@shardfeed/wire";
import { createApp } from "./app.js";
import { Authenticator, type AuthOptions } from "./auth/authenticator.js";
import { ReadGate } from "./gate/read-gate.js";
import type { ServerContext } from "./server/call.js";
import { acceptRawUrls, explainParserErrors } from "./server/connections.js";
import { messageClasses } from "./server/message-classes.js";
import { RequestMetrics } from "./server/metrics.js";
import { RequestLog } from "./server/request-log.js";
import { Shutdown } from "./server/shutdown.js";

export interface HttpOptions extends AuthOptions {
  /** 0 takes any free port. */
  readonly port: number;
  readonly version: string;
  /** With a certificate, the port accepts only TLS. */
  readonly certificate?: Certificate | undefined;
  /** How long `close` keeps serving while `/_ready` fails, so that a load balancer can stop sending requests. */
  readonly drainMs?: number;
  /** Should be longer than clients and proxies keep an idle connection, so that they never reuse one as it closes. */
  readonly keepAliveSeconds?: number | undefined;
  /** With this, each request is logged there. */
  readonly requestLog?: Logger | undefined;
}

export interface HttpServer {
  readonly port: number;
  /** Ends waiting feeds with a `last_seq`, and gives other requests a few seconds to finish before cutting them. */
  close(): Promise<void>;
}

const TIMEOUT_CHECK_MS = 1000;
const KEEP_ALIVE_SECONDS = 65;
const CLOSE_GRACE_MS = 5000;
const CLOSE_POLL_MS = 20;

const LISTEN_ERRORS: Readonly<Record<string, string>> = {
  EADDRINUSE: "the port is already in use. Stop what is using it, or choose another with --port",
  EACCES: "permission denied. Choose a port above 1023 with --port",
  EADDRNOTAVAIL: "this machine has no such address",
  ENOTFOUND: "the host name is unknown",
};

export async function serveHttp(options: HttpOptions): Promise<HttpServer> {
  const { service, host, port, version, env, certificate } = options;
  const shutdown = new Shutdown();
  const requestLog = options.requestLog && new RequestLog(options.requestLog, env);
  const auth = new Authenticator(options, requestLog?.signedIn);
  shutdown.listen(() => auth.close());
  const gate = new ReadGate(service);
  const context: ServerContext = { service, gate, env, version, shutdown, auth, metrics: new RequestMetrics() };
  const app = createApp(context);
  const server = createServer(
    {
      ...messageClasses(app, context),
      maxHeaderSize: LIMITS.headerBytesMax,
      headersTimeout: LIMITS.headersMsMax,
      requestTimeout: LIMITS.requestMsMax,
      connectionsCheckingInterval: TIMEOUT_CHECK_MS,
      keepAliveTimeout: (options.keepAliveSeconds ?? KEEP_ALIVE_SECONDS) * 1000,
    },
    app,
  );
  if (requestLog)
    server.prependListener("request", (req, res) => requestLog.add(req, res, auth.proxies.clientAddress(req)));
  acceptRawUrls(server, context);
  explainParserErrors(server, context);
  if (certificate) shutdown.listen(requireTls(server, certificate));
  try {
    await once(server.listen(port, host), "listening");
  } catch (error) {
    auth.close();
    const cause = LISTEN_ERRORS[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
    throw new OperatorError(`Cannot listen on ${host}:${port}: ${cause}.`);
  }
  server.on("error", (err) => env.log.error({ err }, "could not accept an HTTP connection"));
  let closed: Promise<void> | undefined;
  const closeOnce = (): Promise<void> => (closed ??= close(server, context, options.drainMs ?? 0));
  return { port: (server.address() as AddressInfo).port, close: closeOnce };
}

async function close(server: Server, { env, shutdown }: ServerContext, drainMs: number): Promise<void> {
  shutdown.announced = true;
  if (drainMs > 0) await sleep(env, drainMs);
  const closed = new Promise((resolve) => server.close(resolve));
  shutdown.begin();
  const deadline = env.now() + CLOSE_GRACE_MS;
  // Node closes only the connections that are idle now, and has no event for one that falls idle later.
  const closeConnections = (): void => {
    if (env.now() < deadline) server.closeIdleConnections();
    else server.closeAllConnections();
    cancel = env.after(CLOSE_POLL_MS, closeConnections);
  };
  let cancel = env.after(CLOSE_POLL_MS, closeConnections);
  await closed;
  cancel();
}
