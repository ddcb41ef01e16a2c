/** `shardfeed cluster`: runs the coordinator in this process, and each node in a child process. */
import { rmSync } from "node:fs";
import { OperatorError } from "@shardfeed/core";
import { type HttpFlags, openCatalog, readHttpSettings, serve, startService } from "../coordinator/coordinator.js";
import { realEnv } from "../server/env.js";
import { writePrivately } from "../server/files.js";
import type { Lifetime } from "../server/lifetime.js";
import { TLS_VARIABLES } from "../server/options.js";
import { readLogLevel, readPreviousSecret, readSecret } from "../server/settings.js";
import { print } from "../terminal/output.js";
import { ClusterDirectory } from "./cluster-directory.js";
import { NodeProcess } from "./node-process.js";

const CONNECT_POLL_MS = 10;

export interface ClusterOptions extends HttpFlags {
  readonly dir: string;
  readonly nodes?: number;
}

/** The HTTP port opens last, so a cluster that answers at all is ready. */
export async function startCluster(options: ClusterOptions, version: string, lifetime: Lifetime): Promise<void> {
  const logLevel = readLogLevel("warn");
  const env = realEnv("coordinator", logLevel);
  const http = readHttpSettings(options, env.log);

  const directory = new ClusterDirectory(options.dir);
  // The catalog's lock guards the whole directory, so it is taken before any other file is touched.
  const catalog = await openCatalog(directory.coordinatorDir, lifetime);
  const given = readSecret();
  const secrets = { secret: given ?? directory.secret(), previousSecret: readPreviousSecret() };
  const plans = await directory.planNodes(options.nodes, options.port);

  const nodes = plans.map((plan) => new NodeProcess(plan, secrets, logLevel));
  lifetime.defer(() => Promise.all(nodes.map((node) => node.stop())));
  try {
    await Promise.all(nodes.map((node) => node.listening()));
  } catch (error) {
    // Ctrl-C reaches the children too, and a child that it ends has not failed.
    if (!lifetime.stopping) throw error;
  }
  if (lifetime.stopping) return;

  const members = plans.map(({ name, address }) => ({ name, address }));
  const service = await startService({ catalog, members, ...secrets, env }, lifetime);
  // Only this command's own children are waited for, because a member that was added from elsewhere may be down.
  const missing = (): string[] => {
    const { members, live } = service.databases.membership();
    return members.filter((name) => !live.includes(name) && plans.some((plan) => plan.name === name));
  };
  const connected = await lifetime.waitUntil(() => missing().length === 0, CONNECT_POLL_MS);
  if (lifetime.stopping) return;
  if (!connected) throw new OperatorError(`Could not connect to ${missing().join(", ")}.`);
  const url = await serve({ ...http, service, ...secrets, version, env }, lifetime);
  directory.remember(plans);

  for (const node of nodes) {
    const pidFile = directory.pidFile(node.name);
    writePrivately(pidFile, `${node.pid}\n`);
    void node.ended.then((how) => {
      rmSync(pidFile, { force: true });
      if (!lifetime.stopping)
        print(`${node.name} ${how}. ${restartAdvice(node, given ? undefined : directory.secretFile)}`);
    });
    node.showLog();
  }
  const lines = nodes.map((node) => `  ${node.name}  pid ${node.pid}`);
  print(
    [`Shardfeed is listening on ${url}`, ...lines, `Data is in ${directory.path}. Ctrl-C stops it all.`].join("\n"),
  );
}

function shellQuote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", `'\\''`)}'`;
}

function restartAdvice(node: NodeProcess, secretFile: string | undefined): string {
  const unset = TLS_VARIABLES.filter((variable) => variable in process.env).flatMap((variable) => ["-u", variable]);
  const command = [...(unset.length > 0 ? ["env", ...unset] : []), ...node.command].map(shellQuote).join(" ");
  if (!secretFile) return `To start it again, with the same SHARDFEED_SECRET set:\n  ${command}`;
  return `To start it again:\n  SHARDFEED_SECRET_FILE=${shellQuote(secretFile)} ${command}`;
}
