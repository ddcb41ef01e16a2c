/** The definition of `shardfeed cluster`. */
import type { Command } from "commander";
import { Lifetime } from "../server/lifetime.js";
import { CORS_ORIGIN, KEEP_ALIVE, LOOPBACK, TLS_CERT, TLS_KEY } from "../server/options.js";
import { addSignInOptions } from "../server/sign-in-options.js";
import { hostName, integerIn, NODES_DEFAULT, nonEmpty, PORT_MAX } from "../terminal/flags.js";
import type { ClusterOptions } from "./cluster.js";

/** Each node is a process on this machine. */
const NODES_MAX = 32;

export function defineCluster(program: Command, version: string): void {
  const command = program
    .command("cluster")
    .description("run a coordinator and its nodes on this machine")
    .option("--dir <dir>", "where the cluster keeps its data", nonEmpty, "./data")
    .option("--port <port>", "the HTTP port; 0 takes any free one", integerIn(0, PORT_MAX), 5984)
    .option("--host <host>", "the address for HTTP; the nodes stay on loopback", hostName, LOOPBACK)
    .option("--nodes <count>", `how many nodes (default: as last time, or ${NODES_DEFAULT})`, integerIn(1, NODES_MAX))
    .addOption(CORS_ORIGIN)
    .addOption(KEEP_ALIVE)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .action((options: ClusterOptions) =>
      Lifetime.run(async (lifetime) => (await import("./cluster.js")).startCluster(options, version, lifetime)),
    );
  addSignInOptions(command);
}
