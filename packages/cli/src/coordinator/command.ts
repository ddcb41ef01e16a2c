/** The definition of `shardfeed coordinator`. */
import type { Command } from "commander";
import { Lifetime } from "../server/lifetime.js";
import { CORS_ORIGIN, KEEP_ALIVE, LOOPBACK, TLS_CA, TLS_CERT, TLS_KEY } from "../server/options.js";
import { addSignInOptions } from "../server/sign-in-options.js";
import { addMember, hostName, integerIn, nonEmpty, PORT_MAX } from "../terminal/flags.js";
import type { CoordinatorOptions } from "./coordinator.js";

const DRAIN_SECONDS_MAX = 300;
const parseDrainSeconds = integerIn(0, DRAIN_SECONDS_MAX);

export function defineCoordinator(program: Command, version: string): void {
  const command = program
    .command("coordinator")
    .description("serve HTTP in front of nodes that run separately")
    .requiredOption("--dir <dir>", "where the coordinator keeps its catalog", nonEmpty)
    .requiredOption("--port <port>", "the HTTP port; 0 takes any free one", integerIn(0, PORT_MAX))
    .option("--node <name=host:port>", "a node; repeat for each. Optional once etcd has the members", addMember)
    .option("--etcd <url,...>", "share the catalog with other coordinators, through these members of an etcd")
    .option("--etcd-prefix <prefix>", "where in etcd the catalog is (default: /shardfeed)", nonEmpty)
    .option("--etcd-ca <file>", "the certificates that vouch for etcd, if not Node's own", nonEmpty)
    .option("--etcd-cert <file>", "a client certificate for etcd", nonEmpty)
    .option("--etcd-key <file>", "the key of --etcd-cert", nonEmpty)
    .option("--host <host>", "the address to listen on", hostName, LOOPBACK)
    .addOption(CORS_ORIGIN)
    .addOption(KEEP_ALIVE)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .addOption(TLS_CA)
    .option("--drain-seconds <seconds>", "after SIGTERM, how long to serve on while not ready", parseDrainSeconds, 0)
    .action((options: CoordinatorOptions) =>
      Lifetime.run(async (lifetime) => (await import("./coordinator.js")).startCoordinator(options, version, lifetime)),
    );
  addSignInOptions(command);
}
