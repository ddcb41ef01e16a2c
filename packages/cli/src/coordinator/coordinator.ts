import { Catalog, type EtcdOptions, openEmbeddedStore, openEtcdStore } from "@shardfeed/catalog";
import { Coordinator } from "@shardfeed/coordinator";
import { type Env, type Member, OperatorError } from "@shardfeed/core";
import { serveHttp } from "@shardfeed/http";
import { describeMachine, WebSocketNetwork } from "@shardfeed/wire";
import { addressOf } from "../server/address.js";
import { realEnv } from "../server/env.js";
import { prepareDirectory } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { LocationFile } from "../server/location-file.js";
import { readAdmin, readCorsOrigins, readLogLevel, requireSecret } from "../server/settings.js";
import { readAuthority, readCertificate, type TlsFlags } from "../server/tls.js";
import { say } from "../terminal/terminal.js";
import { type EtcdFlags, readEtcd } from "./etcd.js";

export interface CoordinatorOptions extends EtcdFlags, TlsFlags {
  readonly drainSeconds: number;
  readonly keepAliveSeconds?: number;
  readonly dir: string;
  readonly host: string;
  readonly port: number;
  readonly corsOrigin?: readonly string[];
  readonly node?: readonly Member[];
}

export async function startCoordinator(
  options: CoordinatorOptions,
  version: string,
  lifetime: Lifetime,
): Promise<void> {
  const { dir, host, port, keepAliveSeconds } = options;
  const secret = requireSecret();
  const admin = readAdmin();
  const corsOrigins = options.corsOrigin ?? readCorsOrigins();
  const certificate = readCertificate(options);
  const ca = readAuthority(options);
  const drainMs = options.drainSeconds * 1000;
  lifetime.shutdownMs += drainMs;
  const env = realEnv("coordinator", readLogLevel("info"));

  const etcd = readEtcd(options);
  const members = options.node ?? [];
  if (!etcd && members.length === 0) throw new OperatorError("Name each node with --node NAME=HOST:PORT.");

  const catalog = await openCatalog(dir, lifetime, etcd && { ...etcd, env });
  if (members.length === 0 && catalog.membership.members.length === 0) {
    env.log.warn({}, "no node is known: waiting for etcd to name some, as it will once a coordinator is given --node");
  }
  const service = await coordinate({ catalog, members, secret, env }, lifetime, ca);
  const http = {
    service,
    host,
    port,
    admin,
    secret,
    corsOrigins,
    certificate,
    drainMs,
    keepAliveSeconds,
    version,
    env,
  };
  say(`The coordinator is listening on ${await serve(http, lifetime)}`);
}

export async function openCatalog(
  dir: string,
  lifetime: Lifetime,
  etcd?: Omit<EtcdOptions, "local">,
): Promise<Catalog> {
  const local = await openEmbeddedStore(prepareDirectory(dir));
  const location = new LocationFile(dir, describeMachine());
  const catalog = await Catalog.open(etcd ? await openEtcdStore({ ...etcd, local }) : local, location);
  lifetime.defer(() => catalog.close());
  return catalog;
}

interface Parts {
  readonly catalog: Catalog;
  readonly members: readonly Member[];
  readonly secret: string;
  readonly env: Env;
}

/** With `ca`, the nodes are called over TLS. */
export async function coordinate(parts: Parts, lifetime: Lifetime, ca?: string): Promise<Coordinator> {
  const coordinator = await Coordinator.start({
    ...parts,
    network: new WebSocketNetwork({ trust: ca === undefined ? undefined : { ca } }),
  });
  lifetime.defer(() => coordinator.stop());
  return coordinator;
}

/** Resolves with the server's URL. */
export async function serve(options: Parameters<typeof serveHttp>[0], lifetime: Lifetime): Promise<string> {
  const server = await serveHttp(options);
  lifetime.defer(() => server.close());
  return `${options.certificate ? "https" : "http"}://${addressOf(options.host, server.port)}`;
}
