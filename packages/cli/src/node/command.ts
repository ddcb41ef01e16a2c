/** The definition of `shardfeed node`. */
import type { Command } from "commander";
import { Lifetime } from "../server/lifetime.js";
import { LOOPBACK, TLS_CA, TLS_CERT, TLS_KEY } from "../server/options.js";
import { hostName, integerIn, nodeName, nonEmpty, PORT_MAX } from "../terminal/flags.js";
import type { NodeOptions } from "./node.js";

export function defineNode(program: Command): void {
  program
    .command("node")
    .description("run one storage node")
    .requiredOption("--name <name>", "the name that the coordinator knows it by", nodeName)
    .requiredOption("--dir <dir>", "where the node keeps its data", nonEmpty)
    .requiredOption("--port <port>", "the port for the coordinator and other nodes", integerIn(1, PORT_MAX))
    .option("--host <host>", "the address to listen on", hostName, LOOPBACK)
    .option("--zone <zone>", "its rack or site; the copies of a range go to different zones", nodeName)
    .addOption(TLS_CERT)
    .addOption(TLS_KEY)
    .addOption(TLS_CA)
    .action((options: NodeOptions) =>
      Lifetime.run(async (lifetime) => (await import("./node.js")).startNode(options, lifetime)),
    );
}
