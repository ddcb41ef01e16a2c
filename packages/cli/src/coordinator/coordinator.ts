/** `shardfeed coordinator`, and the steps of starting a coordinator that `cluster` and `demo` use too. */
import { Catalog, type EtcdOptions, openEmbeddedStore, openEtcdStore } from "@shardfeed/catalog";
import { Coordinator } from "@shardfeed/coordinator";
import { type Logger, type Member, OperatorError } from "@shardfeed/core";
import { serveHttp } from "@shardfeed/http";
import { describeMachine, WebSocketNetwork } from "@shardfeed/wire";
import { tuneCompiler } from "../server/compiler.js";
import { realEnv } from "../server/env.js";
import { prepareDirectory } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { LocationFile } from "../server/location-file.js";
import { formatAddress } from "../server/options.js";
import {
  readCorsOrigins,
  readLogLevel,
  readLogRequests,
  readPreviousSecret,
  readTrustedProxies,
  requireSecret,
} from "../server/settings.js";
import type { SignInFlags } from "../server/sign-in-options.js";
import { readAuthority, readCertificate, type TlsFlags } from "../server/tls.js";
import { print } from "../terminal/output.js";
import { type EtcdFlags, readEtcd } from "./etcd.js";
import { readSignIn } from "./sign-in.js";

type HttpOptions = Parameters<typeof serveHttp>[0];
type CoordinatorParts = Omit<Parameters<typeof Coordinator.start>[0], "network">;
type EtcdParts = Omit<EtcdOptions, "local">;

/** The flags of a command that serves HTTP. */
export interface HttpFlags extends TlsFlags, SignInFlags {
  readonly host: string;
  readonly port: number;
  readonly corsOrigin?: readonly string[];
  readonly keepAliveSeconds?: number;
}

export interface CoordinatorOptions extends HttpFlags, EtcdFlags {
  readonly dir: string;
  readonly drainSeconds: number;
  readonly node?: readonly Member[];
}

export async function startCoordinator(flags: CoordinatorOptions, version: string, lifetime: Lifetime): Promise<void> {
  const secrets = { secret: requireSecret(), previousSecret: readPreviousSecret() };
  const env = realEnv("coordinator", readLogLevel("info"));
  const http = readHttpSettings(flags, env.log);
  const ca = readAuthority(flags);
  const drainMs = flags.drainSeconds * 1000;
  lifetime.shutdownMs += drainMs;

  const etcd = readEtcd(flags);
  const members = flags.node ?? [];
  if (!etcd && members.length === 0) throw new OperatorError("Name each node with --node NAME=HOST:PORT.");

  const catalog = await openCatalog(flags.dir, lifetime, etcd && { ...etcd, env });
  if (members.length === 0 && catalog.membership.members.length === 0) {
    env.log.warn({}, "no node is known: waiting for etcd to name some, as it will once a coordinator is given --node");
  }
  const service = await startService({ catalog, members, ...secrets, env }, lifetime, ca);
  const url = await serve({ ...http, service, ...secrets, drainMs, version, env }, lifetime);
  print(`The coordinator is listening on ${url}`);
}

export function readHttpSettings(
  flags: HttpFlags,
  log: Logger,
): Omit<HttpOptions, "service" | "secret" | "version" | "env"> {
  const { host, port, keepAliveSeconds, corsOrigin, trustedProxy, logRequests = readLogRequests() } = flags;
  return {
    host,
    port,
    keepAliveSeconds,
    ...readSignIn(flags, log),
    corsOrigins: corsOrigin ?? readCorsOrigins(),
    trustedProxies: trustedProxy ?? readTrustedProxies(),
    certificate: readCertificate(flags),
    // Requests have a logger of their own, so that they are logged whatever SHARDFEED_LOG says.
    requestLog: logRequests ? realEnv("coordinator", "info").log : undefined,
  };
}

export async function openCatalog(dir: string, lifetime: Lifetime, etcd?: EtcdParts): Promise<Catalog> {
  const local = await openEmbeddedStore(prepareDirectory(dir));
  const location = new LocationFile(dir, describeMachine());
  const catalog = await Catalog.open(etcd ? await openEtcdStore({ ...etcd, local }) : local, location);
  lifetime.defer(() => catalog.close());
  return catalog;
}

/** Starts a coordinator without its HTTP server. Given `ca`, it calls the nodes over TLS. */
export async function startService(parts: CoordinatorParts, lifetime: Lifetime, ca?: string): Promise<Coordinator> {
  const network = new WebSocketNetwork({ trust: ca === undefined ? undefined : { ca } });
  const coordinator = await Coordinator.start({ ...parts, network });
  lifetime.defer(() => coordinator.stop());
  return coordinator;
}

/** Starts the HTTP server, and resolves with its URL. */
export async function serve(options: HttpOptions, lifetime: Lifetime): Promise<string> {
  tuneCompiler();
  const server = await serveHttp(options);
  lifetime.defer(() => server.close());
  return `${options.certificate ? "https" : "http"}://${formatAddress(options.host, server.port)}`;
}
