import { rmSync } from "node:fs";
import type { Coordinator } from "@shardfeed/coordinator";
import { type Env, OperatorError, sleep } from "@shardfeed/core";
import { coordinate, openCatalog, serve } from "../coordinator/coordinator.js";
import { addressOf, LOOPBACK } from "../server/address.js";
import { realEnv } from "../server/env.js";
import { writePrivately } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { readAdmin, readCorsOrigins, readLogLevel, readSecret } from "../server/settings.js";
import { readCertificate, type TlsFlags } from "../server/tls.js";
import { TLS_VARIABLES } from "../server/tls-options.js";
import { say, shellQuote } from "../terminal/terminal.js";
import { ClusterDirectory, type NodePlan } from "./cluster-directory.js";
import { NodeProcess } from "./node-process.js";

const CONNECT_MS_MAX = 30_000;
const CONNECT_POLL_MS = 10;

export interface ClusterOptions extends TlsFlags {
  readonly dir: string;
  readonly host: string;
  readonly port: number;
  readonly corsOrigin?: readonly string[];
  readonly keepAliveSeconds?: number;
  readonly nodes?: number;
}

/** Runs the coordinator in this process and each node in a child. The port opens last: what answers is ready. */
export async function startCluster(options: ClusterOptions, version: string, lifetime: Lifetime): Promise<void> {
  const { host, port, keepAliveSeconds } = options;
  const admin = readAdmin();
  const corsOrigins = options.corsOrigin ?? readCorsOrigins();
  const certificate = readCertificate(options);
  const logLevel = readLogLevel("warn");
  const env = realEnv("coordinator", logLevel);

  const directory = new ClusterDirectory(options.dir);
  // The catalog's lock guards the whole directory, so it comes before the other files.
  const catalog = await openCatalog(directory.coordinatorDir, lifetime);
  const given = readSecret();
  const secret = given ?? directory.secret();
  const plans = await directory.planNodes(options.nodes, port);

  const nodes = plans.map((plan) => new NodeProcess(plan, secret, logLevel));
  lifetime.defer(async () => {
    await Promise.all(nodes.map((node) => node.stop()));
  });
  try {
    await Promise.all(nodes.map((node) => node.listening()));
  } catch (error) {
    // Ctrl-C reaches the children too.
    if (!lifetime.stopping) throw error;
  }
  if (lifetime.stopping) return;

  const members = plans.map((plan) => ({ name: plan.name, address: addressOf(LOOPBACK, plan.port) }));
  const service = await coordinate({ catalog, members, secret, env }, lifetime);
  await untilConnected(service, plans, env, lifetime);
  if (lifetime.stopping) return;
  const http = { service, host, port, admin, secret, corsOrigins, certificate, keepAliveSeconds, version, env };
  const url = await serve(http, lifetime);
  directory.remember(plans);

  for (const node of nodes) {
    const pidFile = directory.pidFile(node.name);
    writePrivately(pidFile, `${node.pid}\n`);
    void node.ended.then((how) => {
      rmSync(pidFile, { force: true });
      if (!lifetime.stopping)
        say(`${node.name} ${how}. ${restartAdvice(node, given ? undefined : directory.secretFile)}`);
    });
    node.showLog();
  }
  const lines = nodes.map((node) => `  ${node.name}  pid ${node.pid}`);
  say([`Shardfeed is listening on ${url}`, ...lines, `Data is in ${directory.path}. Ctrl-C stops it all.`].join("\n"));
}

/** Only for its own children: a member that was added from elsewhere may well be down. */
async function untilConnected(
  coordinator: Coordinator,
  plans: readonly NodePlan[],
  env: Env,
  lifetime: Lifetime,
): Promise<void> {
  const deadline = env.now() + CONNECT_MS_MAX;
  while (!lifetime.stopping) {
    const { members, live } = coordinator.databases.membership();
    const missing = members.filter((name) => !live.includes(name) && plans.some((plan) => plan.name === name));
    if (missing.length === 0) return;
    if (env.now() > deadline) throw new OperatorError(`Could not connect to ${missing.join(", ")}.`);
    await sleep(env, CONNECT_POLL_MS);
  }
}

function restartAdvice(node: NodeProcess, secretFile: string | undefined): string {
  const unset = TLS_VARIABLES.filter((variable) => variable in process.env).flatMap((variable) => ["-u", variable]);
  const command = [...(unset.length > 0 ? ["env", ...unset] : []), ...node.command].map(shellQuote).join(" ");
  if (!secretFile) return `To start it again, with the same SHARDFEED_SECRET set:\n  ${command}`;
  return `To start it again:\n  SHARDFEED_SECRET_FILE=${shellQuote(secretFile)} ${command}`;
}
